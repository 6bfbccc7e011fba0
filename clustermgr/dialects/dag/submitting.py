"""Submitting a DAG, and later each of its nodes."""

import os
import re
import socket
from collections.abc import Sequence
from typing import Any

from msgspec import Struct, structs

from clustermgr.client import dag_runners
from clustermgr.client.connection import Connection, Row
from clustermgr.client.files import Uploads
from clustermgr.client.follower.tickets import Ticket
from clustermgr.client.submit_file.context import Context, Place, at
from clustermgr.client.submit_file.expansion import Expansion, expand
from clustermgr.client.submit_file.file import SubmitFile
from clustermgr.client.submit_file.macros import Table
from clustermgr.client.submit_file.reader import Reader
from clustermgr.client.text_files import read_text
from clustermgr.client.variables import SECRETS
from clustermgr.client.versions import ServerTooOld
from clustermgr.core.dags import NewDag, Step
from clustermgr.core.errors import BadInput
from clustermgr.dialects.dag import reader
from clustermgr.dialects.dag.flow import Flow
from clustermgr.dialects.dag.graph import Graph

_QUEUE_STATEMENT = re.compile(r"^\s*queue\b(?!\s*=)", re.IGNORECASE | re.MULTILINE)


class Plan(Struct, kw_only=True):
    """All that a runner needs, which is kept on the submitter's machine."""

    graph: Graph
    path: str  # of the DAG file, as given
    folder: str
    macro_lines: Sequence[str] = ()  # from the command line, for every node
    appended: Sequence[str] = ()  # likewise
    queue: str | None = None
    priority: int = 0  # added to its nodes', if it is itself a node
    depth: int = 0
    environment: bytes = b""  # as in /proc/PID/environ, since it need not be text

    @property
    def log(self) -> str:
        return os.path.join(self.folder, f"{self.path}.dagman.out")


def submit_dag(connection: Connection, plan: Plan, **fields: Any) -> Row:
    """Store it and start its runner. `fields` are NewDag's."""
    graph = plan.graph
    new = NewDag(
        **{"name": os.path.basename(plan.path)[:255], **fields},
        folder=plan.folder,
        host=socket.gethostname(),
        nodes=[node.name for node in graph.nodes],
        links=graph.links,
        done=[number for number, node in enumerate(graph.nodes) if node.done],
        final=graph.final,
        queue=plan.queue,
    )
    try:
        open(plan.log, "a").close()
    except OSError as error:
        raise BadInput(f"Cannot write the DAG's log, {plan.log}: {error.strerror}.") from None
    try:
        row = connection.post_once("dags/", new)
    except ServerTooOld as error:
        raise ServerTooOld(error.server_version, "A DAG file") from None
    hand_over(connection, row, plan)
    return row


def hand_over(connection: Connection, row: Row, plan: Plan) -> None:
    variables = (f"{name}={value}" for name, value in os.environ.items() if name not in SECRETS)
    plan.environment = os.fsencode("\0".join(variables))
    dag_runners.keep(Ticket.of(row), plan)
    dag_runners.start(connection, Ticket.of(row))


def inner_plan(plan: Plan, number: int) -> tuple[Plan, list[str]]:
    """For a SUBDAG, with its warnings."""
    node = plan.graph.nodes[number]
    if plan.depth >= reader.MAX_DEPTH:
        raise BadInput(
            f"DAGs are more than {reader.MAX_DEPTH} levels deep. Is {node.file} its own?"
        )
    graph, warnings = reader.read(node.file, node.folder)
    own = {"priority": plan.priority + node.priority, "depth": plan.depth + 1}
    return structs.replace(plan, graph=graph, path=node.file, folder=node.folder, **own), warnings


def expand_node(plan: Plan, flow: Flow, number: int, dag_id: int) -> Expansion:
    """Read its submit file, as it is now."""
    node, progress = plan.graph.nodes[number], flow.progress[number]
    if node.is_inline:
        text = plan.graph.descriptions[node.file]
        file = SubmitFile(node.file, text if _QUEUE_STATEMENT.search(text) else f"{text}\nqueue")
    else:
        file = SubmitFile(node.file, read_text(os.path.join(node.folder, node.file)))
    context = Context(node.folder, os.environ, Uploads(), file.name)
    context.cluster_ids[1] = progress.job_cluster or 0
    table, place = Table(context), Place(plan.path)
    built_in = {
        "JOB": node.name,
        "NODE_NAME": node.name,
        "RETRY": progress.retries_used,
        "DAGManJobId": dag_id,
        "DAG_STATUS": int(flow.status),
        "FAILED_COUNT": len(flow.at[Step.FAILED]),
    }
    texts = (file.text, *node.macros.values(), *node.overrides.values())
    if "dag_parent_names" in "".join(texts).lower():  # it costs a walk over every link
        parents = plan.graph.parents_of(number)
        built_in["DAG_PARENT_NAMES"] = ",".join(plan.graph.nodes[each].name for each in parents)
    table.used.update(name.lower() for name in built_in)
    Reader(table).add_lines(plan.macro_lines)
    for name, value in {**built_in, **node.macros}.items():
        with at(place, name):
            table.assign(name, str(value), place)
    overrides = dict(node.overrides)
    if priority := plan.priority + node.priority:
        overrides["priority"] = str(priority)
    appended = [*(f"{name} = {value}" for name, value in overrides.items()), *plan.appended]
    expansion = expand(table, file.queues(table, appended=appended), one_cluster=True)
    if not expansion.submissions:
        raise BadInput(f"{file.name} queues no jobs.")
    submission = expansion.submissions[0]
    submission.name, submission.tags = submission.name or node.name, [tag_of(dag_id)]
    submission.notify = submission.notify or []  # the account's default is for the DAG as a whole
    return expansion


def tag_of(dag_id: int) -> str:
    return f"dag-{dag_id}"
