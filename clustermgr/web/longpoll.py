"""Long polls. A view with nothing to say calls `wait`, and returns its answer for a time-out.

The server holds that answer back. If one of the topics is notified in time, it runs the view
again from the start; if not, it sends the answer without running anything.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.http import HttpRequest

MAX_WAIT_SECONDS = 300
_ENVIRON_KEY = "clustermgr.wait"
_NOTES_KEY = "clustermgr.notes"
_TOPICS_REMEMBERED = 50_000


class Wait(NamedTuple):
    topics: tuple[str, ...]
    seconds: float


def wait(request: HttpRequest, topics: Iterable[str], seconds: float) -> None:
    """Hold this request's answer back. The seconds count from the view's first run."""
    if seconds > 0:
        request.META[_ENVIRON_KEY] = Wait(tuple(topics), seconds)


def notes(request: HttpRequest) -> dict[str, Any]:
    """What a view's earlier runs for this request left for it, if they did something only once."""
    return request.META.setdefault(_NOTES_KEY, {})


def carry_over(environ: dict[str, Any], notes: dict[str, Any]) -> None:
    environ[_NOTES_KEY] = notes


def asked_for(environ: dict[str, Any], status: int) -> Wait | None:
    """What the view that has just run wants to wait for. An error is never held back."""
    return environ.get(_ENVIRON_KEY) if status < 400 else None


def pause_before(rerun: int) -> float:
    """A busy job cluster is notified hundreds of times a second, mostly to no purpose."""
    return min(max(rerun - 2, 0) * 0.01, 0.1)


class Hub:
    """Wakes this process's waiters. Safe to use from any thread.

    A view names its topics only after it has read the database, and a notice may arrive in
    between. So notices are numbered, and a waiter says which was the last before its view ran.
    """

    def __init__(self) -> None:
        self.last_notice = 0
        self._lock = threading.Lock()
        self._notified: dict[str, int] = {}
        self._forgotten_up_to = 0
        self._waiters: defaultdict[str, set[Callable[[], object]]] = defaultdict(set)

    @contextmanager
    def watching(
        self, topics: tuple[str, ...], since: int, wake: Callable[[], object]
    ) -> Iterator[None]:
        with self._lock:
            for topic in topics:
                self._waiters[topic].add(wake)
            missed = any(
                self._notified.get(topic, self._forgotten_up_to) > since for topic in topics
            )
        try:
            if missed:
                wake()
            yield
        finally:
            with self._lock:
                for topic in topics:
                    self._waiters[topic].discard(wake)
                    if not self._waiters[topic]:
                        del self._waiters[topic]

    def notify(self, topics: list[str]) -> None:
        with self._lock:
            if len(self._notified) > _TOPICS_REMEMBERED:
                self._forget()
            self.last_notice += 1
            self._notified.update(dict.fromkeys(topics, self.last_notice))
            woken = {wake for topic in topics for wake in self._waiters.get(topic, ())}
        for wake in woken:
            wake()

    def notify_all(self) -> None:
        """For when notices may have been lost."""
        with self._lock:
            self.last_notice += 1
            self._forget()
            woken = set().union(*self._waiters.values())
        for wake in woken:
            wake()

    def _forget(self) -> None:
        self._notified.clear()
        self._forgotten_up_to = self.last_notice


hub = Hub()
