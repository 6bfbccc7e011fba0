"""DAG files on the command line: submitting one, and showing its nodes."""

import re
from collections.abc import Sequence

from clustermgr.cli.output import announce, notice, print_json, print_table, say, warn
from clustermgr.cli.waiting import watch
from clustermgr.client.client import Client
from clustermgr.client.connection import Row
from clustermgr.client.files import current_folder
from clustermgr.client.interruptions import uninterrupted
from clustermgr.core.dags import Step
from clustermgr.core.units import plural
from clustermgr.dialects.dag import reader
from clustermgr.dialects.dag.graph import in_order
from clustermgr.dialects.dag.submitting import Plan, submit_dag

NODES_SHOWN = 50
_QUEUE = re.compile(r"\s*clustermgr_queue\s*=\s*\"?(.*?)\"?\s*", re.IGNORECASE)
# What its owner most needs to see comes first.
_ORDER = {Step.FAILED: 0, Step.WAITING: 2, Step.READY: 2, Step.DONE: 3}


def read(path: str, macro_lines: Sequence[str], appended: Sequence[str]) -> Plan:
    folder = current_folder()
    graph, warnings = reader.read(path, folder)
    for text in warnings:
        warn(text)
    queues = [named[1] for line in (*macro_lines, *appended) if (named := _QUEUE.fullmatch(line))]
    plan = Plan(graph=graph, path=path, folder=folder, macro_lines=macro_lines, appended=appended)
    plan.queue = queues[-1] if queues else None
    return plan


def print_plan(plan: Plan, *, as_json: bool) -> None:
    graph, names = plan.graph, [node.name for node in plan.graph.nodes]
    order = sorted(in_order(graph), key=lambda number: number == graph.final)
    nodes = [graph.nodes[number] for number in order]
    links = [[[names[number] for number in side] for side in link] for link in graph.links]
    if as_json:
        fields = ("name", "file", "folder", "noop", "done", "retries", "priority", "category")
        rows = [{name: getattr(node, name) for name in fields} for node in nodes]
        print_json({"nodes": rows, "links": [{"parents": a, "children": b} for a, b in links]})
        return
    for node in nodes:
        say(f"{node.name}  {node.file}{'  NOOP' * node.noop}{'  DONE' * node.done}")
    for parents, children in links:
        say(f"{' '.join(parents)} -> {' '.join(children)}")


def send(plan: Plan, *, terse: bool, wait: bool, **fields: object) -> None:
    """`fields` are NewDag's."""
    client, given = Client(), {name: own for name, own in fields.items() if own is not None}
    with uninterrupted(notice):
        row = submit_dag(client.connection, plan, **given)
        for text in row["notices"]:
            notice(text)
        said = f"Submitted DAG {row['id']} with {plural(len(plan.graph.nodes), 'node')}."
        announce(f"{row['id']}.0 - {row['id']}.0" if terse else said, said)
    if not terse:
        notice(f"Its runner works on this machine, and writes to {plan.path}.dagman.out.", "dim")
    if wait:
        watch(row["id"])


def print_nodes(dag: Row) -> None:
    nodes = sorted(dag["nodes"], key=lambda node: _ORDER.get(node["state"], 1))
    say(f"\n{dag['summary']}")
    print_table(
        ("NODE", "STATE", "JOB CLUSTER", "RETRIES", "REASON"),
        (
            (
                node["name"],
                node["state"],
                node["job_cluster"] or "",
                node["retries_used"] or "",
                node["reason"],
            )
            for node in nodes[:NODES_SHOWN]
        ),
    )
    if more := len(nodes[NODES_SHOWN:]):
        say(f"{plural(more, 'more node')}: see --json", "dim")
