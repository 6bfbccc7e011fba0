"""`shell` and `notebook`, which queue an interactive job and go to it."""

from typing import Any

import click

from clustermgr.cli import attach
from clustermgr.cli.options import WHOLE_SECONDS
from clustermgr.cli.output import notice, progress_bar
from clustermgr.cli.run import describe_one
from clustermgr.cli.run_options import one_job_options
from clustermgr.client.client import Client
from clustermgr.client.inside import notebooks
from clustermgr.client.inside.opening import Place
from clustermgr.client.interruptions import uninterrupted
from clustermgr.client.polling import Poller
from clustermgr.core.specs import Submission
from clustermgr.core.states import Status

IDLE_SECONDS = 3600
APPLICATION_TYPE = "SHELL"
# An image may lack the caller's shell.
OWN_SHELL = (
    "/bin/sh",
    "-c",
    'for s in "$SHELL" bash sh; do command -v "$s" >/dev/null && exec "$s"; done',
)

idle_option = click.option(
    "--idle",
    "idle_seconds",
    type=WHOLE_SECONDS,
    default=IDLE_SECONDS,
    help="End it once it has been detached and not computing for so long. The default is 1h.",
)


@click.command(context_settings={"allow_interspersed_args": False})
@one_job_options
@idle_option
@click.argument("command", nargs=-1, metavar="[-- COMMAND]")
def shell(command: tuple[str, ...], idle_seconds: int, **options: Any) -> None:
    """Queue a job, and get a terminal in it.

    It starts in this folder, with this environment, and outlasts a lost connection. To leave it
    running, press Enter, then ~ and a full stop; `clustermgr attach ID` goes back. The exit status
    is the shell's.

    \b
    Examples:
      clustermgr shell --gpus 1 --memory 16G
      clustermgr shell --image docker://python:3.12 -- python
    """
    options["name"] = options["name"] or (None if command else "shell")
    client, submission = _describe(command or OWN_SHELL, options)
    start_shell(client, submission, idle_seconds)


@click.command(context_settings={"allow_interspersed_args": False})
@one_job_options
@idle_option
@click.argument("arguments", nargs=-1, metavar="[-- JUPYTER'S OPTIONS]")
def notebook(arguments: tuple[str, ...], idle_seconds: int, **options: Any) -> None:
    """Queue a job that runs your own JupyterLab, and print a link to it.

    The link works while this command runs. `clustermgr attach ID` prints it again, from anywhere.

    \b
    Examples:
      clustermgr notebook --gpus 1 --memory 16G
    """
    options["name"] = options["name"] or "notebook"
    options["env"] += tuple(notebooks.variables().items())
    client, submission = _describe((*notebooks.COMMAND, *arguments), options)
    submission.application_type = notebooks.APPLICATION_TYPE
    attach.use_notebook(*_start(client, submission, idle_seconds))


def start_shell(client: Client, submission: Submission, idle_seconds: int = IDLE_SECONDS) -> None:
    """Run one job, whose inputs are uploaded, at the caller's terminal. Exit as it does."""
    submission.application_type = APPLICATION_TYPE
    attach.use_terminal(*_start(client, submission, idle_seconds), ends_with_input=True)


def _describe(command: tuple[str, ...], options: dict[str, Any]) -> tuple[Client, Submission]:
    submission, files = describe_one(command, **options)
    submission.kept_at_home = ["TERM", *(name for name, _ in options["env"])]
    client = Client()
    files.upload(client.connection, progress_bar)
    return client, submission


def _start(client: Client, submission: Submission, idle_seconds: int) -> tuple[Poller, Place]:
    submission.interactive, submission.idle_seconds = True, idle_seconds
    poller, job = Poller(client.connection), None
    try:
        with uninterrupted(notice) as signals:
            cluster = client.send(submission)
            job = f"{cluster.id}.0"
        if signals:
            raise KeyboardInterrupt
        notice(f"Submitted job {job}.", "dim")
        for text in cluster.notices:
            notice(text, "yellow")
        row = attach.wait_for_start(poller, job)
    except KeyboardInterrupt:
        if job:
            client.connection.post("applications/remove/", {"ids": [job]})
            notice(f"\nRemoved job {job}, which had not started.")
        raise
    if row["status"] != Status.RUNNING:
        attach.conclude(poller, job)
    return poller, Place(client.connection, job)
