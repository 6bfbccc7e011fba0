"""Starting a DAG's runner on the machine that submitted it.

following/12/STAMP.dag       DAG 12 as it was read, with the submitter's environment
following/12/STAMP.runner    its runner's lock
following/12/runner.log      what a runner that crashed had to say
"""

from pathlib import Path

import msgspec

from clustermgr.client.connection import Connection
from clustermgr.client.follower import detach, tickets
from clustermgr.client.follower.tickets import Ticket

# It starts a runner that has crashed again, a few times.
_KEEP_RUNNING = '(for pause in 1 1 5 30 300; do "$@" && break; sleep $pause; done) &'


def plan_file(ticket: Ticket) -> Path:
    return tickets.root() / str(ticket.cluster_id) / f"{ticket.stamp}.dag"


def lock_file(ticket: Ticket) -> Path:
    return plan_file(ticket).with_suffix(".runner")


def keep(ticket: Ticket, plan: object) -> None:
    from clustermgr.core.private_files import write_private  # late, like all that few commands need

    with tickets.locked(ticket.cluster_id):
        write_private(plan_file(ticket), msgspec.json.encode(plan))


def resume(connection: Connection, cluster_id: int) -> None:
    """If it is a DAG from this machine, see that it has a runner."""
    for path in (tickets.root() / str(cluster_id)).glob("*.dag"):
        start(connection, Ticket(cluster_id, path.stem))


def start(connection: Connection, ticket: Ticket) -> None:
    """A runner leaves at once if there is another, or if the DAG is another server's."""
    words = str(ticket.cluster_id), ticket.stamp
    with plan_file(ticket).with_name("runner.log").open("ab") as log:
        detach(_KEEP_RUNNING, "clustermgr.dialects.dag", connection, *words, stdout=log, log=log)
