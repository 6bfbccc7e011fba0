"""The follower: it delivers for every live ticket of one account, and exits when none is left."""

import os
import sys
import time
from typing import IO

from clustermgr.client.connection import Connection
from clustermgr.client.follower import delivery, take_lock, tickets
from clustermgr.client.follower.tickets import Ticket
from clustermgr.core.errors import Forbidden, NotFound, Refused, Unreachable

SHORTEST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 2
LINGER_SECONDS = 3  # so that a script's next submission finds it running
OUTAGE_SECONDS = 15 * 60


class Follower:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.owner: str | None = None
        self.seen: dict[Ticket, int] = {}  # the last event that has been delivered

    def run(self) -> bool:
        """Return whether the work is done, rather than given up."""
        pause = SHORTEST_PAUSE_SECONDS
        last_needed = last_answered = time.monotonic()
        while time.monotonic() - last_needed < LINGER_SECONDS:
            time.sleep(pause)
            if not (live := Ticket.live(self.connection)):
                pause, last_answered = SHORTEST_PAUSE_SECONDS, time.monotonic()
                continue
            try:
                had_news = self.look_at(live)
                last_answered = time.monotonic()
            except (Unreachable, Refused) as error:
                had_news = False
                if (
                    isinstance(error, Forbidden)
                    or time.monotonic() - last_answered > OUTAGE_SECONDS
                ):
                    print(error, file=sys.stderr)
                    return False
            pause = SHORTEST_PAUSE_SECONDS if had_news else min(2 * pause, LONGEST_PAUSE_SECONDS)
            last_needed = time.monotonic()
        return True

    def look_at(self, live: list[Ticket]) -> bool:
        """One listing tells which job clusters have news, however many are followed."""
        last_events = {}
        if self.owner:
            rows = self.connection.listing("job-clusters/", owner=self.owner, live=True)
            last_events = {Ticket.of(row): row["last_event"] for row in rows}
        due = [ticket for ticket in live if last_events.get(ticket, -1) != self.seen.get(ticket)]
        for ticket in due:
            with tickets.locked(ticket.cluster_id):
                if not self.deliver(ticket):
                    ticket.mark_done(self.connection)
                    self.seen.pop(ticket, None)
        return bool(due)

    def deliver(self, ticket: Ticket) -> bool:
        """Return whether more may come."""
        try:
            cluster = self.connection.get(f"job-clusters/{ticket.cluster_id}/")
        except NotFound:
            return False
        if Ticket.of(cluster) != ticket or not ticket.exists():
            return False
        for problem in delivery.deliver(self.connection, ticket, cluster, retry_failed=False):
            print(problem, file=sys.stderr)
        self.owner, self.seen[ticket] = cluster["owner"], cluster["last_event"]
        return not cluster["ended_at"]


def main(url: str, pin: str) -> None:
    os.nice(5)
    connection = Connection(url, os.environ["CLUSTERMGR_TOKEN"], pin or None)
    lock: IO[bytes] = os.fdopen(sys.stdout.fileno(), "ab")
    while True:
        with lock:
            done = Follower(connection).run()
        # A submission just before the lock was dropped has started no follower of its own.
        if not (done and Ticket.live(connection) and (again := take_lock(connection))):
            break
        lock = again
    tickets.forget_old()


if __name__ == "__main__":
    main(*sys.argv[1:])
