"""`clustermgr top`: what is booked and what is used, now."""

import os
import select
import shutil
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

from clustermgr.cli import cards, wording
from clustermgr.cli.completion import complete_node, complete_user
from clustermgr.cli.options import json_option
from clustermgr.cli.output import Styled, paint, print_json, printable, table_lines, write
from clustermgr.client.connection import Connection, Row, segment
from clustermgr.core.errors import Unreachable
from clustermgr.core.units import format_duration, format_size

REFRESH_SECONDS = 5
_NODE_HEADERS = (
    *("NODE", "STATE", ">CPUS USED", ">BOOKED", ">MEMORY USED", ">BOOKED", ">GPUS BOOKED", "USERS"),
)
_CARD_HEADERS = ("NODE", ">GPU", ">LOAD", ">MEMORY", "HEALTH", "HELD BY")
_JOB_HEADERS = ("JOB", "USER", "NAME", "NODE", ">TIME", ">CPUS", ">MEMORY", ">GPUS")
_NO_JOBS = "No jobs are running."
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"


def _reading(name: str) -> Callable[[Row], float]:
    return lambda job: -job["latest"][name] if job["latest"] else 1


def _gpu_load(job: Row) -> float | None:
    gpus = job["latest"]["gpus"] if job["latest"] else ()
    loads = [gpu["percent"] for gpu in gpus if gpu["percent"] is not None]
    return sum(loads) / len(loads) if loads else None


def _gpus_held(job: Row) -> int | str:
    return "a share" if job["booked"]["gpu_share_mib"] else job["booked"]["gpus"]


# Each is chosen by its first letter. The largest figure comes first, and no reading last.
_ORDERS: dict[str, Callable[[Row], Any]] = {
    "cpu": _reading("cpus"),
    "memory": _reading("memory_mib"),
    "gpu": lambda job: (
        not _gpus_held(job),
        1 if (load := _gpu_load(job)) is None else -load,
    ),
    "time": lambda job: job["started_at"],
    "user": lambda job: job["owner"].lower(),
    "node": lambda job: job["node"],
}


@click.command()
@click.option("--sort", type=click.Choice(list(_ORDERS)), default="cpu", help="The order of jobs.")
@click.option("--node", metavar="NAME", shell_complete=complete_node, help="Only this node.")
@click.option("--user", metavar="NAME", shell_complete=complete_user, help="Only this user's jobs.")
@click.option("--once", is_flag=True, help="Print it once, whole, as in a pipe.")
@json_option
def top(sort: str, node: str | None, user: str | None, once: bool, as_json: bool) -> None:
    """Watch nodes, GPUs and running jobs: what each uses, beside what is booked.

    Press c, m, g, t, u or n to sort, and q to leave. A job has figures once it has run a while.

    \b
    Examples:
      clustermgr top
      clustermgr top --sort gpu --user alice --once
    """
    connection = Connection.configured()
    connection.require_current("`top`")
    owner = connection.get("users/me/")["username"] if user == "me" else user

    def read() -> Row:
        jobs = connection.get("figures/", node=node)["results"]
        nodes = (
            [connection.get(f"nodes/{segment(node)}/")]
            if node
            else list(connection.listing("nodes/", page_size=10_000))
        )
        return {
            "nodes": _with_use(nodes, jobs),
            "jobs": [job for job in jobs if owner in (None, job["owner"])],
        }

    state = read()
    if as_json:
        print_json(state | {"jobs": sorted(state["jobs"], key=_ORDERS[sort])})
    elif once or not (sys.stdout.isatty() and sys.stdin.isatty()):
        write("\n\n".join("\n".join(table) for table in _tables(state, sort)))
    else:
        _watch(read, state, sort)


def _with_use(nodes: list[Row], jobs: list[Row]) -> list[Row]:
    on = defaultdict(list)
    for job in jobs:
        on[job["node"]].append(job)
    for node in nodes:
        own = on[node["name"]]
        points = [job["latest"] for job in own if job["latest"]]
        for name in ("cpus", "memory_mib"):
            node[f"used_{name}"] = sum(each[name] for each in points) if points or not own else None
        node["users"] = sorted({job["owner"] for job in own})
    return nodes


def _cpus(amount: float) -> str:
    return f"{round(amount, 1):g}"


def _known(figure: float | None, format: Callable[[Any], str]) -> str:
    return "-" if figure is None else format(figure)


def _percent(load: float) -> str:
    return f"{load:.0f}%"


def _tables(state: Row, sort: str) -> list[list[str]]:
    nodes, jobs = state["nodes"], sorted(state["jobs"], key=_ORDERS[sort])
    gpus = [_card_cells(node, card) for node in nodes for card in node["cards"]]
    tables = [
        table_lines(_NODE_HEADERS, map(_node_cells, nodes), cut="USERS"),
        table_lines(_CARD_HEADERS, gpus, cut="HELD BY") if gpus else [],
        table_lines(_JOB_HEADERS, map(_job_cells, jobs), cut="NAME") if jobs else [_NO_JOBS],
    ]
    return [table for table in tables if table]


def _node_cells(node: Row) -> list[object]:
    return [
        node["name"],
        node["condition"] or node["state"].lower(),
        _known(node["used_cpus"], _cpus),
        wording.booked(node, "cpus"),
        _known(node["used_memory_mib"], format_size),
        wording.booked(node, "memory_mib", format_size),
        wording.booked(node, "gpus") if node["gpus"] else None,
        ", ".join(node["users"]) or None,
    ]


def _card_cells(node: Row, card: Row) -> list[object]:
    used, whole = (_known(card[name], format_size) for name in ("memory_used_mib", "memory_mib"))
    return [
        node["name"],
        card["index"],
        _known(card["percent"], _percent),
        f"{used} of {whole}",
        cards.health(card),
        cards.notes(card) or None,
    ]


def _job_cells(job: Row) -> list[object]:
    used, booked = job["latest"] or {}, job["booked"]
    held = _gpus_held(job)
    gpus = f"{_known(_gpu_load(job), _percent)} of {held}" if held else None
    return [
        job["job"] + (f" rank {job['rank']}" if job["rank"] else ""),
        *(job[name] for name in ("owner", "name", "node")),
        format_duration(max(round(wording.seconds_since(job["started_at"])), 0)),
        f"{_known(used.get('cpus'), _cpus)} of {booked['cpus']}",
        f"{_known(used.get('memory_mib'), format_size)} of {format_size(booked['memory_mib'])}",
        Styled(f"idle, {gpus}", "yellow") if job["warning"] else gpus,
    ]


def _watch(read: Callable[[], Row], state: Row, sort: str) -> None:
    trouble, due = "", time.monotonic() + REFRESH_SECONDS
    with _whole_screen():
        while True:
            _draw(
                _tables(state, sort), trouble or f"By {sort}. Sort: {' '.join(_ORDERS)}; q leaves."
            )
            if select.select([sys.stdin], [], [], max(due - time.monotonic(), 0))[0]:
                key = os.read(sys.stdin.fileno(), 1).decode(errors="replace").lower()
                if key in ("q", ""):
                    return
                sort = next((name for name in _ORDERS if name[0] == key), sort)
                continue
            try:
                state, trouble = read(), ""
            except Unreachable as error:
                trouble = f"{error} These figures are old."
            due = time.monotonic() + REFRESH_SECONDS


def _draw(tables: list[list[str]], title: str) -> None:
    """Nodes and GPUs get at most a quarter of the screen each, and jobs the rest."""
    height = shutil.get_terminal_size().lines
    lines = [paint(printable(title), "dim")]
    for table in tables:
        room = max(height - len(lines) - 1 if table is tables[-1] else height // 4, 3)
        more = [paint(f"and {len(table) - room + 1:,} more", "dim")] if len(table) > room else []
        lines += ["", *table[: room - len(more)], *more]
    write("\x1b[H" + "\x1b[K\n".join(lines[:height]) + "\x1b[J", nl=False)


@contextmanager
def _whole_screen() -> Iterator[None]:
    import termios  # late: Windows has neither, and --once needs neither
    import tty

    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    write(_ENTER, nl=False)
    try:
        yield
    finally:
        write(_LEAVE, nl=False)
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)
