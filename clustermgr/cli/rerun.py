from typing import Any

import click

from clustermgr.cli import run_options
from clustermgr.cli.options import ASSIGNMENT, COUNT
from clustermgr.cli.run import send
from clustermgr.cli.selection import CLUSTER_IDS
from clustermgr.client.client import Client
from clustermgr.client.running.copies import copy_of
from clustermgr.core.errors import BadInput


@click.command()
@click.argument("ids", type=CLUSTER_IDS, metavar="ID")
@run_options.needs_options
@click.option("--max-running", type=COUNT, help="Run at most N jobs at a time.")
@click.option("--name", metavar="TEXT", help="What listings call it.")
@click.option("--env", type=ASSIGNMENT, multiple=True, help="Set a variable for the jobs.")
@click.option("--image", metavar="IMAGE", help="Run inside this image, through Apptainer.")
@run_options.parents_options
@run_options.rerun_options
@run_options.notify_option
@run_options.reporting_options
def rerun(ids: list[int], terse: bool, wait: bool, **options: Any) -> None:
    """Submit a copy of one of your job clusters, with any changes that are given.

    It has the same command, values, folder and environment, and the files that were sent then.
    To run only the failed jobs again, use `clustermgr retry`.

    \b
    Examples:
      clustermgr rerun 12
      clustermgr rerun 12 --gpus 2 --env PRECISION=bf16 --wait
    """
    if len(ids) > 1:
        raise BadInput("Name one job cluster.")
    client = Client()
    send(client, copy_of(client.connection, ids[0], **options), terse=terse, wait=wait)
