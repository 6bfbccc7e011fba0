"""What a container counts for in usage, under which queue, and in which part of the clock."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

# Every time zone's hours and days start on a quarter of an hour.
STEP_SECONDS = 900

Moves = Sequence[Sequence[float]]  # `Attempt.moves`: when it left a queue, and that queue's id


class Rates(NamedTuple):
    """What each second of a run adds to the columns of `Usage`."""

    cpu_seconds: float
    memory_mib_seconds: float
    gpu_seconds: float  # a share counts as its fraction of the card
    measured_cpu_seconds: float = 0
    measured_memory_mib_seconds: float = 0
    measured_gpu_seconds: float = 0
    used_cpu_seconds: float = 0
    used_memory_mib_seconds: float = 0
    used_gpu_seconds: float = 0

    def measured(self, busy_cpus: float, peak_mib: int, gpu_load: float | None) -> "Rates":
        """Memory counts at its peak, since that is what had to be booked."""
        gpus = 0 if gpu_load is None else self.gpu_seconds
        booked = self[:3]
        return Rates(*booked, *booked[:2], gpus, busy_cpus, peak_mib, gpus * (gpu_load or 0))


def by_queue(
    start: float, end: float, moves: Moves | None, queue_id: int
) -> Iterator[tuple[int, float, float]]:
    """The queue, start and end of each part of a run that is now in `queue_id`."""
    for left_at, queue in (*(moves or ()), (end, queue_id)):
        if (until := min(left_at, end)) > start:
            yield int(queue), start, until
            start = until


def by_step(start: float, end: float) -> Iterator[tuple[int, float]]:
    """The start of each step that a run touches, and its seconds there."""
    for step in range(int(start) // STEP_SECONDS * STEP_SECONDS, int(end) + 1, STEP_SECONDS):
        if seconds := min(end, step + STEP_SECONDS) - max(start, step):
            yield step, seconds
