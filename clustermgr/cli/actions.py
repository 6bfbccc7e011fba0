"""The commands that change jobs: rm, hold, release, retry and edit."""

from collections.abc import Callable
from typing import Any

import click

from clustermgr.cli.completion import complete_label, complete_node, complete_queue
from clustermgr.cli.options import COUNT, NUMBER, SIZE, WHOLE_SECONDS, json_option
from clustermgr.cli.output import notice, print_json, say
from clustermgr.cli.selection import ids_argument, select
from clustermgr.client.connection import Connection
from clustermgr.client.control import act
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.units import plural

# What each action does, and to which jobs.
_WORDS = {
    "remove": ("Removed", "Only jobs that have not ended can be removed."),
    "hold": ("Held", "Only idle and running jobs can be held."),
    "release": ("Released", "Only held jobs can be released."),
    "retry": ("Retrying", "Only failed jobs can be retried."),
    "edit": (
        "Edited",
        "Ended jobs cannot be edited, and running ones take only --time, --priority and --queue. "
        "For failed jobs, give the same options to `clustermgr retry`.",
    ),
}

reason_option = click.option("--reason", metavar="TEXT", help="What `why` and `show` will say.")
_TERMS = (
    click.option("--cpus", type=COUNT, help="CPUs for each job."),
    click.option("--memory", "memory_mib", type=SIZE, help="Memory for each job, such as 8G."),
    click.option("--gpus", type=NUMBER, help="GPUs for each job."),
    click.option(
        "--time", "time_limit_seconds", type=WHOLE_SECONDS, help="The whole time limit, such as 4h."
    ),
    click.option(
        "--queue", metavar="QUEUE", shell_complete=complete_queue, help="Move to this queue."
    ),
    click.option(
        "--label",
        metavar="LABEL",
        shell_complete=complete_label,
        help="Run on nodes with this label; '' for none.",
    ),
    click.option(
        "--on",
        "host",
        metavar="HOST",
        shell_complete=complete_node,
        help="Run on this node; '' for any.",
    ),
    click.option("--priority", type=int, metavar="N", help="Higher goes first in its queue."),
    click.option("--max-running", type=COUNT, help="Run at most N jobs at a time."),
)


def terms_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_TERMS):
        command = option(command)
    return command


@click.command()
@ids_argument
@reason_option
@json_option
def rm(**given: Any) -> None:
    """Remove jobs. Running ones get SIGTERM, then SIGKILL after their grace period.

    \b
    Examples:
      clustermgr rm 12
      clustermgr rm 12.3 12.10-19 --reason 'wrong input'
    """
    _act("remove", **given)


@click.command()
@ids_argument
@reason_option
@json_option
def hold(**given: Any) -> None:
    """Keep jobs from running. Running ones are stopped, and start afresh when released.

    \b
    Examples:
      clustermgr hold 12 --reason 'the disk is nearly full'
    """
    _act("hold", **given)


@click.command()
@ids_argument
@json_option
def release(**given: Any) -> None:
    """Let held jobs run.

    \b
    Examples:
      clustermgr release 12.0    # try one job first
      clustermgr release 12
    """
    _act("release", **given)


@click.command()
@ids_argument
@terms_options
@json_option
def retry(**given: Any) -> None:
    """Run the failed jobs again, under the same ids, and leave the others alone.

    \b
    Examples:
      clustermgr retry 12 && clustermgr wait 12
      clustermgr retry 12.7 --memory 8G --time 4h
    """
    _act("retry", **given)


@click.command()
@ids_argument
@terms_options
@json_option
def edit(ids: tuple[str, ...], as_json: bool, **terms: Any) -> None:
    """Change what waiting jobs ask for. Running ones take --time, --priority and --queue.

    \b
    Examples:
      clustermgr edit 12 --memory 2G --max-running 50
      clustermgr edit 12.3 --time 6h
    """
    if all(value is None for value in terms.values()):
        raise BadInput("Say what to change, such as --memory 8G, --time 4h or --queue gpu.")
    _act("edit", ids, as_json, **terms)


def _act(action: str, ids: tuple[str, ...], as_json: bool, **terms: Any) -> None:
    connection = Connection.configured()
    outcome = act(connection, action, select(connection, ids), **terms)
    deed, rule = _WORDS[action]
    if as_json:
        print_json(outcome)
    if not outcome["changed"] and not outcome["stopping"]:
        raise Refused(f"Nothing changed in {' '.join(ids)}. {rule}")
    if as_json:
        return
    if outcome["changed"]:
        say(f"{deed} {plural(outcome['changed'], 'job')}.")
    if outcome["stopping"]:
        say(f"Stopping {plural(outcome['stopping'], 'running job')}.")
    if outcome["skipped"] and action == "edit":
        notice(f"Left {plural(outcome['skipped'], 'job')} unchanged. {rule}", "yellow")
