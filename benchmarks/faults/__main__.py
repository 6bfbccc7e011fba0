import json
import os
import signal
import sys
from pathlib import Path

import click

from benchmarks.faults import isolation, parts, sabotage


@click.command()
@click.option("--faults", type=click.IntRange(1), default=1000, show_default=True)
@click.option("--jobs", type=click.IntRange(1), help="In all. The default is 10 for each fault.")
@click.option("--part", "most", type=click.IntRange(1), default=50, show_default=True,
              help="The faults on one cluster.")  # fmt: skip
@click.option("--seed", default=1, show_default=True, help="Of the first part's jobs and faults.")
@click.option("--tally", type=Path, help="A file of results. Parts that held are not run again.")
@click.option("--logs", type=Path, help="A folder in which to keep all logs and the jobs' trace.")
@click.option("--sabotage", "sabotaged", is_flag=True, help="Run one part of a product with bugs.")
def main(faults, jobs, most, seed, tally, logs, sabotaged):
    """Run jobs on three nodes while parts of the cluster are killed, frozen, cut off and filled.

    Needs root. Exits with 1 if a promise was broken, or with --sabotage if a bug was not found.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if given := isolation.task():
        from benchmarks.faults.run import run  # late: only the inner process needs it

        fields, tally = json.loads(given)
        part = parts.Part(*fields)
        parts.record(Path(tally), part, *run(part, logs and logs / f"seed-{part.seed}"))
        return
    if obstacle := isolation.obstacle():
        raise click.ClickException(obstacle)
    tally = tally or Path(os.environ["CLUSTERMGR_HOME"], "tally")
    planned = list(parts.divide(seed, faults, jobs or 10 * faults, most))
    if sabotaged:
        planned = [planned[0]._replace(sabotaged=True, from_release=False)]
    for part in planned:
        if parts.read(tally).get(part, {"broken": True})["broken"]:
            click.echo(f"\n{part}")
            if isolation.run_inside(json.dumps([part, str(tally)])):
                parts.record(tally, part, {}, 0, ["the run itself ends"])
    entries = {part: parts.read(tally)[part] for part in planned}
    parts.report(entries)
    broken = {promise for entry in entries.values() for promise in entry["broken"]}
    sys.exit(not sabotage.report(broken) if sabotaged else bool(broken))


main()
