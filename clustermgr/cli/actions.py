"""The commands that change jobs: rm, hold, release, retry, requeue, signal and edit."""

import os
import time
from typing import Any

import click

from clustermgr.cli.completion import complete_label, complete_node, complete_queue
from clustermgr.cli.options import (
    COUNT,
    NUMBER,
    SIZE,
    WHOLE_SECONDS,
    Parsed,
    json_option,
    list_option,
    together,
    words_option,
)
from clustermgr.cli.output import notice, print_json, say
from clustermgr.cli.selection import (
    CLUSTER_IDS,
    IDS,
    cause_option,
    ids_argument,
    name_option,
    select,
)
from clustermgr.client.connection import Connection
from clustermgr.client.control import act, memory_terms, time_terms
from clustermgr.client.polling import Poller
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.ids import JobRange
from clustermgr.core.signals import parse_signal
from clustermgr.core.states import Status
from clustermgr.core.units import plural

_FILTERS = ("status", "name", "cause")
# What each action does, and to which jobs.
_WORDS = {
    "remove": ("Removed", "Only jobs that have not ended can be removed."),
    "hold": ("Held", "Only idle and running jobs can be held."),
    "release": ("Released", "Only held jobs can be released."),
    "retry": ("Retrying", "Only failed jobs can be retried."),
    "requeue": ("Requeued", "Only running jobs can be requeued."),
    "signal": ("Signalled", "Only running jobs can be sent a signal."),
    "edit": (
        "Edited",
        "Ended jobs cannot be edited, and running ones take only --time, --priority and --queue. "
        "For failed jobs, give the same options to `clustermgr retry`.",
    ),
}

reason_option = click.option("--reason", metavar="TEXT", help="What `why` and `show` will say.")
selection_options = together(
    click.argument("ids", type=IDS, nargs=-1, metavar="[ID]..."),
    words_option("--status", choices=Status, help="Only these, such as idle,held."),
    name_option,
    cause_option,
    click.option("--all", is_flag=True, help="All your jobs, in place of ids."),
)
terms_options = together(
    click.option("--cpus", type=COUNT, help="CPUs for each job."),
    click.option(
        "--memory",
        type=Parsed("size", memory_terms),
        help="Memory for each job, such as 8G; auto doubles it for those that ran out.",
    ),
    click.option("--disk", "disk_mib", type=SIZE, help="Scratch disk for each job."),
    click.option("--gpus", type=NUMBER, help="GPUs for each job."),
    click.option("--gpu-share", "gpu_share_mib", type=SIZE, help="So much of one GPU, instead."),
    click.option(
        "--time",
        type=Parsed("duration", time_terms),
        help="The whole time limit, such as 4h, or so much more: +1h.",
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


@click.command()
@selection_options
@reason_option
@json_option
def rm(**given: Any) -> None:
    """Remove jobs. Running ones get SIGTERM, then SIGKILL after their grace period.

    \b
    Examples:
      clustermgr rm 12
      clustermgr rm 12.3 12.10-19 --reason 'wrong input'
      clustermgr rm --name train --status idle,held
    """
    _act("remove", **given)


@click.command()
@selection_options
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
@selection_options
@json_option
def release(**given: Any) -> None:
    """Let held jobs run.

    \b
    Examples:
      clustermgr release 12.0    # try one job first
      clustermgr release 12
      clustermgr release --all
    """
    _act("release", **given)


@click.command()
@selection_options
@terms_options
@click.option("--wait", is_flag=True, help="Then wait for them, as `clustermgr wait` does.")
@json_option
def retry(**given: Any) -> None:
    """Run the failed jobs again, under the same ids, and leave the others alone.

    \b
    Examples:
      clustermgr retry 12 --wait
      clustermgr retry 12 --cause out-of-memory --memory 16G
      clustermgr retry 12.7 --memory 8G --time 4h
    """
    _act("retry", **given)


@click.command()
@selection_options
@json_option
def requeue(ids: tuple[str, ...], **given: Any) -> None:
    """Stop running jobs and let them start again, without using a retry.

    Inside a job, give no id to requeue that job. The command then does not return.

    \b
    Examples:
      clustermgr requeue 12.3
      ./train --save-and-exit || clustermgr requeue
    """
    own = os.environ.get("CLUSTERMGR_JOB_ID")
    is_own = own and not (ids or any(given[name] for name in (*_FILTERS, "all")))
    _act("requeue", (own,) if own and is_own else ids, **given)
    while is_own:  # until the node stops it, so that the job's script goes no further
        time.sleep(3600)


@click.command()
@click.argument("ids", type=IDS, nargs=-1, required=True, metavar="ID...")
@click.argument("signal", type=Parsed("signal", parse_signal))
@json_option
def signal(**given: Any) -> None:
    """Send running jobs a signal, on each of their nodes.

    \b
    Examples:
      clustermgr signal 12.3 USR1
    """
    _act("signal", **given)


@click.command()
@ids_argument
@terms_options
@list_option("--drop-after", type=CLUSTER_IDS, help="No longer wait for this job cluster.")
@click.option("--idle", "idle_seconds", type=WHOLE_SECONDS, help="How long a shell may lie unused.")
@json_option
def edit(ids: tuple[str, ...], as_json: bool, **terms: Any) -> None:
    """Change what waiting jobs ask for. Running ones take --time, --priority, --queue and --idle.

    \b
    Examples:
      clustermgr edit 12 --memory 2G --max-running 50
      clustermgr edit 12.3 --time +1h
    """
    if all(value is None for value in terms.values()):
        raise BadInput("Say what to change, such as --memory 8G, --time 4h or --queue gpu.")
    _act("edit", ids, as_json, **terms)


def _act(
    action: str, ids: tuple[str, ...], as_json: bool, wait: bool = False, **given: Any
) -> None:
    chosen = _check_selection(ids, given)
    terms = (given.pop("time", None) or {}) | (given.pop("memory", None) or {})
    terms |= given | {"all": given.get("all") or None}
    connection = Connection.configured()
    ranges = select(connection, ids)
    outcome = act(connection, action, ranges, **terms)
    deed, rule = _WORDS[action]
    if as_json:
        print_json(outcome)
    if not outcome["changed"] and not outcome["stopping"]:
        raise Refused(f"Nothing changed in {chosen}. {rule}")
    if outcome["changed"] and not as_json:
        say(f"{deed} {plural(outcome['changed'], 'job')}.")
    if outcome["stopping"] and not as_json:
        say(f"Stopping {plural(outcome['stopping'], 'running job')}.")
    if outcome["skipped"] and action == "edit" and not as_json:
        notice(f"Left {plural(outcome['skipped'], 'job')} unchanged. {rule}", "yellow")
    if wait:
        from clustermgr.cli.waiting import wait_for_all  # late: few actions wait

        waited = ranges or [*map(JobRange, outcome["clusters"])]
        wait_for_all(Poller(connection), waited, notice if as_json else say)


def _check_selection(ids: tuple[str, ...], given: dict[str, Any]) -> str:
    """Return the selection in words."""
    filters = [name for name in _FILTERS if given.get(name) is not None]
    if empty := next((name for name in filters if not "".join(given[name]).strip()), None):
        raise BadInput(f"--{empty} is empty. To mean every job of yours, write --all.")
    if ids and given.get("all"):
        raise BadInput("--all stands in place of ids. Give one or the other.")
    if not (ids or filters or given.get("all")):
        raise BadInput("Say which jobs: give ids, or --status, --name, --cause or --all.")
    whose = " ".join(ids) or "your jobs"
    return f"{whose} with that {' and '.join(filters)}" if filters else whose
