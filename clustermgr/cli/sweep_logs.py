"""`logs -f` over many jobs at once: whole lines, as they come."""

import sys
from collections.abc import Callable, Iterable

from clustermgr.cli import wording
from clustermgr.cli.meanwhile import explainer
from clustermgr.cli.output import notice, paint, write_bytes
from clustermgr.cli.selection import PAGE_SIZE, rows_of
from clustermgr.cli.streams import OutputCopier, Sink
from clustermgr.client.connection import Row
from clustermgr.client.polling import ACTIVE, Poller, is_active, refuse_held, refuse_stuck
from clustermgr.core.ids import JobRange, job_id
from clustermgr.core.states import EventType, Status, Stream

ROUND_SECONDS = 0.5
LONGEST_LINE_BYTES = 64 * 1024  # a progress bar never ends its line
_ENDS_ATTEMPT = {
    *(EventType.JOB_TERMINATED, EventType.JOB_EVICTED, EventType.JOB_ABORTED, EventType.JOB_HELD)
}

# Prints what a job has written so far, if only the end is wanted, and gives the copier of the rest.
Opener = Callable[[Row, Sink], OutputCopier]


class _Screen:
    """On a terminal each line starts with its job. A pipe gets only what the jobs wrote."""

    def __init__(self) -> None:
        self._is_terminal = sys.stdout.isatty()
        self._last: str | None = None

    def show(self, job: Row, data: bytes) -> None:
        if self._is_terminal:
            prefix = paint(f"{job['id']} | ", "dim").encode()
            lines = data.removesuffix(b"\n").split(b"\n")
            data = b"".join(prefix + line + b"\n" for line in lines)
        elif job["id"] != self._last:
            notice(wording.heading(job), "bold")
        self._last = job["id"]
        write_bytes(data)


class _Job:
    def __init__(self, row: Row, screen: _Screen, open_output: Opener) -> None:
        self._row, self._screen, self._unfinished = row, screen, b""
        self.copier = open_output(row, self._take)

    def _take(self, data: bytes) -> None:
        lines, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        if newline:
            self._screen.show(self._row, lines + newline)
        if len(self._unfinished) > LONGEST_LINE_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._unfinished:
            self._screen.show(self._row, self._unfinished)
        self._unfinished = b""


class _Range:
    """Asks only for the output of jobs that have written more, or whose attempt has ended."""

    def __init__(self, sweep: "SweepFollower", jobs: JobRange) -> None:
        self.jobs, self._sweep, self._poller = jobs, sweep, sweep.poller
        self._path = f"job-clusters/{jobs.cluster}/"
        self._open: dict[str, _Job] = {}
        self._done: dict[str, int] = {}  # each job's last attempt that was printed to its end
        self._explain = explainer(self._poller, f"{self._path}why/")
        self._quiet_rounds = 0
        self.cluster = self._poller.get(self._path)
        for row in rows_of(self._poller.connection, jobs):
            if row["attempt_count"]:
                self._copy(row["id"], row)

    def go_on(self, seconds: float) -> bool:
        """Print what is new, and return whether more may come."""
        seen = self.cluster["last_event"]
        self.cluster = self._poller.poll(self._path, seconds=seconds, until="changed", after=seen)
        due = dict.fromkeys(self._ended(seen)) | dict.fromkeys(self._grown())
        for job in due:
            self._copy(job)
        counts = self.cluster["counts"]
        self._quiet_rounds = 0 if counts[Status.RUNNING] or due else self._quiet_rounds + 1
        if self._quiet_rounds == 4:
            self._explain()
        if self._may_write_more():
            return True
        # They may have ended since those events were read.
        seen, self.cluster = self.cluster["last_event"], self._poller.get(self._path)
        for job in self._ended(seen):
            self._copy(job)
        return False

    def _may_write_more(self) -> bool:
        if not is_active(self.cluster["counts"]) or self.cluster.get("stuck"):
            return False
        return self.jobs.first is None or bool(self._with_status(*ACTIVE))

    def _with_status(self, *statuses: Status) -> list[Row]:
        query = {"first": self.jobs.first, "last": self.jobs.last, "status": ",".join(statuses)}
        return self._poller.get(f"{self._path}jobs/", page_size=PAGE_SIZE, **query)["results"]

    def refuse_unfinished(self) -> None:
        refuse_stuck(self._poller, self.jobs, self.cluster)
        if self.cluster["counts"][Status.HELD]:
            whole = self.jobs.first is None
            counts = (
                self.cluster["counts"] if whole else {"HELD": len(self._with_status(Status.HELD))}
            )
            refuse_held(self.jobs, counts)

    def _ended(self, after: int) -> Iterable[str]:
        while after < self.cluster["last_event"]:
            events = self._poller.get(f"{self._path}events/", after=after)["results"]
            for event in events:
                if event["type"] in _ENDS_ATTEMPT and event["detail"].get("attempt"):
                    indexes = filter(self._is_wanted, range(event["first"], event["last"] + 1))
                    yield from (job_id(self.jobs.cluster, index) for index in indexes)
            after = events[-1]["number"] if events else self.cluster["last_event"]

    def _grown(self) -> Iterable[str]:
        if not self.cluster["counts"][Status.RUNNING]:
            return
        stream, rank = self._sweep.stream, self._sweep.rank
        query = {"cluster": self.jobs.cluster, "live": True, "page_size": 10_000}
        for container in reversed(self._poller.get("containers/", **query)["results"]):
            job = self._open.get(container["job"])
            has_more = container[f"{stream}_bytes"] > (job.copier.offsets[stream] if job else 0)
            index = int(container["job"].partition(".")[2])
            if has_more and container["rank"] == rank and self._is_wanted(index):
                yield container["job"]

    def _is_wanted(self, index: int) -> bool:
        return self.jobs.first is None or self.jobs.first <= index <= (self.jobs.last or 0)

    def _copy(self, id: str, row: Row | None = None) -> None:
        """`row` is given for a job that had started before we came."""
        if id not in self._open:
            sweep, attempt = self._sweep, self._done.get(id, 0) + 1

            def from_start(job: Row, sink: Sink) -> OutputCopier:
                sinks = {sweep.stream: sink}
                return OutputCopier(self._poller, id, sinks, attempt=attempt, rank=sweep.rank)

            opener = sweep.open_output if row else from_start
            self._open[id] = _Job(
                row or self._poller.get(f"applications/{id}/"), sweep.screen, opener
            )
        job = self._open[id]
        job.copier.catch_up()
        if job.copier.is_over:
            job.flush()
            self._done[id] = max(self._open.pop(id).copier.shown or 0, self._done.get(id, 0))


class SweepFollower:
    def __init__(self, poller: Poller, stream: Stream, rank: int, open_output: Opener) -> None:
        self.poller, self.stream, self.rank, self.open_output = poller, stream, rank, open_output
        self.screen = _Screen()

    def follow(self, selected: list[JobRange]) -> None:
        live = ranges = [_Range(self, jobs) for jobs in selected]
        while live:
            live = [each for each in live if each.go_on(ROUND_SECONDS / len(live))]
        for each in ranges:
            each.refuse_unfinished()
