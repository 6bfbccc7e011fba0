"""`exec` and `forward`, which go into a job that is running."""

import asyncio
import re
from contextlib import AsyncExitStack

import click

from clustermgr.cli.options import NUMBER, Parsed
from clustermgr.cli.output import notice, say
from clustermgr.cli.selection import IDS
from clustermgr.client.connection import Connection
from clustermgr.client.inside import console, ports, sessions
from clustermgr.client.inside.opening import Place
from clustermgr.core.errors import BadInput, ClusterError, Forbidden, Unreachable
from clustermgr.core.frames import Open, Purpose

CHECK_SECONDS = 5
rank_option = click.option(
    "--rank", type=NUMBER, default=0, help="Which node of a multi-node job, from 0."
)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@rank_option
@click.option(
    "--tty/--no-tty", default=None, help="Give it a terminal. The default is if you are at one."
)
@click.option("--shell", is_flag=True, help="Have the account's shell read COMMAND, as ssh does.")
@click.argument("job", type=IDS, metavar="ID")
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
def exec_(job: str, command: tuple[str, ...], rank: int, tty: bool | None, shell: bool) -> None:
    """Run a command, or a shell, inside a running job.

    It has the job's account, folder, environment, image, GPUs and limits, and ends with the job.
    The exit status is the command's.

    \b
    Examples:
      clustermgr exec 12.0
      clustermgr exec 12.0 -- nvidia-smi
      clustermgr exec 12.0 -- tar c logs | tar x
      rsync -a -e 'clustermgr exec --shell' 12.0:logs .
    """
    words = list(command[command[:1] == ("--",) :])
    request = Open(command=words)
    if shell and words:
        request = Open(command=[" ".join(words)], through_shell=True)
    place = Place(Connection.configured(), job, rank)
    with_terminal = console.is_terminal() if tty is None else tty
    exit = asyncio.run(sessions.execute(place, request, with_terminal=with_terminal))
    raise click.exceptions.Exit(sessions.status_of(exit))


def _parse_ports(text: str) -> tuple[int, int]:
    found = re.fullmatch("(?:([0-9]{1,5}):)?([0-9]{1,5})", text.strip())
    if not found or not 0 < int(found[2]) < 2**16 or int(found[1] or 0) >= 2**16:
        raise BadInput(f'"{text}" is not a port from 1 to 65535, or LOCAL:PORT such as 7000:6006.')
    return int(found[1] or found[2]), int(found[2])


@click.command()
@rank_option
@click.argument("job", type=IDS, metavar="ID")
@click.argument(
    "pairs", type=Parsed("port", _parse_ports), nargs=-1, required=True, metavar="[LOCAL:]PORT..."
)
def forward(job: str, pairs: tuple[tuple[int, int], ...], rank: int) -> None:
    """Make ports on a running job's loopback ports on this machine's.

    It goes on until the job stops running, or Ctrl-C. A LOCAL of 0 is any free port.

    \b
    Examples:
      clustermgr forward 12.0 6006
      clustermgr forward 12.0 7000:6006 0:5678
    """
    place = Place(Connection.configured(), job, rank)
    place.check(Purpose.FORWARD, pairs[0][1])
    notice(str(asyncio.run(_forward(place, pairs))))


async def _forward(place: Place, pairs: tuple[tuple[int, int], ...]) -> ClusterError:
    """Return why it has stopped."""
    async with AsyncExitStack() as stack:
        for wanted, port in pairs:
            local = await stack.enter_async_context(ports.forwarded(place, wanted, port, complain))
            say(f"{ports.LOOPBACK}:{local} is port {port} of job {place.job}.")
        while True:
            await asyncio.sleep(CHECK_SECONDS)
            try:
                await asyncio.to_thread(place.check, Purpose.FORWARD, port)
            except Unreachable:
                pass  # each connection says so for itself
            except Forbidden:
                raise
            except ClusterError as end:
                return end


def complain(error: ClusterError) -> None:
    notice(str(error), "yellow")
