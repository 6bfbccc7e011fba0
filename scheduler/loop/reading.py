"""The cluster as the policies see it, kept between passes and reread only where it changed."""

import logging
from collections import Counter, defaultdict

import msgspec
from msgspec import Raw, Struct

from clustermgr.core.messages import NodeFacts, NodeStatus
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from jobs import sql as jobs_sql
from nodes.conditions import SILENT
from nodes.models import NodeLabel
from scheduler import queues, sql
from scheduler.policies.cards import exact
from scheduler.policies.config import DEFAULT_PARTITION
from scheduler.policies.snapshot import ContainerView, GroupView, NodeView, Vector
from scheduler.policies.vectors import NOTHING, plus


class GroupRow(Struct, array_like=True):
    id: int
    cluster: int
    queue: str
    user: str
    account: str | None
    priority: int
    needs: Needs
    memory_mib: int
    waiting: int
    standby: int
    running: int
    max_running: int | None
    cluster_running: int
    cluster_ended: int
    reason: str
    expected_start: float | None

    @property
    def request(self) -> Resources:
        return Resources(self.needs.cpus, self.memory_mib, self.needs.gpus)


class _ContainerRow(Struct, array_like=True, gc=False):
    attempt: int
    group: int
    standby: bool
    cpus: int
    memory_mib: int
    gpus: int
    gpu_indexes: tuple[int, ...]
    gpu_share_mib: int | None
    gpu_fraction: float | None
    started_at: float
    stopping: bool


class _NodeRow(Struct, array_like=True):
    id: int
    name: str
    state: NodeState
    retired: bool
    label: str | None
    cpus: int
    memory_mib: int
    gpus: int
    booked_cpus: int
    booked_memory_mib: int
    booked_gpus: int
    facts: Raw
    status: Raw
    withheld_gpus: dict[str, str]
    is_silent: bool
    containers: list[_ContainerRow]


class _State(Struct):
    """One result of `sql.CLUSTER_STATE`."""

    horizon: int
    revision: int | None
    groups: list[GroupRow]
    nodes: list[_NodeRow]
    decided: list[int]


_STATE = msgspec.json.Decoder(_State)
_STATUS = msgspec.json.Decoder(NodeStatus)
_CLUSTER, _NEEDS = map(GroupRow.__struct_fields__.index, ("cluster", "needs"))
_UNKNOWN_NEEDS = Needs(requeue=False)  # its running jobs are left alone
log = logging.getLogger(__name__)


class ClusterReader:
    def __init__(self) -> None:
        self.configuration = queues.configuration()
        self.groups: dict[int, GroupRow] = {}
        self.nodes: dict[int, NodeView] = {}
        self.changed_nodes: set[int] = set()
        self.decided: list[int] = []  # job clusters whose dependencies are met, or never can be
        self.unreadable: dict[int, Exception] = {}  # by job cluster
        # By group, then by node: how many of its containers are there.
        self.siblings: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self.standbys: dict[int, Counter[int]] = {}  # by node, then by group
        self._used: defaultdict[int, dict[str, Vector]] = defaultdict(dict)
        self._facts: dict[int, tuple[bytes, NodeFacts]] = {}
        self._labels: set[tuple[int, str]] = set()
        self._paths: set[str] = set()
        self._horizon = 0
        self._revision: int | None = None

    def refresh(self) -> None:
        state = self._read()
        # A retired queue is in the configuration only while it holds work.
        if state.revision != self._revision or any(
            row.queue not in self._paths for row in state.groups
        ):
            self.configuration, self._revision = queues.configuration(), state.revision
            self._paths = {queue.path for queue in self.configuration.root.walk()}
            labels, self._labels = self._labels, set(NodeLabel.objects.values_list("pk", "name"))
            if labels - self._labels:  # one was renamed, which leaves its nodes' rows untouched
                self._horizon = 0
                state = self._read()
        self.groups = {row.id: row for row in state.groups}
        self.changed_nodes = {row.id for row in state.nodes if self._replace_node(row)}
        self.decided, self._horizon = state.decided, state.horizon

    def group_view(
        self, row: GroupRow, *, wants_standbys: bool, waits_for_another_node: bool
    ) -> GroupView:
        return GroupView(
            id=row.id,
            cluster=row.cluster,
            queue=row.queue,
            user=row.user,
            account=row.account,
            needs=row.needs,
            request=row.request,
            priority=row.priority,
            waiting=row.waiting,
            running=row.running,
            used=dict(self._used.get(row.id, ())),
            max_running=row.max_running,
            wants_standbys=wants_standbys,
            waits_for_another_node=waits_for_another_node,
        )

    def _read(self) -> _State:
        text = jobs_sql.run(sql.CLUSTER_STATE, horizon=self._horizon)[0][0]
        self.unreadable = {}
        try:
            return _STATE.decode(text)
        except msgspec.ValidationError:
            state = msgspec.json.decode(text)
        for row in state["groups"]:
            try:
                msgspec.convert(row, GroupRow)
            except msgspec.ValidationError as error:
                self.unreadable[row[_CLUSTER]], row[_NEEDS] = error, _UNKNOWN_NEEDS
        return _STATE.decode(msgspec.json.encode(state))

    def _replace_node(self, row: _NodeRow) -> bool:
        """Return whether anything that a policy sees of it has changed."""
        old, new = self.nodes.get(row.id), self._node_view(row)
        self.standbys[row.id] = Counter(each.group for each in row.containers if each.standby)
        if new == old:
            return False
        if old:
            self._count(self.nodes.pop(row.id), -1)
        if new:
            self.nodes[row.id] = new
            self._count(new, 1)
        return True

    def _node_view(self, row: _NodeRow) -> NodeView | None:
        raw = bytes(row.facts)
        if row.retired or raw == b"null":
            return None
        try:
            status = _STATUS.decode(row.status)
            if self._facts.get(row.id, (b"",))[0] != raw:
                self._facts[row.id] = (raw, msgspec.json.decode(raw, type=NodeFacts))
        except msgspec.ValidationError as error:
            log.error("Leaving out node %s, which cannot be read: %s", row.name, error)
            return None
        return NodeView(
            id=row.id,
            name=row.name,
            state=row.state,
            paused=SILENT if row.is_silent else "",
            partition=row.label or DEFAULT_PARTITION,
            capacity=Resources(row.cpus, row.memory_mib, row.gpus),
            booked=Resources(row.booked_cpus, row.booked_memory_mib, row.booked_gpus),
            facts=self._facts[row.id][1],
            containers=[self._container_view(each) for each in row.containers if not each.standby],
            outside=status.outside,
            closed_gpus=_closed_gpus(self._facts[row.id][1], status, row.withheld_gpus),
            disk_free_mib=status.disk_free_mib,
        )

    def _container_view(self, row: _ContainerRow) -> ContainerView:
        needs = self.groups[row.group].needs if row.group in self.groups else _UNKNOWN_NEEDS
        limit = needs.time_limit_seconds
        return ContainerView(
            attempt=row.attempt,
            group=row.group,
            booked=Resources(row.cpus, row.memory_mib, row.gpus),
            started_at=row.started_at,
            gpus=row.gpu_indexes,
            share_mib=row.gpu_share_mib or 0,
            fraction=exact(row.gpu_fraction or 0),
            ends_by=row.started_at + limit if limit else None,
            stopping=row.stopping,
            preemptable=needs.requeue,
            yields=needs.preemptible,
        )

    def _count(self, node: NodeView, sign: int) -> None:
        for container in node.containers:
            group = container.group
            used, siblings = self._used[group], self.siblings[group]
            booked = container.booked
            amounts = booked.cpus, booked.memory_mib, booked.gpus + container.fraction
            used[node.partition] = plus(used.get(node.partition, NOTHING), amounts, sign)
            siblings[node.id] += sign
            if not siblings[node.id]:
                del siblings[node.id]
            if not any(used[node.partition]):
                del used[node.partition]
            if not siblings:
                del self._used[group], self.siblings[group]


def _closed_gpus(facts: NodeFacts, status: NodeStatus, withheld: dict[str, str]) -> dict[int, str]:
    closed = {use.index: f"faulty: {use.problem}" for use in status.gpus if use.problem}
    for gpu in facts.gpus if withheld else ():
        for key in withheld.keys() & gpu.keys:
            closed[gpu.index] = f"drained: {withheld[key]}".removesuffix(": ")
    return closed
