"""Who is served next. This is most of what tells the three schedulers apart."""

import math
from collections.abc import Callable
from typing import Any

from clustermgr.core.resources import Resources
from scheduler.policies.balances import Balance, Key, QueueBalance, UserBalance
from scheduler.policies.config import Kind, Ordering, QueueConfig, Settings
from scheduler.policies.snapshot import Vector
from scheduler.policies.vectors import MEMORY, RESOURCES, dominant, scale_of, vector


class Orders:
    """The sort keys for one partition."""

    def __init__(self, settings: Settings, total: Resources) -> None:
        self._kind = settings.kind
        self._all = scale_of(total)
        # What the orderings other than DRF measure by.
        by_all = settings.kind is Kind.CAPACITY and settings.dominant_resource
        self._scale = scale_of(total, memory_only=not by_all)

    def of_queues(self, parent: QueueConfig) -> Callable[[Any], Key]:
        if self._kind is Kind.FAIR:
            return self._drf if parent.ordering is Ordering.DRF else self._fair
        if parent.ordering is Ordering.PRIORITY_UTILIZATION:
            return self._priority_utilization
        return self._utilization

    def has_users(self, leaf: QueueConfig) -> bool:
        return self._kind is not Kind.FIFO and leaf.ordering is not Ordering.FIFO

    def of_users(self, leaf: QueueConfig) -> Callable[[Any], Key]:
        return self._user_by_drf if leaf.ordering is Ordering.DRF else self._user

    def of_clusters(self, leaf: QueueConfig) -> Callable[[Any], Key]:
        if not self.has_users(leaf):
            return oldest_first
        if leaf.size_based_weight:
            return self._cluster_by_size
        return self._cluster_by_drf if leaf.ordering is Ordering.DRF else self._cluster

    def _utilization(self, queue: QueueBalance) -> Key:
        guarantee = dominant(queue.share.exact_guarantee, self._scale)
        used = dominant(queue.held(), self._scale)
        if not guarantee:
            return True, used, queue.past, 0, queue.name
        # Without the past, the larger of two queues would take a lone slot every time.
        return False, _rounded(used / guarantee), queue.past / guarantee, -guarantee, queue.name

    def _priority_utilization(self, queue: QueueBalance) -> Key:
        unguaranteed, ratio, *rest = self._utilization(queue)
        return unguaranteed, ratio >= 1, -queue.config.priority, ratio, *rest

    def _fair(self, queue: QueueBalance) -> Key:
        used = queue.held()[MEMORY]
        owed = min(queue.config.minimum.memory_mib, queue.demand[MEMORY])
        if used < owed:
            return 0, used / owed, queue.past, queue.name
        weight = queue.config.weight
        if not weight:
            return 2, used, queue.past, queue.name
        return 1, used / weight, queue.past / weight, queue.name

    def _drf(self, queue: QueueBalance) -> Key:
        used, scale = queue.held(), self._all
        if queue.config.minimum:
            minimum = vector(queue.config.minimum)
            order = sorted(RESOURCES, key=lambda r: (-used[r] * scale[r], r != MEMORY))
            # A queue that holds nothing has no dominant resource, and is short of any minimum.
            if used[order[0]] < minimum[order[0]] or not any(used):
                ratios = [used[r] / minimum[r] if minimum[r] else math.inf for r in order]
                return 0, ratios, queue.past, queue.name
        weight = queue.config.weight
        if not weight:
            return 2, self._shares(used, 1), queue.past, queue.name
        return 1, self._shares(used, weight), queue.past / weight, queue.name

    def _user(self, user: UserBalance) -> Key:
        return (
            (dominant(user.held(), self._scale) + user.past) / user.weight,
            user.oldest,
            user.name,
        )

    def _user_by_drf(self, user: UserBalance) -> Key:
        shares = self._shares(user.held(), user.weight)
        shares[0] += user.past / user.weight
        return shares, user.oldest, user.name

    def _cluster(self, cluster: Balance) -> Key:
        number, priority = cluster.name
        return -priority, dominant(cluster.held(), self._scale), number

    def _cluster_by_drf(self, cluster: Balance) -> Key:
        number, priority = cluster.name
        return -priority, dominant(cluster.held(), self._all), number

    def _cluster_by_size(self, cluster: Balance) -> Key:
        priority, used, number = self._cluster(cluster)
        return priority, used / math.log2(2 + cluster.demand[MEMORY]), number

    def _shares(self, used: Vector, weight: float) -> list[float]:
        """Largest first."""
        cpus, memory, gpus = self._all
        shares = [used[0] * cpus / weight, used[1] * memory / weight, used[2] * gpus / weight]
        shares.sort(reverse=True)
        return shares


def oldest_first(cluster: Balance) -> Key:
    number, priority = cluster.name
    return -priority, number


def _rounded(ratio: float) -> float:
    """So that equal ratios tie, whatever the order in which they were multiplied out."""
    return (ratio + 1024) - 1024
