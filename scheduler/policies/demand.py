"""The claims of a pass's waiting groups, on a balance sheet for each partition."""

from collections import defaultdict
from collections.abc import Iterable

from scheduler.policies.balance_sheet import BalanceSheet, PastUse, QueueTree
from scheduler.policies.balances import Claim
from scheduler.policies.node_index import PARTITION, UNAVAILABILITY, NodeIndex
from scheduler.policies.shapes import Shape
from scheduler.policies.snapshot import GroupView, Snapshot


class Demand(dict[str, BalanceSheet]):
    """That of either the preemptible groups or the others, which share no balance."""

    def __init__(
        self,
        snapshot: Snapshot,
        tree: QueueTree,
        index: NodeIndex,
        waiting: Iterable[tuple[GroupView, Shape]],
        *,
        preemptible: bool,
    ) -> None:
        self.tree, self._index, self._snapshot = tree, index, snapshot
        self._past: PastUse | None = None
        for group in snapshot.groups:
            if group.needs.preemptible is preemptible:
                for partition in group.used:
                    self[partition].holding(group)
        # By partition: the claims of its own jobs, and of those that would borrow it.
        self.own: dict[str, list[Claim]] = defaultdict(list)
        self.borrowing: dict[str, list[Claim]] = defaultdict(list)
        self.waiting = [
            (group, shape, self._claims(group, shape))
            for group, shape in waiting
            if group.needs.preemptible is preemptible
        ]

    def __missing__(self, partition: str) -> BalanceSheet:
        self._past = self._past or PastUse(self._snapshot, self.tree.totals)
        nodes = self._index.where(PARTITION, partition) & self._index.where(UNAVAILABILITY, "")
        sheet = self[partition] = BalanceSheet(self.tree, partition, nodes, self._past)
        return sheet

    def _claims(self, group: GroupView, shape: Shape) -> list[Claim]:
        """One for each partition with enough nodes that could hold it."""
        claims = []
        for partition, usable in shape.usable.items():
            nodes = shape.with_disk(self._index, usable)
            if group.waits_for_another_node:
                nodes &= ~shape.to_avoid(self._index)
            if nodes and (shape.needs.nodes == 1 or nodes.bit_count() >= shape.needs.nodes):
                claim = Claim(self[partition].holding(group), shape, partition, nodes)
                if self.tree.counts_demand:
                    claim.holding.ask(claim.amounts, group.waiting)
                claims.append(claim)
                (self.own if partition == shape.home else self.borrowing)[partition].append(claim)
        return claims
