from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from clustermgr.client.connection import Row
from clustermgr.client.control import Controllable
from clustermgr.client.handlers import Handler
from clustermgr.client.output import KeptOutput
from clustermgr.client.polling import (
    ACTIVE,
    Poller,
    refuse_held,
    refuse_stuck,
    wait_for_job,
)
from clustermgr.client.tracker import Tracker
from clustermgr.core.errors import BadInput
from clustermgr.core.ids import JobRange, job_id
from clustermgr.core.states import EventType, Status, Stream


class Job(Controllable["Event"]):
    """One job. Its properties ask the server, and are at most a quarter of a second old."""

    def __init__(self, tracker: Tracker, index: int) -> None:
        self._tracker = tracker
        self.index = index
        self.id = job_id(tracker.id, index)
        self._path = f"applications/{self.id}/"

    def __str__(self) -> str:
        return f"{self.id} {self.status}"

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def status(self) -> Status:
        return Status(self._row["status"])

    @property
    def exit_code(self) -> int | None:
        """None until it has ended, and if a signal ended it."""
        return self._row["exit_code"]

    @property
    def values(self) -> dict[str, str]:
        """Its own values in a sweep."""
        return dict(self._row["values"] or {})

    @property
    def notes(self) -> list[str]:
        """What its owner should know even if it succeeded, such as what had to be killed."""
        return list(self._row.get("notes") or ())

    def why(self) -> str:
        """Why it waits, or how it ended and what to do."""
        return self._tracker.read(f"{self._path}why/")["text"]

    def output(self, *, stderr: bool = False, tail: int | None = None) -> str:
        """What its latest attempt has printed so far, or the last `tail` lines of that."""
        if tail is not None and (type(tail) is not int or tail < 0):
            raise BadInput(f"tail is a number of lines, such as 20, and not {tail!r}.")
        stream = Stream.STDERR if stderr else Stream.STDOUT
        kept = KeptOutput(self._tracker.connection, self.id, stream)
        text = b"".join(kept.chunks()) if tail is None else kept.tail(tail).text
        return text.decode(errors="replace")

    def wait(self, timeout: float | None = None) -> bool:
        """Wait for its end, and return whether it succeeded. Raises TimeoutError or JobsHeld."""
        poller = Poller(self._tracker.connection, timeout)
        while True:
            action_count = self._tracker.action_count
            status = self._wait_while(ACTIVE, poller)
            if action_count == self._tracker.action_count:  # else a handler may have retried it
                refuse_held(self.id, {status: 1})
                return status == Status.COMPLETED

    def wait_until_running(self, timeout: float | None = None) -> Status:
        """Wait until it runs or has ended, and return its status."""
        status = self._wait_while([Status.IDLE], Poller(self._tracker.connection, timeout))
        refuse_held(self.id, {status: 1})
        return status

    def _wait_while(self, statuses: Sequence[Status], poller: Poller) -> Status:
        row = wait_for_job(poller, self.id, statuses)
        self._tracker.settle(poller)
        refuse_stuck(poller, JobRange(self._tracker.id, self.index, self.index), row)
        return Status(row["status"])

    @property
    def _row(self) -> Row:
        return self._tracker.job_row(self.index)

    @property
    def _key(self) -> tuple[str, str]:
        return self._tracker.connection.url, self.id

    def _act(self, action: str, **terms: Any) -> int:
        return self._tracker.act(action, self.index, **terms)

    def _add_handler(self, handler: Handler) -> None:
        self._tracker.add_handlers([handler], self.index)


class Event(Struct, frozen=True):
    """Something that happened to one job."""

    job: Job
    type: EventType
    at: datetime
    status: Status  # the job's, right after the event; `job.status` is its status now
    detail: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.job.id} {self.at.astimezone():%Y-%m-%d %H:%M:%S} {self.type}"

    @property
    def exit_code(self) -> int | None:
        return self.detail.get("exit_code")
