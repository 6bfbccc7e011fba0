"""One thread and one connection follow the events of any number of job clusters."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from clustermgr.client.connection import Connection, Row
from clustermgr.client.polling import POLL_SECONDS, Poller, warn
from clustermgr.client.versions import ServerTooOld
from clustermgr.core.errors import NotFound, Unreachable
from clustermgr.core.http import WrongCertificate

CLUSTERS_PER_POLL = 400  # so that the request's line stays within what proxies take
SHORT_POLL_SECONDS = 0.05
ROUND_SECONDS = 0.5  # where one long poll cannot cover them all
OUTAGE_PAUSE_SECONDS = 0.5


@dataclass(eq=False)
class Subscription:
    """`deliver` is given each page of events, or the error that ends them. It must not block."""

    cluster_id: int
    after: int
    deliver: Callable[[Row | Exception], None]
    is_new: bool = True  # its first page comes at once, with or without events


class Watch:
    """Its thread runs only while there are subscriptions."""

    def __init__(self, connection: Connection) -> None:
        self._connection = Connection(connection.url, connection.token, connection.pin)
        self._lock = threading.Lock()  # guards the next four
        self._subscriptions: set[Subscription] = set()
        self._is_running = False
        self._changed_at = 0.0
        self._hang_up: Callable[[], None] | None = None  # set while a long poll is parked
        self._takes_many = True

    def subscribe(self, subscription: Subscription) -> None:
        with self._lock:
            self._subscriptions.add(subscription)
            self._changed_at = time.monotonic()
            if self._hang_up:
                self._hang_up()
                self._hang_up = None
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="clustermgr watch", daemon=True).start()

    def unsubscribe(self, subscription: Subscription) -> None:
        with self._lock:
            self._subscriptions.discard(subscription)

    def _run(self) -> None:
        poller, is_away = Poller(self._connection), False
        while True:
            with self._lock:
                if not (subscriptions := list(self._subscriptions)):
                    self._is_running = False
                    self._connection.close()
                    return
            try:
                poller.take_turn()
                for subscription in self._due(subscriptions):
                    self._read(subscription)
                is_away = False
            except Exception as error:
                if isinstance(error, Unreachable) and not isinstance(error, WrongCertificate):
                    if not is_away:
                        warn(f"{error} Still trying; jobs are not affected.")
                    is_away = True
                    time.sleep(OUTAGE_PAUSE_SECONDS)
                    continue
                for subscription in subscriptions:
                    self._end(subscription, error)

    def _due(self, subscriptions: list[Subscription]) -> list[Subscription]:
        has_new = any(each.is_new for each in subscriptions)
        known: dict[int, int] = {}
        for each in subscriptions:
            if not each.is_new:
                known[each.cluster_id] = min(each.after, known.get(each.cluster_id, each.after))
        changed = self._changed(sorted(known.items()), may_wait=not has_new) if known else set()
        return [each for each in subscriptions if each.is_new or each.cluster_id in changed]

    def _changed(self, known: list[tuple[int, int]], *, may_wait: bool) -> set[int]:
        size = CLUSTERS_PER_POLL if self._takes_many else 1
        *others, last = (known[start : start + size] for start in range(0, len(known), size))
        try:
            changed = {cluster for part in others for cluster in self._ask(part, 0)}
            if changed or not may_wait:
                return changed | self._ask(last, 0)
            return self._park(last, ROUND_SECONDS if others else POLL_SECONDS)
        except ServerTooOld:
            self._takes_many = False
            return set()

    def _park(self, known: list[tuple[int, int]], longest: float) -> set[int]:
        """Soon after a subscription more may follow, and a short poll need not be cut short."""
        with self._lock:
            if any(each.is_new for each in self._subscriptions):
                return set()
            seconds = min(max(time.monotonic() - self._changed_at, SHORT_POLL_SECONDS), longest)
            can_be_cut = seconds > 2 * SHORT_POLL_SECONDS
            self._hang_up = self._connection.link.hang_up if can_be_cut else None
        try:
            return self._ask(known, round(seconds, 3))
        except Unreachable:
            with self._lock:
                if can_be_cut and not self._hang_up:
                    return set()
            raise
        finally:
            with self._lock:
                self._hang_up = None

    def _ask(self, known: list[tuple[int, int]], seconds: float) -> set[int]:
        if self._takes_many:
            after = ".".join(f"{cluster}-{event}" for cluster, event in known)
            return set(
                self._connection.get("job-clusters/news/", after=after, wait=seconds)["changed"]
            )
        [(cluster, event)] = known
        try:
            query = {"until": "changed", "after": event, "wait": seconds}
            row = self._connection.get(f"job-clusters/{cluster}/", **query)
        except NotFound:
            return {cluster}
        return {cluster} if row["last_event"] > event else set()

    def _read(self, subscription: Subscription) -> None:
        path, is_behind = f"job-clusters/{subscription.cluster_id}/events/", True
        while is_behind and subscription in self._subscriptions:
            try:
                page = self._connection.get(path, after=subscription.after)
            except NotFound as error:
                self._end(subscription, error)
                return
            subscription.is_new = False
            if page["results"]:
                subscription.after = page["results"][-1]["number"]
            is_behind = page["behind"] = subscription.after < page["last_event"]
            subscription.deliver(page)

    def _end(self, subscription: Subscription, error: Exception) -> None:
        self.unsubscribe(subscription)
        subscription.deliver(error)


_watches: dict[tuple[object, ...], Watch] = {}


def watch_of(connection: Connection) -> Watch:
    """The one that this process uses for that account, whichever Client asks."""
    key = (os.getpid(), connection.url, connection.token, connection.pin)
    return _watches.get(key) or _watches.setdefault(key, Watch(connection))
