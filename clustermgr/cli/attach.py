"""Going to the terminal or the notebook of an interactive job, and what is said on leaving it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any, NoReturn

import click

from clustermgr.cli import wording
from clustermgr.cli.inside import complain
from clustermgr.cli.main import Exit
from clustermgr.cli.output import notice, say, warn, write_error_bytes
from clustermgr.cli.selection import IDS
from clustermgr.cli.waiting import explainer
from clustermgr.client import follower
from clustermgr.client.connection import Connection, Row, segment
from clustermgr.client.inside import notebooks, ports, sessions
from clustermgr.client.inside.opening import Place
from clustermgr.client.polling import Poller
from clustermgr.core import frames
from clustermgr.core.errors import Forbidden, Refused, Unreachable
from clustermgr.core.states import Ending, Status

EXPLAIN_SECONDS = 1.0
LAST_OUTPUT_BYTES = 4096
Use = Coroutine[Any, Any, frames.Exit]


@click.command()
@click.argument("job", type=IDS, metavar="ID")
def attach(job: str) -> None:
    """Go back to a shell, with its recent output, or print a notebook's link again.

    To leave a shell running, press Enter, then ~ and a full stop.

    \b
    Examples:
      clustermgr attach 12
    """
    poller = Poller(Connection.configured())
    poller.connection.require_current("`attach`")
    row = poller.connection.get(f"applications/{segment(job)}/")
    if row["status"] == Status.IDLE and row["interactive"]:
        wait_for_start(poller, row["id"])
    place = Place(poller.connection, row["id"])
    with suppress(Unreachable):  # which is waited out
        place.check(frames.Purpose.ATTACH)
    cluster = poller.get(f"job-clusters/{row['cluster']}/")
    if cluster["application_type"] == notebooks.APPLICATION_TYPE:
        use_notebook(poller, place)
    else:
        use_terminal(poller, place, ends_with_input=False)


def wait_for_start(poller: Poller, job: str) -> Row:
    path = f"applications/{job}/"
    explain = explainer(poller, f"{path}why/")
    while True:
        row = poller.poll(path, seconds=EXPLAIN_SECONDS, while_status=[Status.IDLE])
        if row["status"] != Status.IDLE:
            return row
        explain()
        if row.get("stuck"):  # which the server answers at once, though someone may yet mend it
            time.sleep(EXPLAIN_SECONDS)


def use_terminal(poller: Poller, place: Place, *, ends_with_input: bool) -> None:
    def use() -> Use:
        return sessions.Attachment(place, _say_reconnecting).use(ends_with_input=ends_with_input)

    _until_it_ends(poller, place, use)


def use_notebook(poller: Poller, place: Place) -> None:
    _until_it_ends(poller, place, lambda: _serve_notebook(place))


async def _serve_notebook(place: Place) -> frames.Exit:
    last_output = bytearray()

    async def keep(kind: frames.Frame, data: bytes) -> None:
        last_output[:] = (last_output + data)[-LAST_OUTPUT_BYTES:]

    async with sessions.alongside(_offer_link(place)):
        exit = await sessions.Attachment(place, _say_reconnecting).watch(keep)
    if exit.exit_code:
        write_error_bytes(bytes(last_output))
    return exit


async def _offer_link(place: Place) -> None:
    server = await notebooks.find(place)
    async with AsyncExitStack() as stack:
        try:  # the same link as last time, so that an open tab carries on
            forward = ports.forwarded(place, server.port, server.port, complain)
            local = await stack.enter_async_context(forward)
        except Refused:
            local = await stack.enter_async_context(
                ports.forwarded(place, 0, server.port, complain)
            )
        if not (server.token or server.password):
            warn("your Jupyter settings turn its secret off, so anyone on that node can use it.")
        say(server.link(local))
        notice(f"Ctrl-C leaves it running. `clustermgr rm {place.job}` ends it.", "dim")
        await asyncio.Event().wait()


def _say_reconnecting(error: Unreachable) -> None:
    notice(f"\n{error} Reconnecting; the job is not affected. Ctrl-C detaches.", "yellow")


def _until_it_ends(poller: Poller, place: Place, use: Callable[[], Use]) -> None:
    """If a node is lost before it has said that the job started, the job starts elsewhere."""
    attempt = poller.get(f"applications/{place.job}/")["attempt_count"]
    while True:
        seen_to_end = False
        try:
            asyncio.run(use())
            seen_to_end = True
        except (sessions.Detached, KeyboardInterrupt):
            back = f"clustermgr attach {place.job}"
            notice(f"\nDetached; it goes on until it is idle. To go back: {back}")
            return
        except Refused as error:
            if isinstance(error, Forbidden) or _still_runs(poller, place.job, attempt):
                raise
        while _still_runs(poller, place.job, attempt):
            pass
        row = wait_for_start(poller, place.job)
        if row["status"] != Status.RUNNING:
            conclude(poller, place.job, seen_to_end=seen_to_end)
        attempt = row["attempt_count"]
        notice("Its node was lost as it started, so it has started again.", "yellow")


def _still_runs(poller: Poller, job: str, attempt: int) -> bool:
    row = poller.poll(f"applications/{job}/", seconds=5, while_status=[Status.RUNNING])
    return row["status"] == Status.RUNNING and row["attempt_count"] == attempt


def conclude(poller: Poller, job: str, *, seen_to_end: bool = False) -> NoReturn:
    """Exit as the job's shell did. If something else ended it, say what.

    The record decides: a terminal can show the end of an attempt that no longer counts.
    """
    row = poller.get(f"applications/{job}/")
    problems = poller.outlast(follower.catch_up, poller.connection, row["cluster"])
    for text in (*problems, *row["notes"]):
        notice(text, "yellow")
    if row["ending"] != Ending.EXITED:
        notice(f"{job}: {wording.reason(poller.get(f'applications/{job}/why/'))}", "red")
        raise click.exceptions.Exit(Exit.HELD if row["status"] == Status.HELD else Exit.FAILED)
    if not seen_to_end:
        notice(f"Job {job} ended while out of reach, so its last output is missing.", "yellow")
    status = sessions.status_of(frames.Exit(row["exit_code"], row["signal"]))
    raise click.exceptions.Exit(status or (Exit.FAILED if problems else 0))
