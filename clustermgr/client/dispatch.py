"""Calls one job cluster's handlers: one at a time, in order, once per event."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from clustermgr.client.connection import Row
from clustermgr.client.handlers import Handler
from clustermgr.client.polling import Poller, is_active, status_after, warn
from clustermgr.client.reading import ClusterReader
from clustermgr.core.errors import ClusterError
from clustermgr.core.states import EventType, Status

EVERY_JOB = None
EventMaker = Callable[[Row, int], object]  # from the server's event and one of its jobs


class _Added(NamedTuple):
    handler: Handler
    after: int  # events up to this one were replayed for it when it was added


class Dispatcher:
    """Its thread follows the events by number, so a restart of the server costs it nothing."""

    def __init__(self, cluster: ClusterReader, make_event: EventMaker) -> None:
        self._cluster, self._make_event = cluster, make_event
        self._handlers: defaultdict[int | None, list[_Added]] = defaultdict(list)
        self._calling = threading.RLock()  # held while handlers run
        self._local = threading.local()
        self._begun = 0  # the last event whose delivery has begun; guarded by `_calling`

        self._progress = threading.Condition()  # guards the rest
        self._delivered = 0
        self._running = False
        self._restarts = 0
        self._failure: Exception | None = None

    def add(self, handlers: list[Handler], index: int | None) -> None:
        """As with a future's callback, what has already happened is delivered at once."""
        with self._calling:
            for event in self._past_events(index):
                for job in _jobs_of(event) if index is EVERY_JOB else [index]:
                    self._call(handlers, event, job)
            self._handlers[index] += [_Added(handler, self._begun) for handler in handlers]
        self.start()

    def start(self) -> None:
        with self._progress:
            self._restarts += 1
            if not self._running:
                self._running, self._failure = True, None
                name = f"handlers of job cluster {self._cluster.id}"
                threading.Thread(target=self._run, name=name, daemon=True).start()

    def wait_for(self, number: int, poller: Poller) -> None:
        """Return once the handlers have finished with that event."""
        if getattr(self._local, "in_handler", False):
            return  # a handler that waits would be waiting for itself
        with self._progress:
            if self._delivered < number:
                self.start()
            while self._delivered < number:
                if self._failure:
                    raise self._failure
                poller.check_time("The jobs have ended, but their handlers are still running.")
                self._progress.wait(poller.seconds_left)

    def _run(self) -> None:
        try:
            self._follow()
        except Exception as error:
            warn(f"The handlers of job cluster {self._cluster.id} have stopped. {error}")
            with self._progress:
                self._running, self._failure = False, error
                self._progress.notify_all()
            if not isinstance(error, ClusterError):
                raise
        finally:
            self._cluster.connection.close()

    def _follow(self) -> None:
        restarts = self._restarts
        for page in self._cluster.event_pages(Poller(self._cluster.connection), self._begun):
            if any(event["type"] == EventType.JOB_TERMINATED for event in page["results"]):
                self._cluster.fetch_results()
            for event in page["results"]:
                self._deliver(event)
            counts = page["counts"]
            has_ended = not (page["behind"] or is_active(counts) or counts[Status.HELD])
            with self._progress:
                # A `retry` since this page was asked for may have reopened a job.
                if has_ended and restarts == self._restarts:
                    self._running = False
                    return
                restarts = self._restarts

    def _deliver(self, event: Row) -> None:
        number = event["number"]
        with self._calling:
            self._begun = number
            for job in _jobs_of(event):
                added = [*self._handlers[EVERY_JOB], *self._handlers.get(job, ())]
                self._call((each.handler for each in added if each.after < number), event, job)
        with self._progress:
            self._delivered = number
            self._progress.notify_all()

    def _past_events(self, index: int | None) -> Iterator[Row]:
        if not self._begun:
            return iter(())
        poller = Poller(self._cluster.connection)
        if index is EVERY_JOB:
            return self._first_events(poller)
        events = poller.get(f"applications/{self._cluster.id}.{index}/events/")["results"]
        return takewhile(lambda event: event["number"] <= self._begun, events)

    def _first_events(self, poller: Poller) -> Iterator[Row]:
        for page in self._cluster.event_pages(poller, 0):
            for event in page["results"]:
                yield event
                if event["number"] == self._begun:
                    return

    def _call(self, handlers: Iterable[Handler], row: Row, index: int) -> None:
        kind, status = EventType(row["type"]), status_after(row)
        for handler in handlers:
            if not handler.wants(kind, status):
                continue
            event = self._make_event(row, index)
            was_in_handler = getattr(self._local, "in_handler", False)
            self._local.in_handler = True
            try:
                handler.callback(event)
            except KeyboardInterrupt:
                raise
            except BaseException:
                warn(f"A handler failed on {event}.", exc_info=True)
            finally:
                self._local.in_handler = was_in_handler


def _jobs_of(event: Row) -> range:
    return range(event["first"], event["last"] + 1)
