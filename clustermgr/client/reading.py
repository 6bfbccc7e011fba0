"""What is read of one job cluster: recent facts about its jobs, its events and its files."""

import time
from collections.abc import Iterator
from typing import Any

from clustermgr.client import follower
from clustermgr.client.connection import Connection, Row, retry_while_away
from clustermgr.client.polling import Poller, warn
from clustermgr.core.errors import NotFound
from clustermgr.core.states import Status

PAGE_SIZE = 250
PAGES_KEPT = 40
OUTAGE_SECONDS = 60
# Long enough that a loop over jobs reads each page once; short enough for a loop that polls.
FRESH_SECONDS = 0.25
_FINAL = (Status.COMPLETED, Status.REMOVED)  # a failed job can be retried


class ClusterReader:
    def __init__(self, connection: Connection, cluster_id: int) -> None:
        self.connection = connection
        self.id = cluster_id
        self.path = f"job-clusters/{cluster_id}/"
        self._pages: dict[int, tuple[float, list[Row]]] = {}

    def read(self, path: str, **query: Any) -> Any:
        """A plain GET that outlasts a restart of the server, as the handler that makes it must."""
        until = time.monotonic() + OUTAGE_SECONDS
        return retry_while_away(lambda: self.connection.get(path, **query), until=until)

    def job_row(self, index: int) -> Row:
        number, place = divmod(index, PAGE_SIZE)
        pages = self._pages  # if `forget` replaces it meanwhile, this page is forgotten too
        read_at, rows = pages.get(number, (0, []))
        is_final = place < len(rows) and rows[place]["status"] in _FINAL
        if not rows or (time.monotonic() - read_at > FRESH_SECONDS and not is_final):
            first = number * PAGE_SIZE
            query = {"first": first, "last": first + PAGE_SIZE - 1, "page_size": PAGE_SIZE}
            rows = self.read(f"{self.path}jobs/", **query)["results"]
            if len(pages) >= PAGES_KEPT:
                pages.clear()
            pages[number] = (time.monotonic(), rows)
        if place >= len(rows) or rows[place]["index"] != index:
            raise NotFound(f"Job {self.id}.{index} is no longer kept.")
        return rows[place]

    def forget(self) -> None:
        """Jobs are known to have changed."""
        self._pages = {}

    def event_pages(self, poller: Poller, after: int) -> Iterator[Row]:
        """Pages of events for ever, each with the counts. An empty one is a poll without news."""
        is_behind = False
        while True:
            ask = poller.get if is_behind else poller.poll
            page = ask(f"{self.path}events/", after=after)
            if page["results"]:
                after = page["results"][-1]["number"]
                self.forget()
            is_behind = page["behind"] = after < page["last_event"]
            yield page

    def fetch_results(self) -> None:
        for problem in follower.catch_up(self.connection, self.id):
            warn(problem)
