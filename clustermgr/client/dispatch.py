"""Calls one job cluster's handlers: one at a time, in order, once per event."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from itertools import takewhile
from typing import NamedTuple

from clustermgr.client.connection import Row, retry_while_away
from clustermgr.client.handlers import Handler
from clustermgr.client.polling import Poller, is_active, status_after, warn
from clustermgr.client.reading import ClusterReader
from clustermgr.client.watching import Subscription, watch_of
from clustermgr.core.errors import ClusterError
from clustermgr.core.states import EventType, Status

EVERY_JOB = None
EventMaker = Callable[[Row, int], object]  # from the server's event and one of its jobs


class _Added(NamedTuple):
    handler: Handler
    after: int  # events up to this one were replayed for it when it was added


class Dispatcher:
    """It follows the events by number, so a restart of the server costs it nothing."""

    def __init__(self, cluster: ClusterReader, make_event: EventMaker) -> None:
        self._cluster, self._make_event = cluster, make_event
        self._watch = watch_of(cluster.connection)
        self._handlers: defaultdict[int | None, list[_Added]] = defaultdict(list)
        self._calling = threading.RLock()  # held while handlers run
        self._local = threading.local()
        self._begun = 0  # the last event whose delivery has begun; guarded by `_calling`

        self._progress = threading.Condition()  # guards the rest
        self._delivered = 0
        self._subscription: Subscription | None = None
        self._news: deque[Row | Exception] = deque()
        self._is_delivering = self._was_restarted = False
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
        """Also after an action, which may have reopened a job cluster that had ended."""
        with self._progress:
            self._was_restarted = True
            if not self._subscription:
                self._failure = None
                self._subscribe()

    def _subscribe(self) -> None:
        self._was_restarted = False
        subscription = Subscription(
            self._cluster.id, self._delivered, lambda news: self._take(subscription, news)
        )
        self._subscription = subscription
        self._watch.subscribe(subscription)

    def _take(self, subscription: Subscription, news: Row | Exception) -> None:
        """A handler may block, so it gets a thread, but only for as long as there is news."""
        with self._progress:
            if subscription is not self._subscription:
                return
            self._news.append(news)
            if not self._is_delivering:
                self._is_delivering = True
                name = f"handlers of job cluster {self._cluster.id}"
                threading.Thread(target=self._run, name=name, daemon=True).start()

    def _unsubscribe(self) -> None:
        if self._subscription:
            self._watch.unsubscribe(self._subscription)
        self._subscription = None
        self._news.clear()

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
            while news := self._next_news():
                if isinstance(news, Exception):
                    raise news
                self._deliver_page(news)
        except Exception as error:
            warn(f"The handlers of job cluster {self._cluster.id} have stopped. {error}")
            with self._progress:
                self._unsubscribe()
                self._is_delivering, self._failure = False, error
                self._progress.notify_all()
            if not isinstance(error, ClusterError):
                raise
        finally:
            self._cluster.connection.close()

    def _next_news(self) -> Row | Exception | None:
        with self._progress:
            self._is_delivering = bool(self._news)
            return self._news.popleft() if self._news else None

    def _deliver_page(self, page: Row) -> None:
        if page["results"]:
            self._cluster.forget()
        if any(event["type"] == EventType.JOB_TERMINATED for event in page["results"]):
            retry_while_away(self._cluster.fetch_results)
        for event in page["results"]:
            self._deliver(event)
        counts = page["counts"]
        if not (page["behind"] or is_active(counts) or counts[Status.HELD]):
            with self._progress:
                self._unsubscribe()
                if (
                    self._was_restarted
                ):  # a `retry` since this page was read may have reopened a job
                    self._subscribe()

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
