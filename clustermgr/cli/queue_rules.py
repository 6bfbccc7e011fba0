"""The commands of `clustermgr queues` that state a lab's rules, and show them."""

from typing import Any

import click

from clustermgr.cli.completion import complete_queue, complete_user
from clustermgr.cli.options import json_option, together
from clustermgr.cli.output import Styled, notice, print_json, print_table, say, warn
from clustermgr.cli.rule_options import RULE_SECONDS, counts_option, or_none, people_option, stated
from clustermgr.client.connection import Connection, Row, segment
from clustermgr.core.counts import CAPS, KEPT_PER_GPU
from clustermgr.core.errors import BadInput
from clustermgr.core.units import parse_size

_ROUTES = ("settings", "import", "export")  # a queue of such a name goes by its whole path

name_argument = click.argument("name", shell_complete=complete_queue)
change_options = together(
    click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing."),
    json_option,
)


def _time_option(flag: str, help: str) -> Any:
    field = f"{flag.removeprefix('--').replace('-', '_')}_seconds"
    return click.option(flag, field, type=RULE_SECONDS, help=help)


rule_options = together(
    click.option("--share", metavar="PERCENT", help="Its part of its parent's, such as 60%."),
    click.option(
        "--maximum", type=or_none("amount", str), help="The most that it may use: 80%, or gpus=4."
    ),
    people_option("--allow", help="Who alone may submit: users, @groups, or everyone."),
    people_option("--default-for", help="Whose jobs go here unless they name a queue."),
    people_option("--managers", help="Who may also manage other people's jobs here."),
    counts_option("--max-per-user", kinds=CAPS, help=f"Caps on each user's {', '.join(CAPS)}."),
    _time_option("--max-time", "The longest that a job may run."),
    _time_option("--default-time", "The time limit of a job that names none."),
    _time_option("--max-interactive-time", "The longest that a shell or notebook may run."),
    _time_option("--idle-gpu-time", "Stop a job whose GPUs idle this long. It is told at half."),
    click.option(
        "--idle-gpu-action",
        type=click.Choice(["stop", "warn"]),
        help="With warn, such a job's owner is told, and it runs on.",
    ),
    click.option(
        "--default-memory",
        "default_memory_mib",
        type=or_none("size", parse_size),
        help="What a job books if it names no memory.",
    ),
    change_options,
)


@click.command()
@click.argument("name")
@rule_options
def add(name: str, dry_run: bool, as_json: bool, **rules: Any) -> None:
    """Add a queue. lab.vision goes below lab.

    \b
    Examples:
      clustermgr queues add vision --share 60% --allow @vision --default-for @vision
      clustermgr queues add short --max-time 30m --dry-run
    """
    _change("POST", "queues/", {"name": name, **stated(rules)}, dry_run, as_json)


@click.command()
@name_argument
@rule_options
def edit(name: str, dry_run: bool, as_json: bool, **rules: Any) -> None:
    """Change a queue's rules. They hold for all below it, so root's hold everywhere.

    The value `none` takes a rule away.

    \b
    Examples:
      clustermgr queues edit root --max-per-user gpus=2 --max-time 48h --default-time 4h
      clustermgr queues edit vision --share 50% --dry-run
      clustermgr queues edit root --max-per-user gpus=none
    """
    if not stated(rules):
        raise BadInput("Say what to change, such as --share 60% or --max-per-user gpus=2.")
    _change("PATCH", _route(name), stated(rules), dry_run, as_json)


def _switch(verb: str, summary: str, **fields: bool) -> click.Command:
    @click.command(verb, help=f"{summary}\n\n\b\nExamples:\n  clustermgr queues {verb} vision")
    @name_argument
    @change_options
    def command(name: str, dry_run: bool, as_json: bool) -> None:
        _change("PATCH", _route(name), fields, dry_run, as_json)

    return command


stop = _switch("stop", "Take no new jobs in a queue. Those that it has run on.", stopped=True)
start = _switch("start", "Let a stopped queue take jobs again.", stopped=False)
retire = _switch("retire", "Close a queue, and give its share to its siblings.", retired=True)


@click.command()
@click.option(
    "--scheduler",
    type=click.Choice(["capacity", "fair", "fifo", "none"]),
    help="The new one takes over the shares.",
)
@click.option(
    "--preemption",
    type=click.BOOL,
    metavar="on|off",
    help="Stop and requeue jobs to give a starved queue or user their share.",
)
@counts_option("--limit", "limits", help="How many there are of what jobs name in --uses.")
@counts_option(
    "--keep-per-gpu",
    kinds=KEPT_PER_GPU,
    help="The cpus and memory that each free GPU keeps from jobs that use none.",
)
@change_options
def settings(dry_run: bool, as_json: bool, **options: Any) -> None:
    """Show or change what holds for all queues.

    \b
    Examples:
      clustermgr queues settings
      clustermgr queues settings --preemption on
      clustermgr queues settings --limit matlab=4
      clustermgr queues settings --keep-per-gpu cpus=2,memory=8G
    """
    if changes := stated(options):
        _change("PATCH", "queues/settings/", changes, dry_run, as_json)
        return
    shown = _connection().get("queues/settings/")
    if as_json:
        print_json(shown)
        return
    for sentence in shown["said"]:
        say(sentence)


@click.command()
@click.argument("name", required=False, shell_complete=complete_queue)
@click.option(
    "--user", metavar="NAME", shell_complete=complete_user, help="Administrators: for this user."
)
@json_option
def show(name: str | None, user: str | None, as_json: bool) -> None:
    """Show the rules that bind you in a queue, and how much of each you use.

    With no name, it is the queue that your jobs go to.

    \b
    Examples:
      clustermgr queues show
      clustermgr queues show vision --user alice
    """
    connection = _connection()
    shown = connection.get(f"{_route(name or 'root')}rules/", user=user)
    if not name and shown["default_queue"]:
        shown = connection.get(f"{_route(shown['default_queue'])}rules/", user=user)
    if as_json:
        print_json(shown)
        return
    is_default = shown["path"] == shown["default_queue"]
    whose = f", where the jobs of {shown['user']} go" if is_default else f", for {shown['user']}"
    say(f"Queue {shown['path']}{whose}", "bold")
    print_table(
        ["RULE", "IN USE", "WHAT HOLDS"],
        (
            [rule["name"], Styled(rule["use"] or "", "yellow" * rule["full"]), rule["text"]]
            for rule in shown["rules"]
        ),
    )


def _route(name: str) -> str:
    return f"queues/{'root.' * (name in _ROUTES)}{segment(name)}/"


def _connection() -> Connection:
    """An older server would take some of these requests for others."""
    connection = Connection.configured()
    connection.require_current(f"`queues {click.get_current_context().info_name}`")
    return connection


def _change(method: str, path: str, body: Row, dry_run: bool, as_json: bool) -> None:
    changed = _connection().call(method, path, body, query={"dry_run": dry_run})
    if as_json:
        print_json(changed)
        return
    for sentence in changed["said"]:
        say(sentence)
    for warning in changed["warnings"]:
        warn(warning)
    if dry_run:
        notice("Nothing was changed. Without --dry-run, that would hold.")


COMMANDS = (add, edit, show, stop, start, retire, settings)
