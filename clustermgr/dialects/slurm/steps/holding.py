"""A job that only keeps room, for salloc and for srun outside a job.

It is an interactive job whose shells wait to be told an exit status. We stay attached to each, so
that it turns idle and ends if we die.
"""

import asyncio
import math
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import NamedTuple

from clustermgr.client import submitting
from clustermgr.client.connection import Connection, Row
from clustermgr.client.inside import sessions
from clustermgr.client.inside.opening import Place
from clustermgr.client.polling import Poller
from clustermgr.core.errors import BadInput, ClusterError, Refused
from clustermgr.core.frames import Frame, Open, Purpose
from clustermgr.core.placeholders import literal
from clustermgr.core.specs import filled
from clustermgr.core.states import Ending, Status
from clustermgr.dialects.slurm import commands
from clustermgr.dialects.slurm.steps import allocation, signals
from clustermgr.dialects.slurm.steps.allocation import Allocation
from clustermgr.dialects.slurm.submitting import amounts, resources
from clustermgr.dialects.slurm.submitting.amounts import Options
from clustermgr.dialects.slurm.submitting.batch_step import BASH

IDLE_SECONDS = 300  # longer than a restart of the server
QUIET_SECONDS = 2.0  # a job that starts within this is not said to wait
RELEASE_SECONDS = 10
_WAITING = (Status.IDLE, Status.HELD)


class Held(NamedTuple):
    connection: Connection
    job: Allocation
    variables: dict[str, str]

    @asynccontextmanager
    async def kept(self) -> AsyncIterator[asyncio.Future[None]]:
        """Gives what is done once the job has ended."""
        watching = asyncio.create_task(self._watch())
        try:
            yield watching
        finally:
            watching.cancel()
            await asyncio.wait([watching])

    async def release(self, status: int) -> None:
        """If that fails, it ends once it is idle."""
        with suppress(TimeoutError):
            async with asyncio.timeout(RELEASE_SECONDS):
                await asyncio.gather(*(_tell(place, status) for place in self._places))

    def mishap(self) -> str | None:
        """What ended the job, if not the status that we gave it."""
        path = f"applications/{self.job.job}/"
        row = self.connection.get(path, wait=RELEASE_SECONDS, while_status=Status.RUNNING)
        return None if row["ending"] == Ending.EXITED else row["diagnostics"]

    async def _watch(self) -> None:
        await asyncio.gather(*map(_stay_attached, self._places))

    @property
    def _places(self) -> list[Place]:
        return [Place(self.connection, self.job.job, rank) for rank in range(len(self.job.hosts))]


async def _stay_attached(place: Place) -> None:
    with suppress(ClusterError):
        await sessions.Attachment(place, lambda outage: None).watch(sessions.ignore)


async def _tell(place: Place, status: int) -> None:
    with suppress(ClusterError):
        async with place.opened(Purpose.ATTACH, Open()) as (tunnel, _):
            await tunnel.send(Frame.INPUT, b"%d\n" % status)
            await sessions.until_exit(tunnel, sessions.ignore)


@contextmanager
def allocated(name: str, options: Options, command: list[str]) -> Iterator[Held]:
    """Wait for it to run, and block signals. It is removed if anything is raised."""
    warn, connection = partial(commands.warn, name), Connection.configured()
    connection.require_current(name)
    submission = resources.describe(options, [*BASH, "", *map(literal, command)], connection, warn)
    submission.interactive = "no-shell" not in options
    submission.idle_seconds = IDLE_SECONDS if submission.interactive else None
    submission.warn_first_only = False
    work = "read -r status; exit $status" if submission.interactive else "exec sleep infinity"
    submission.command[len(BASH)] = f"trap '' USR1 USR2 {submission.warning_signal or ''}; {work}"
    signals.block()  # so that none comes between storing the job and knowing its id
    try:
        cluster = submitting.store(connection, submission)
    except (BadInput, Refused) as error:
        raise Refused(f"Unable to allocate resources: {error}") from None
    try:
        for text in cluster["notices"]:
            warn(text)
        with signals.interrupting():
            row = _wait_for_start(name, options, Poller(connection), cluster["id"])
        job = allocation.of_job(connection, row, str(cluster["id"]))
        env = filled(submission, cluster=cluster["id"], index=0, values={}).env
        own = {name: value for name, value in env.items() if name.startswith("SLURM_")}
        yield Held(connection, job, own | job.variables)
    except BaseException:
        with suppress(ClusterError):
            connection.post("applications/remove/", {"ids": [str(cluster["id"])]})
        raise


def _wait_for_start(name: str, options: Options, poller: Poller, cluster: int) -> Row:
    def say(text: str) -> None:
        if "quiet" not in options:
            print(f"{name}: job {cluster} {text}", file=sys.stderr)

    path, patience = f"applications/{cluster}.0/", math.inf
    if "immediate" in options:
        given = amounts.count(options, "immediate") if options["immediate"] else 0
        patience = max(given or 0, QUIET_SECONDS)
    give_up_at = time.monotonic() + patience
    row = poller.poll(path, seconds=QUIET_SECONDS, while_status=_WAITING)
    if has_waited := row["status"] in _WAITING and patience > QUIET_SECONDS:
        say(f"queued and waiting for resources. `clustermgr why {cluster}` says why.")
    while row["status"] in _WAITING:
        if (left := give_up_at - time.monotonic()) <= 0:
            raise Refused("Unable to allocate resources: Requested nodes are busy")
        if row.get("stuck"):  # which the server answers at once
            time.sleep(1)
        row = poller.poll(path, seconds=min(left, 30), while_status=_WAITING)
    if row["status"] != Status.RUNNING:
        raise Refused(f"Job allocation {cluster} has been revoked. {row['diagnostics']}")
    if has_waited:
        say("has been allocated resources")
    return row
