from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, overload

from clustermgr.client import dag_runners, follower
from clustermgr.client.connection import Connection, Row
from clustermgr.client.control import Controllable
from clustermgr.client.handlers import Handler
from clustermgr.client.job import Event, Job
from clustermgr.client.polling import (
    ENDED,
    Poller,
    cluster_situation,
    refuse_held,
    refuse_stuck,
    status_after,
    warn,
)
from clustermgr.client.tracker import Tracker
from clustermgr.core.ids import JobRange
from clustermgr.core.states import EventType, Status
from clustermgr.core.units import plural


class JobCluster(Controllable[Event], Sequence[Job]):
    """One submission: a read-only sequence of its jobs, which are read as they are looked at."""

    def __init__(self, connection: Connection, row: Row, handlers: Sequence[Handler] = ()) -> None:
        self.id: int = row["id"]
        self.name: str = row["name"]
        self.notices: list[str] = row.get("notices", [])  # what the server said at submission
        self._is_live_dag = row.get("is_dag") and not row["ended_at"]
        self._indexes = range(row["size"])
        self._tracker = Tracker(connection, self.id, self._event)
        if handlers:
            self._tracker.add_handlers(list(handlers))

    def __len__(self) -> int:
        return len(self._indexes)

    @overload
    def __getitem__(self, position: int) -> Job: ...
    @overload
    def __getitem__(self, position: slice) -> list[Job]: ...
    def __getitem__(self, position: int | slice) -> Job | list[Job]:
        if isinstance(position, slice):
            return [Job(self._tracker, index) for index in self._indexes[position]]
        try:
            return Job(self._tracker, self._indexes[position])
        except IndexError:
            raise IndexError(f"{self} has no job {position}.") from None

    def __str__(self) -> str:
        return f"Cluster {self.id} : {plural(len(self), 'job')}"

    def __repr__(self) -> str:
        return f"<{self}>"

    @property
    def counts(self) -> dict[Status, int]:
        """How many jobs have each status now. One request, whatever the size."""
        counts = self._tracker.read(self._tracker.path)["counts"]
        return {status: counts[status] for status in Status}

    def dump(self) -> str:
        """Every job with its status, on one line."""
        self._tracker.forget()
        return f"{self} -  [ {' '.join(map(str, self))} ]"

    def wait(self, timeout: float | None = None) -> bool:
        """Wait until every job has ended and its handlers have run. True if all succeeded.

        Raises TimeoutError after `timeout` seconds, or JobsHeld if only held jobs are left.
        """
        poller = Poller(self._tracker.connection, timeout)
        if self._is_live_dag:
            dag_runners.resume(self._tracker.connection, self.id)
        while True:
            action_count = self._tracker.action_count
            row = poller.poll_while(self._tracker.path, cluster_situation)
            self._tracker.settle(poller, row["last_event"])
            # A handler may have retried or released a job, and then there is more to wait for.
            if action_count == self._tracker.action_count:
                for text in poller.outlast(follower.overwritten, self._tracker.connection, row):
                    warn(text)
                refuse_stuck(poller, JobRange(self.id), row)
                refuse_held(self.id, row["counts"])
                return row["counts"][Status.COMPLETED] == len(self)

    def as_completed(self, timeout: float | None = None) -> Iterator[Job]:
        """Give each job once, as it ends in any way. Raises as `wait` does."""
        poller = Poller(self._tracker.connection, timeout)
        ended: dict[int, None] = {}  # in order
        given = bytearray(len(self))
        for page in self._tracker.event_pages(poller, 0):
            for event in page["results"]:
                for index in range(event["first"], event["last"] + 1):
                    ended.pop(index, None)
                    if status_after(event) in ENDED and not given[index]:
                        ended[index] = None
            if page["behind"]:
                continue  # a job that failed may since have been retried
            if ended:
                self._tracker.settle(poller, page["last_event"])
            for index in ended:
                given[index] = True
                yield self[index]
            ended.clear()
            if not (awaited := cluster_situation(page | {"id": self.id})):
                refuse_stuck(poller, JobRange(self.id), page)
                refuse_held(self.id, page["counts"])
                return
            if all(given):
                return
            poller.check_time(awaited)

    def _event(self, row: Row, index: int) -> Event:
        at, detail = datetime.fromisoformat(row["at"]), dict(row["detail"])
        return Event(self[index], EventType(row["type"]), at, status_after(row), detail)

    def _act(self, action: str, **terms: Any) -> int:
        return self._tracker.act(action, None, **terms)

    def _add_handler(self, handler: Handler) -> None:
        self._tracker.add_handlers([handler])
