"""`clustermgr fetch`."""

import os

import click

from clustermgr.cli.main import Exit
from clustermgr.cli.output import notice, progress_bar, say, warn
from clustermgr.cli.selection import ids_argument, select
from clustermgr.client.connection import Connection
from clustermgr.client.follower import fetching
from clustermgr.core.units import plural


@click.command()
@ids_argument
@click.option(
    "--to",
    "folder",
    type=click.Path(file_okay=False),
    metavar="FOLDER",
    help="Put the files here, in a folder for each job.",
)
def fetch(ids: tuple[str, ...], folder: str | None) -> None:
    """Bring home the files that jobs left in scratch folders, and update the event log.

    This happens by itself while the machine that submitted the jobs is awake. A file that has
    arrived before is fetched again only if it is missing.

    \b
    Examples:
      clustermgr fetch 12
      clustermgr fetch 12.3 --to results
    """
    connection = Connection.configured()
    paths, problems = [], []
    for jobs in select(connection, ids):
        fetched = fetching.fetch(connection, jobs, folder, progress_bar)
        paths += fetched.paths
        problems += fetched.problems
        for text in fetched.warnings:
            warn(text)
    for problem in problems:
        notice(problem, "yellow")
    if paths:
        home = os.path.commonpath([os.path.dirname(path) for path in paths])
        say(f"{plural(len(paths), 'file')} in {home}.")
    elif not problems:
        say("No files have come back. Jobs that run in a shared folder write straight into it.")
    if problems:
        raise click.exceptions.Exit(Exit.FAILED)
