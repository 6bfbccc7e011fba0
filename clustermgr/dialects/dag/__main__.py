"""A DAG's runner, as `client.dag_runners` starts it. Exit status 0 means: do not start it again."""

import os
import sys
from contextlib import suppress

import msgspec

from clustermgr.client import dag_runners
from clustermgr.client.connection import Connection, retry_while_away
from clustermgr.client.follower.tickets import Ticket
from clustermgr.core import locks
from clustermgr.core.errors import Forbidden, NotFound
from clustermgr.dialects.dag.runner import Runner
from clustermgr.dialects.dag.submitting import Plan


def main(url: str, pin: str, cluster_id: str, stamp: str) -> None:
    connection = Connection(url, os.environ["CLUSTERMGR_TOKEN"], pin or None)
    connection.waits_for_room = True  # or a moment of it would fail the nodes that were due
    ticket = Ticket(int(cluster_id), stamp)
    plan = msgspec.json.decode(dag_runners.plan_file(ticket).read_bytes(), type=Plan)
    _take_on(plan.environment)

    def is_live(*, at_first: bool) -> bool:
        cluster = retry_while_away(lambda: connection.get(f"job-clusters/{cluster_id}/"))
        return Ticket.of(cluster) == ticket and (at_first or not cluster["ended_at"])

    with open(plan.log, "a", errors="backslashreplace") as log, suppress(NotFound):
        at_first = True
        try:
            # A `retry` just before the lock is dropped has started no runner of its own.
            while is_live(at_first=at_first):
                with locks.holding_if_free(dag_runners.lock_file(ticket)) as is_ours:
                    if not is_ours:
                        return
                    Runner(connection, ticket.cluster_id, plan, log).run()
                at_first = False
        except Forbidden as error:
            print(f"The runner stops: {error}", file=log)


def _take_on(environment: bytes) -> None:
    """Scripts and submit files see what the submitter had, whoever starts the runner again."""
    home = os.environ.get("CLUSTERMGR_HOME")
    os.environ.clear()
    for entry in filter(None, environment.split(b"\0")):
        name, _, value = entry.partition(b"=")
        os.environb[name] = value
    if home:
        os.environ["CLUSTERMGR_HOME"] = home


if __name__ == "__main__":
    main(*sys.argv[1:])
