"""How many jobs to send ahead. Where they may go at all is the policy's decision.

For a very short job, the round trip from its sibling's end to its own start costs more than
the job. So a node gets as many standbys as its slots will use up before the next pass.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from jobs.lifecycle.placement import Seat, Start
from scheduler.loop.reading import ClusterReader
from scheduler.loop.rows import GroupRow
from scheduler.policies.planner import Plan

SHORT_JOB_SECONDS = 0.4
# Well within the second after which a keeper expires a standby. With a third less, slots run dry
# before the next ones come, and an eighth of those expire for want of a sibling.
SUPPLY_SECONDS = 0.6
MEMORY_SECONDS = 0.3  # how quickly the measured pace follows a change
LEAST_KNOWN = 0.1  # so that one job that fails at once does not look like a flood
MAX_PER_NODE = 750
MAX_PER_PASS = 2000


class _Pace(NamedTuple):
    ended: int  # jobs, so far
    rate: float = 0.0  # a moving average that started at zero
    known: float = 0.0  # how much of that average was observed


class Paces:
    """How many jobs a job cluster has lately been ending per second."""

    def __init__(self) -> None:
        self._clusters: dict[int, _Pace] = {}
        self._at = 0.0

    def observe(self, groups: Iterable[GroupRow], now: float) -> None:
        elapsed, self._at = max(now - self._at, 1e-6), now
        kept = math.exp(-elapsed / MEMORY_SECONDS)
        before, self._clusters = self._clusters, {}
        for group in groups:
            ended, rate, known = before.get(group.cluster) or _Pace(group.cluster_ended, known=1)
            rate = rate * kept + (group.cluster_ended - ended) / elapsed * (1 - kept)
            self._clusters[group.cluster] = _Pace(group.cluster_ended, rate, 1 - (1 - known) * kept)

    def begin(self, groups: Iterable[GroupRow]) -> None:
        """Their first jobs may have ended by the next pass."""
        for group in groups:
            self._clusters.setdefault(group.cluster, _Pace(group.cluster_ended))

    def rate(self, group: GroupRow) -> float:
        pace = self._clusters.get(group.cluster)
        return pace.rate / max(pace.known, LEAST_KNOWN) if pace else 0.0

    def is_short(self, group: GroupRow) -> bool:
        slots = max(group.cluster_running, 1)
        return group.waiting > 0 and self.rate(group) * SHORT_JOB_SECONDS >= slots


def standby_starts(plan: Plan, cluster: ClusterReader, paces: Paces) -> Iterator[Start]:
    left_in_pass = MAX_PER_PASS
    for group_id, allowed in plan.standbys.items():
        group = cluster.groups[group_id]
        placed = Counter(each.nodes[0] for each in plan.placements if each.group == group_id)
        siblings = cluster.siblings.get(group_id, Counter())
        slots = placed + siblings
        left = min(group.waiting - placed.total(), left_in_pass)
        per_slot = paces.rate(group) * SUPPLY_SECONDS / max(slots.total(), 1)
        for node_id, count in slots.items():
            wanted = min(int(per_slot * count), MAX_PER_NODE)
            # Those with no sibling left are expiring, and will not be there for the new ones.
            there = cluster.standbys[node_id][group_id] if siblings[node_id] else 0
            # Topping up only when a good part is gone keeps the batches large.
            if node_id in allowed and there < wanted * 2 / 3:
                sent = min(wanted - there, left)
                start = Start(group.cluster, group_id, group.request, [Seat(node_id)], standby=True)
                yield from [start] * sent
                left, left_in_pass = left - sent, left_in_pass - sent
