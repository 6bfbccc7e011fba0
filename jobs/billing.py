"""Which queue, and which part of the clock, a container's time is counted under."""

from collections.abc import Iterator, Sequence

# Every time zone's hours and days start on a quarter of an hour.
STEP_SECONDS = 900

Moves = Sequence[Sequence[float]]  # `Attempt.moves`: when it left a queue, and that queue's id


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
