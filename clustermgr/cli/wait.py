import click

from clustermgr.cli.options import DURATION
from clustermgr.cli.output import say
from clustermgr.cli.selection import ids_argument, select
from clustermgr.cli.waiting import wait_for_all
from clustermgr.client.connection import Connection
from clustermgr.client.polling import Poller


@click.command()
@ids_argument
@click.option("--timeout", type=DURATION, help="Give up after this long, such as 90s.")
def wait(ids: tuple[str, ...], timeout: float | None) -> None:
    """Wait until jobs have ended and their files are home.

    The exit status is 0 if all of them succeeded, 1 if not, 4 on a time-out, and 5 if the jobs that
    are left are held, or wait for ones that have failed or were removed. Ctrl-C stops waiting and
    removes nothing.

    \b
    Examples:
      clustermgr wait 12 && ./analyse.sh
      clustermgr wait --timeout 2h 12.0-9 13
    """
    connection = Connection.configured()
    wait_for_all(Poller(connection, timeout), select(connection, ids), say)
