"""The cluster as the policies see it, kept between passes and reread only where it changed."""

import logging
import time
from collections import Counter, defaultdict

import msgspec
from msgspec.structs import replace

from clustermgr.core.messages import NodeFacts, NodeStatus
from clustermgr.core.resources import Resources
from jobs import sql as jobs_sql
from nodes.conditions import SILENT
from nodes.models import NodeLabel
from scheduler import queues, sql
from scheduler.loop.rows import (
    UNKNOWN_NEEDS,
    ContainerRow,
    GroupRow,
    NodeRow,
    State,
    Unreadable,
    decode,
)
from scheduler.policies.backlog import Backlog
from scheduler.policies.cards import exact
from scheduler.policies.config import DEFAULT_PARTITION
from scheduler.policies.snapshot import ContainerView, GroupView, NodeView, Vector
from scheduler.policies.vectors import NOTHING, plus

_STATUS = msgspec.json.Decoder(NodeStatus)
# Retention could delete a job cluster before its end was read, which leaves no row to say so.
AUDIT_SECONDS = 30
log = logging.getLogger(__name__)


class ClusterReader:
    def __init__(self) -> None:
        self.configuration = queues.configuration()
        self.groups: dict[int, GroupRow] = {}  # all that have work
        # Each of them is in one of these two. A pass looks at all the active ones.
        self.active: dict[int, GroupRow] = {}
        self.backlog = Backlog()
        self.changed_groups: list[int] = []
        self.nodes: dict[int, NodeView] = {}
        self.changed_nodes: set[int] = set()
        self.decided: list[int] = []  # job clusters whose dependencies are met, or never can be
        self.unreadable: Unreadable = {}
        # By group, then by node: how many of its containers are there.
        self.siblings: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self.standbys: dict[int, Counter[int]] = {}  # by node, then by group
        self._used: defaultdict[int, dict[str, Vector]] = defaultdict(dict)
        self._facts: dict[int, tuple[bytes, NodeFacts]] = {}
        self._labels: set[tuple[int, str]] = set()
        self._paths: set[str] = set()
        self._accounts: dict[str, str | None] = {}  # of the groups' owners
        self._passed_over: set[int] = set()  # job clusters
        self._nodes_since = self._groups_since = 0  # transaction ids; 0 reads all
        self._audited_at = time.monotonic()
        self._revision: int | None = None

    def refresh(self) -> None:
        self._audit()
        state = self._read()
        if self._follow_renames(state):
            state = self._read()
        for group_id in list(self.groups) if not self._groups_since else ():
            self._forget(group_id)
        for row in state.groups:
            self._forget(row.id)
            if row.waiting or row.standby or row.running:
                self._file(row)
        # A job cluster's counts move with any of its groups, and only that one is read again.
        latest = {row.cluster: row for row in state.groups}
        for row in self.active.values():
            if read := latest.get(row.cluster):
                row.cluster_running, row.cluster_ended = read.cluster_running, read.cluster_ended
        self.changed_groups = [row.id for row in state.groups]
        self.changed_nodes = {row.id for row in state.nodes if self._replace_node(row)}
        self.decided = state.decided
        self._nodes_since = self._groups_since = state.horizon

    def pass_over(self, cluster_ids: set[int]) -> None:
        """Show these as having nothing that waits, or they would win room that they cannot take."""
        if changed := cluster_ids ^ self._passed_over:
            self._passed_over = cluster_ids
            for row in [row for row in self.groups.values() if row.cluster in changed]:
                self._forget(row.id)
                self._file(row)

    def group_view(
        self, row: GroupRow, *, wants_standbys: bool = False, waits_for_another_node: bool = False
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
            waiting=0 if row.cluster in self._passed_over else row.waiting,
            running=row.running,
            used=dict(self._used.get(row.id, ())),
            max_running=row.max_running,
            wants_standbys=wants_standbys,
            waits_for_another_node=waits_for_another_node,
        )

    def _file(self, row: GroupRow) -> None:
        self.groups[row.id], self._accounts[row.user] = row, row.account
        is_untouched = row.waiting == row.cluster_size and not row.needs.failed_on
        if is_untouched and row.cluster not in self._passed_over:
            # The nodes that it has just left may not have been read yet.
            self.backlog.add(replace(self.group_view(row), used={}))
        else:
            self.active[row.id] = row

    def _forget(self, group_id: int) -> None:
        self.groups.pop(group_id, None)
        self.active.pop(group_id, None)
        self.backlog.discard(group_id)

    def _follow_renames(self, state: State) -> bool:
        """Return whether to read again, since rows that were not written now say something else."""
        before = self._groups_since, self._nodes_since
        if state.accounts != self._accounts:
            self._groups_since, self._accounts = 0, {}
        # A retired queue is in the configuration only while it holds work.
        if state.revision != self._revision or any(
            row.queue not in self._paths and (row.waiting or row.running) for row in state.groups
        ):
            self.configuration, self._revision = queues.configuration(), state.revision
            paths, self._paths = self._paths, {q.path for q in self.configuration.root.walk()}
            labels, self._labels = self._labels, set(NodeLabel.objects.values_list("pk", "name"))
            if paths - self._paths:
                self._groups_since = 0
            if labels - self._labels:
                self._nodes_since = 0
        return before != (self._groups_since, self._nodes_since)

    def _audit(self) -> None:
        if self.groups and time.monotonic() > self._audited_at + AUDIT_SECONDS:
            self._audited_at = time.monotonic()
            self._accounts = {row.user: row.account for row in self.groups.values()}
            ids = jobs_sql.as_array(self.groups)
            if jobs_sql.run(sql.COUNT_GROUPS, ids=ids)[0][0] < len(self.groups):
                self._groups_since = 0

    def _read(self) -> State:
        text = jobs_sql.run(
            sql.CLUSTER_STATE,
            groups_since=self._groups_since,
            nodes_since=self._nodes_since,
            users=jobs_sql.as_json(list(self._accounts)),
        )[0][0]
        state, faulty = decode(text)
        if self.unreadable:
            read = {row.id for row in state.groups}
            kept = (self.unreadable.keys() & self.groups.keys()) - read
            faulty |= {pk: self.unreadable[pk] for pk in kept}
        self.unreadable = faulty
        return state

    def _replace_node(self, row: NodeRow) -> bool:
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

    def _node_view(self, row: NodeRow) -> NodeView | None:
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

    def _container_view(self, row: ContainerRow) -> ContainerView:
        needs = self.groups[row.group].needs if row.group in self.groups else UNKNOWN_NEEDS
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
