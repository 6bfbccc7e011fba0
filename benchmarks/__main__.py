import importlib
import pkgutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from benchmarks import chart, figures

ROWS = sorted(row.name for row in pkgutil.iter_modules([str(Path(__file__).with_name("rows"))]))


@click.command()
@click.argument("rows", nargs=-1, type=click.Choice(ROWS))
@click.option("--scale", default=1.0, help="Multiplies every size and duration.")
@click.option("--chart", "chart_path", type=Path, help="Draw the drain rates as an SVG file.")
def main(rows, scale, chart_path):
    """Measure ROWS, or all of them, and print a table. A peer that is absent is left out.

    Run it as root on an idle machine: the peers' scripts and cgroups need that.
    """
    if len(rows) == 1:
        table, measured = sys.stdout, []
        with redirect_stdout(sys.stderr):  # where the clusters' logs belong
            for figure in importlib.import_module(f"benchmarks.rows.{rows[0]}").measure(scale):
                click.echo(figure.line(), table)
                measured.append(figure)
        if chart_path and rows[0] == "drain":
            chart_path.write_text(chart.drain_rates(measured))
        return
    click.echo(figures.HEADER)
    for row in rows or ROWS:
        # A process per row, since Django can be pointed at a database only once.
        options = ["--scale", str(scale), *(["--chart", chart_path] if chart_path else [])]
        subprocess.run([sys.executable, "-m", "benchmarks", row, *options], check=True)


main()
