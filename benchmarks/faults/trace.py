"""What the jobs themselves wrote down: see job.sh."""

from dataclasses import dataclass, field


@dataclass
class Run:
    """All that was written under one job id, attempt and rank."""

    starts: list[float] = field(default_factory=list)
    last_seen_at: float = 0
    gpus: str = ""
    exit_code: int | None = None
    found: int | None = None  # the number of its checkpoint


def read(text):
    runs = {}
    for line in text.splitlines():
        job, attempt, rank, at, event, *detail = line.split()
        run = runs.setdefault((job, int(attempt), int(rank)), Run())
        run.last_seen_at = float(at)
        if event == "start":
            run.starts.append(float(at))
            run.gpus = "".join(detail)
        elif event == "found":
            run.found = int(detail[0])
        elif event == "end":
            run.exit_code = int(detail[0])
    return runs
