from typing import Any

import click

from clustermgr.cli.cards import print_cards
from clustermgr.cli.completion import complete_label, complete_node
from clustermgr.cli.guesses import GuessedGroup
from clustermgr.cli.options import NUMBER, WHOLE_SECONDS, json_option, words_option
from clustermgr.cli.output import Styled, notice, print_json, print_table, say
from clustermgr.cli.wording import booked, dated, relative, seconds_since
from clustermgr.client.connection import Connection, Row, segment
from clustermgr.core.errors import BadInput, NotFound
from clustermgr.core.states import NodeState
from clustermgr.core.units import format_size, plural

PAGE_SIZE = 10_000
_STYLES = {
    NodeState.RUNNING: "green",
    NodeState.UNHEALTHY: "red",
    NodeState.LOST: "red",
    NodeState.DECOMMISSIONING: "yellow",
}


names_argument = click.argument(
    "names", nargs=-1, required=True, metavar="NAME...", shell_complete=complete_node
)
gpu_option = click.option("--gpu", type=NUMBER, help="Only this GPU, as `nodes` numbers it.")


@click.group(cls=GuessedGroup, invoke_without_command=True)
@words_option("--state", choices=NodeState, help="Only these, such as lost,unhealthy.")
@click.option(
    "--label", metavar="LABEL", shell_complete=complete_label, help="Only nodes with this label."
)
@json_option
@click.pass_context
def nodes(ctx: click.Context, state: list[str] | None, label: str | None, as_json: bool) -> None:
    """List the machines and their GPUs: what is booked, and who holds what outside clustermgr.

    \b
    Examples:
      clustermgr nodes
      clustermgr nodes add
      clustermgr nodes drain gpu-03 --reason 'new fan' --deadline 2h
    """
    if ctx.invoked_subcommand:
        return
    query = {"states": ",".join(state) if state else None, "label": label, "page_size": PAGE_SIZE}
    rows = list(Connection.configured().listing("nodes/", **query))
    if as_json:
        print_json(rows)
    elif rows:
        _print_nodes(rows)
        print_cards(rows)
    elif state or label:
        notice("No nodes match.")
    else:
        notice("There are no nodes yet. `clustermgr nodes add` says how to join one.")


def _print_nodes(rows: list[Row]) -> None:
    columns: dict[str, list[object]] = {
        "NAME": [row["name"] for row in rows],
        "STATE": [_state(row) for row in rows],
        ">JOBS": [row["container_count"] for row in rows],
        ">CPUS": [booked(row, "cpus") for row in rows],
        ">MEMORY": [booked(row, "memory_mib", format_size) for row in rows],
        ">GPUS": [_gpus(row) for row in rows],
        "LABEL": [row["label"] for row in rows],
        "NOTES": ["; ".join(_notes(row)) for row in rows],
    }
    for name in (">GPUS", "LABEL", "NOTES"):
        if not any(columns[name]):
            del columns[name]
    print_table([*columns], zip(*columns.values(), strict=True))


def _gpus(node: Row) -> str | None:
    if not (node["gpus"] or node["booked_gpus"]):
        return None
    shared = sum(bool(card["shared_mib"]) for card in node.get("cards", ()))
    return booked(node, "gpus") + (f", {shared} shared" if shared else "")


def _state(node: Row) -> Styled:
    """YARN's word, with the plain one where that says more."""
    state, plain = node["state"], node.get("condition")
    text = f"{state} ({plain})" if plain and plain != state.lower() else state
    return Styled(text, "yellow" if plain == "silent" else _STYLES.get(state))


def _notes(node: Row) -> list[str]:
    notes = [node["health_report"]] if node["health_report"] else []
    if node["state"] in (NodeState.LOST, NodeState.SHUTDOWN):
        notes.append(f"last heard {relative(node['heard_at'])}")
    elif node.get("silent_since"):
        notes.append(f"silent since {dated(node['silent_since'])}")
    if node.get("lacks"):
        versions = f"agent {node['agent_version']}"
        if node["keeper_version"] not in (None, "", node["agent_version"]):
            versions += f" with keeper {node['keeper_version']}"
        lacks = node["lacks"]
        more = f", or do {plural(len(lacks) - 1, 'other thing')} that --json lists"
        notes.append(f"{versions} cannot {lacks[0]}{more if lacks[1:] else ''}")
    if node["drained_at"]:
        drain = f"drained {relative(node['drained_at'])}"
        drain += f" by {node['drained_by']}" if node["drained_by"] else ""
        drain += f": {node['drain_reason']}" if node["drain_reason"] else ""
        if node["drain_deadline"] and node["container_count"]:
            drain += f" (jobs are stopped {relative(node['drain_deadline'])})"
        notes.append(drain)
    if node["set_aside_until"] and seconds_since(node["set_aside_until"]) < 0:
        notes.append(f"set aside: {node['set_aside_reason']}")
    return notes + [_outside(use) for use in node["outside"] or ()]


def _outside(use: Row) -> str:
    held = [f"GPU {index}" for index in use.get("gpus", ())]
    if use.get("memory_mib"):
        held.append(format_size(use["memory_mib"]))
    program = f" ({use['program']})" if use.get("program") else ""
    return f"{use['account']}{program} holds {', '.join(held)} outside clustermgr"


@nodes.command()
@click.option("--expires", type=WHOLE_SECONDS, help="How long the code lasts. The default is 1d.")
@click.option("--terse", is_flag=True, help="Print only the join code.")
def add(expires: int | None, terse: bool) -> None:
    """Print the line that joins machines to the cluster.

    \b
    Examples:
      clustermgr nodes add
      ssh gpu-03 clustermgr agent --join "$(clustermgr nodes add --terse)"
    """
    from clustermgr.cli.login import warn_if_local

    joining = Connection.configured().post("nodes/join-codes/", {"expires_in_seconds": expires})
    if terse:
        say(joining["code"])
        return
    notice("Run this on each new machine; as root, if jobs are to run as their owners:\n")
    say(f"  clustermgr agent --join {joining['code']}")
    notice(f"\nIt joins any number of machines, and expires {relative(joining['expires_at'])}.")
    warn_if_local(joining["code"])


@nodes.command()
@names_argument
@click.option("--reason", default="", metavar="TEXT", help="What listings will say.")
@click.option("--deadline", type=WHOLE_SECONDS, help="Then requeue what still runs, such as 2h.")
@gpu_option
def drain(names: tuple[str, ...], reason: str, deadline: int | None, gpu: int | None) -> None:
    """Give nodes, or one GPU, no new jobs, and let running ones finish.

    \b
    Examples:
      clustermgr nodes drain gpu-03 --reason 'new fan' --deadline 2h
      clustermgr nodes drain gpu-03 --gpu 2 --reason 'ECC errors'
    """
    for node in _post_to_each(names, "drain", gpu, reason=reason, deadline_seconds=deadline):
        if gpu is not None:
            say(f"Drained GPU {gpu} of {node['name']}.")
        elif running := node["container_count"]:
            say(f"Draining {node['name']}: {plural(running, 'job')} still running.")
        else:
            say(f"Drained {node['name']}: nothing runs there.")
        _pass_on_notice(node)


@nodes.command()
@names_argument
@gpu_option
def resume(names: tuple[str, ...], gpu: int | None) -> None:
    """Give drained nodes and all their GPUs, or only one GPU, jobs again.

    \b
    Examples:
      clustermgr nodes resume gpu-03
    """
    for node in _post_to_each(names, "resume", gpu):
        if gpu is None:
            say(f"Resumed {node['name']}, which is {_state(node).text}.")
        else:
            say(f"Resumed GPU {gpu} of {node['name']}.")
        _pass_on_notice(node)


def _pass_on_notice(node: Row) -> None:
    if node.get("notice"):
        notice(node["notice"], "yellow")


@nodes.command()
@click.argument(
    "words", nargs=-1, required=True, metavar="NAME... LABEL", shell_complete=complete_node
)
@click.option("--none", is_flag=True, help="Take their label away; then give no LABEL.")
@click.option(
    "--exclusive/--shared",
    default=None,
    help="Whether the label keeps other jobs off its nodes, as a new one does, or lends idle room.",
)
def label(words: tuple[str, ...], none: bool, exclusive: bool | None) -> None:
    """Give nodes a label, which is made if need be. Jobs ask for it with --label.

    \b
    Examples:
      clustermgr nodes label gpu-01 gpu-02 a100
      clustermgr nodes label --none gpu-02
    """
    names, wanted = (words, None) if none else (words[:-1], words[-1])
    if not names:
        raise BadInput("Name a node and then its label, or use --none to take its label away.")
    connection = Connection.configured()
    found = _existing(connection, names)
    is_exclusive = wanted is not None and _settle_label(connection, wanted, exclusive)
    for name in found:
        connection.post(f"nodes/{name}/label/", {"label": wanted})
        say(f"{name} has {f'the label {wanted}' if wanted else 'no label'}.")
    if is_exclusive:
        notice(f"Only jobs with --label {wanted} run there. --shared lets others use idle room.")


def _settle_label(connection: Connection, name: str, exclusive: bool | None) -> bool:
    """Make or change the label, and return whether it is exclusive."""
    path = f"labels/{segment(name)}/"
    try:
        row = connection.get(path)
    except NotFound:
        row = connection.post("labels/", {"name": name, "exclusive": exclusive is not False})
    if exclusive not in (None, row["exclusive"]):
        row = connection.call("PATCH", path, {"exclusive": exclusive})
    return row["exclusive"]


@nodes.command()
@names_argument
def remove(names: tuple[str, ...]) -> None:
    """Take nodes out for good. Drain them first, unless their agents are gone.

    Their tokens stop working, and only a join code made afterwards brings one back.

    \b
    Examples:
      clustermgr nodes remove gpu-03
    """
    connection = Connection.configured()
    for name in _existing(connection, names):
        connection.delete(f"nodes/{name}/")
        say(f"Removed {name}.")


def _existing(connection: Connection, names: tuple[str, ...]) -> list[str]:
    """Look all of them up first, so that a mistyped name leaves nothing half done."""
    return [connection.get(f"nodes/{segment(name)}/")["name"] for name in dict.fromkeys(names)]


def _post_to_each(names: tuple[str, ...], action: str, gpu: int | None, **body: Any) -> list[Row]:
    connection = Connection.configured()
    if gpu is not None:
        if len(set(names)) > 1:
            raise BadInput("--gpu goes with one node.")
        connection.require_current("--gpu")  # an older server would resume the whole node
        body["gpu"] = gpu
    return [
        connection.post(f"nodes/{name}/{action}/", body) for name in _existing(connection, names)
    ]
