"""Results arrive by themselves: a background process writes event logs and brings files home.

Submitting leaves a ticket on this machine that says where a job cluster's files belong, and how
far they have been delivered. The follower, `wait` and `fetch` all work from that ticket, under
its lock, so any of them can take over from another and nothing is delivered twice.
"""

import os
import sys
import warnings
from collections.abc import Mapping
from typing import IO, Any

from clustermgr.client.connection import Connection
from clustermgr.client.follower import tickets
from clustermgr.client.follower.tickets import Ticket
from clustermgr.core import locks
from clustermgr.core.specs import Submission, Transfer


def follow(connection: Connection, cluster: Mapping[str, Any], submission: Submission) -> None:
    """Take on a job cluster that was just submitted, if anything can come back from it."""
    differing = {name for change in submission.changes for name in change.fields}
    stays = cluster["transfer"] == Transfer.NEVER and "transfer" not in differing
    has_log = submission.log or "log" in differing
    is_needed = submission.folder and (has_log or submission.sources or not stays)
    try:
        if not is_needed:
            if tickets.parents_of(submission):
                revive(connection)
            return
        from clustermgr.client.follower import delivery  # late: many jobs bring nothing home

        with tickets.locked(cluster["id"]):
            ticket = Ticket.of(cluster)
            ticket.create(submission)
            ticket.mark_live(connection)
            delivery.log_submission(ticket, cluster)
        _start(connection)
    except OSError as error:  # the jobs are stored, so this must not read as a failed submission
        warnings.warn(
            f"Files will not arrive by themselves ({error}). "
            f"Get them with `clustermgr fetch {cluster['id']}`.",
            stacklevel=2,
        )


def catch_up(connection: Connection, cluster_id: int) -> list[str]:
    """Deliver all that has happened so far, and return what could not be delivered."""
    if not tickets.may_exist(cluster_id):
        return []
    from clustermgr.client.follower import delivery

    with tickets.locked(cluster_id):
        for ticket in Ticket.live(connection, cluster_id):
            if ticket.exists() and ticket.destinations().has_only_files:  # one request is enough
                problems = delivery.bring_home(connection, ticket, retry_failed=True)
                if ticket.progress().last_result:
                    _start(connection)  # to tell the server, should the follower have died
                return problems
        cluster = connection.get(f"job-clusters/{cluster_id}/")
        ticket = Ticket.of(cluster)
        if not ticket.exists():
            return []
        problems = delivery.deliver(connection, ticket, cluster, retry_failed=True)
        if cluster["ended_at"]:
            ticket.mark_done(connection)
        return problems


def overwritten(connection: Connection, cluster: Mapping[str, Any]) -> list[str]:
    """A warning for each file here that several of its jobs returned, with different contents."""
    ticket = Ticket.of(cluster)
    if cluster["size"] == 1 or not cluster.get("has_results", True) or not ticket.exists():
        return []
    from clustermgr.client.follower import overwrites

    return overwrites.warnings(connection, ticket)


def resume(connection: Connection, cluster_id: int) -> None:
    """Follow a job cluster again: its jobs were retried, or the follower has died."""
    if not tickets.may_exist(cluster_id):
        return
    with tickets.locked(cluster_id):
        cluster = connection.get(f"job-clusters/{cluster_id}/")
        ticket = Ticket.of(cluster)
        if not ticket.exists():
            return
        ticket.mark_live(connection)
    _start(connection)


def revive(connection: Connection) -> None:
    """Jobs may be waiting for files that a follower was bringing home when it died."""
    if Ticket.live(connection):
        _start(connection)


def take_lock(connection: Connection) -> IO[bytes] | None:
    """The open file that makes its holder this account's only follower, if there is no other."""
    descriptor = locks.take(tickets.live_folder(connection).with_suffix(".lock"))
    return None if descriptor is None else open(descriptor, "ab")


def _start(connection: Connection) -> None:
    lock = take_lock(connection)
    if lock is None:
        return
    with lock, (tickets.root() / "follower.log").open("wb") as log:
        # The follower inherits the lock as its standard output: none can start between now and
        # its first line.
        detach('"$@" &', __name__, connection, stdout=lock, log=log)


def detach(
    script: str, module: str, connection: Connection, *words: str, stdout: IO[bytes], log: IO[bytes]
) -> None:
    """Start a module from a shell script that ends at once, so the caller has no child to reap."""
    import subprocess  # late: most commands start nothing

    command = [sys.executable, "-P", "-m", module, connection.url, connection.pin or "", *words]
    environment = os.environ | {"CLUSTERMGR_TOKEN": connection.token}
    if "CLUSTERMGR_HOME" in environment:  # it may be relative
        environment["CLUSTERMGR_HOME"] = str(tickets.root().parent)
    subprocess.run(
        ["/bin/sh", "-c", script, "sh", *command],
        cwd="/",
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=log,
        start_new_session=True,
        check=False,
    )
