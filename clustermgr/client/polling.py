"""Long polls that keep to a deadline, outlast a server's restart and never come too fast."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import Any

from clustermgr.client.connection import Connection, Row, retry_while_away
from clustermgr.core.errors import BadInput, JobsHeld, Unreachable
from clustermgr.core.http import WrongCertificate
from clustermgr.core.ids import JobRange
from clustermgr.core.states import Status, status_of
from clustermgr.core.units import format_duration, plural

ACTIVE = (Status.IDLE, Status.RUNNING)  # these end with nobody's help
ENDED = (Status.COMPLETED, Status.FAILED, Status.REMOVED)
POLL_SECONDS = 30
POLL_INTERVAL_SECONDS = 0.1
# One short job takes a few polls in quick succession, and should not be slowed by the interval.
POLLS_AT_ONCE = 6


class Poller:
    """The polls of one wait."""

    def __init__(self, connection: Connection, timeout: float | None = None) -> None:
        if not isinstance(timeout, Real | None):
            raise BadInput(f"timeout is a number of seconds, such as 90, and not {timeout!r}.")
        self.connection = connection
        self._timeout = timeout
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._next_turn = 0.0

    @property
    def seconds_left(self) -> float | None:
        return None if self._deadline is None else max(self._deadline - time.monotonic(), 0)

    def poll(self, path: str, *, seconds: float = POLL_SECONDS, **query: Any) -> Any:
        """Wait up to so many seconds for news, and return the answer with or without it."""
        self.take_turn()

        def ask() -> Any:
            left = self.seconds_left
            wait = seconds if left is None else min(seconds, left)
            return self.connection.get(path, wait=round(wait, 3), **query)

        return self.outlast(ask)

    def poll_while(
        self,
        path: str,
        situation: Callable[[Row], str | None],
        query: Callable[[Row | None], Row] = lambda last: {},
    ) -> Row:
        """Poll for as long as `situation` has words for what is awaited, and give the last answer.

        `query` makes each poll's parameters from the answer before it.
        """
        last = self.poll(path, **query(None))
        while awaited := situation(last):
            self.check_time(awaited)
            last = self.poll(path, **query(last))
        return last

    def get(self, path: str, **query: Any) -> Any:
        return self.outlast(self.connection.get, path, **query)

    def check_time(self, situation: str) -> None:
        """Raise TimeoutError if the deadline has passed."""
        if self.seconds_left == 0:
            raise self._timed_out(situation)

    def _timed_out(self, situation: str) -> TimeoutError:
        return TimeoutError(f"Timed out after {format_duration(self._timeout or 0)}. {situation}")

    def outlast(self, call: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """Every request of a wait goes through this, so that no outage ends the wait."""
        ask = partial(call, *arguments, **named)
        try:
            return retry_while_away(ask, until=self._deadline, on_outage=_report_outage)
        except WrongCertificate:
            raise
        except Unreachable as error:
            raise self._timed_out(str(error)) from error

    def take_turn(self) -> None:
        """Keep polls from coming too fast."""
        now = time.monotonic()
        earliest = now - POLLS_AT_ONCE * POLL_INTERVAL_SECONDS
        self._next_turn = max(self._next_turn, earliest) + POLL_INTERVAL_SECONDS
        if self._next_turn > now:
            time.sleep(self._next_turn - now)


def cluster_situation(cluster: Row) -> str | None:
    """For `poll_while`, until a job cluster can get no further by itself."""
    if not is_active(cluster["counts"]) or cluster.get("stuck"):
        return None
    return f"Job cluster {cluster['id']} has {describe_counts(cluster['counts'])}."


def wait_for_job(poller: Poller, job: str, statuses: Sequence[Status] = ACTIVE) -> Row:
    """Wait while the job has one of these statuses, and may lose it by itself."""

    def situation(row: Row) -> str | None:
        is_waiting = row["status"] in statuses and not row.get("stuck")
        return f"Job {job} is {row['status']}." if is_waiting else None

    return poller.poll_while(
        f"applications/{job}/", situation, lambda _: {"while_status": statuses}
    )


def is_active(counts: Mapping[str, int]) -> bool:
    return any(counts.get(status) for status in ACTIVE)


def describe_counts(counts: Mapping[str, int]) -> str:
    """As in "7 completed, 1 failed, 2 running"."""
    order = (*ENDED, Status.RUNNING, Status.IDLE, Status.HELD)
    return ", ".join(f"{counts[key]:,} {key.lower()}" for key in order if counts.get(key))


def refuse_held(ids: object, counts: Mapping[str, int]) -> None:
    if held := counts.get(Status.HELD):
        raise JobsHeld(
            f"Only held jobs are left ({plural(held, 'job')}). "
            f"`clustermgr why {ids}` says why, and `clustermgr release {ids}` lets them run."
        )


def refuse_stuck(poller: Poller, jobs: JobRange, last_answer: Row) -> None:
    """Jobs at the end of a broken chain are idle, but as far from running as held ones."""
    if last_answer.get("stuck"):
        reasons = poller.get(f"job-clusters/{jobs.cluster}/why/")["results"]
        raise JobsHeld(" ".join([f"{jobs} cannot start.", *(why["text"] for why in reasons[:1])]))


def status_after(event: Row) -> Status:
    return status_of(event["state"], held="hold_code" in event["detail"])


def warn(message: str, **details: Any) -> None:
    import logging  # late: few commands ever need it

    logging.getLogger("clustermgr").warning("%s", message, **details)


def _report_outage(error: Unreachable) -> None:
    warn(f"{error} Still trying; jobs are not affected.")
