import signal
import sys
from pathlib import Path

import click

from benchmarks.faults import isolation


@click.command()
@click.option("--jobs", type=click.IntRange(1), default=5000, show_default=True)
@click.option("--faults", type=click.IntRange(1), default=108, show_default=True)
@click.option("--seed", default=1, show_default=True, help="Chooses the jobs and the faults.")
@click.option("--logs", type=Path, help="A folder in which to keep all logs and the jobs' trace.")
def main(jobs, faults, seed, logs):
    """Run jobs on three nodes while parts of the cluster are killed, frozen, cut off and filled.

    Needs root. Exits with 1 if a promise was broken.
    """
    if not isolation.is_entered():
        if obstacle := isolation.obstacle():
            raise click.ClickException(obstacle)
        isolation.enter()
    from benchmarks.faults.run import run  # late: only the inner process needs it

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(0 if run(jobs, faults, seed, logs) else 1)


main()
