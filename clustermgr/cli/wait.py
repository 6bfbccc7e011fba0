import click

from clustermgr.cli.options import DURATION
from clustermgr.cli.output import say
from clustermgr.cli.selection import cluster_of, ids_argument, select
from clustermgr.cli.waiting import conclude, detaching, report, wait_for
from clustermgr.client.connection import Connection
from clustermgr.client.polling import Poller


@click.command()
@ids_argument
@click.option("--timeout", type=DURATION, help="Give up after this long, such as 90s.")
def wait(ids: tuple[str, ...], timeout: float | None) -> None:
    """Wait until jobs have ended and their files are home.

    The exit status is 0 if all of them succeeded, 1 if not, 4 on a time-out, and 5 if only held
    jobs are left. Ctrl-C stops waiting and removes nothing.

    \b
    Examples:
      clustermgr wait 12 && ./analyse.sh
      clustermgr wait --timeout 2h 12.0-9 13
    """
    connection = Connection.configured()
    sizes = {jobs: cluster_of(connection, jobs)["size"] for jobs in select(connection, ids)}
    poller, waited = Poller(connection, timeout), {}
    with detaching(f"clustermgr wait {' '.join(ids)}"):
        for jobs, size in sizes.items():
            waited[jobs] = wait_for(poller, jobs, size)
            report(say, jobs, waited[jobs])
        conclude(poller, waited)
