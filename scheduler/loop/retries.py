"""How long a retry waits for another node, when only those on which it failed have room.

A node on which jobs fail at once always has room, so a mere preference would not keep them off.
"""

from collections import defaultdict

from msgspec.structs import replace

from clustermgr.core.needs import Needs
from scheduler.loop.reading import ClusterReader
from scheduler.loop.rows import GroupRow

# Counted from when the last of its siblings on other nodes ended, as each of those frees a slot.
PATIENCE_SECONDS = 60
# A node on which a sibling has run for so long is not what its jobs fail of.
PROOF_SECONDS = 600


class Patience:
    def __init__(self) -> None:
        self._until: dict[int, float] = {}  # by group

    def still_waiting(self, cluster: ClusterReader, now: float) -> set[int]:
        """The groups that are to keep off their failed nodes in this pass."""
        before, self._until = self._until, {}
        retries = [row for row in cluster.active.values() if row.needs.failed_on and row.waiting]
        if not retries:
            return set()
        clusters = {row.cluster for row in retries}
        groups: dict[tuple[int, Needs], set[int]] = defaultdict(set)
        nodes: dict[tuple[int, Needs], set[int]] = defaultdict(set)
        for row in cluster.active.values():
            if row.cluster in clusters and row.running:
                groups[_family(row)].add(row.id)
                nodes[_family(row)].update(cluster.siblings.get(row.id, ()))
        for row in retries:
            family, failed_on = _family(row), row.needs.failed_on
            if all(_is_proven(cluster, node, groups[family], now) for node in failed_on):
                continue
            renewed = row.id not in before or not nodes[family].issubset(failed_on)
            self._until[row.id] = now + PATIENCE_SECONDS if renewed else before[row.id]
        return {group for group, until in self._until.items() if until > now}


def _family(row: GroupRow) -> tuple[int, Needs]:
    return row.cluster, replace(row.needs, failed_on=())


def _is_proven(cluster: ClusterReader, node: int, siblings: set[int], now: float) -> bool:
    containers = cluster.nodes[node].containers if node in cluster.nodes else ()
    return any(
        each.group in siblings and each.started_at + PROOF_SECONDS <= now for each in containers
    )
