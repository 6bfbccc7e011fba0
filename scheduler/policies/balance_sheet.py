"""One partition's balances for one pass, built from the groups in it."""

import math
from collections import defaultdict
from collections.abc import Mapping

from clustermgr.core.resources import Resources
from scheduler.policies import turns
from scheduler.policies.balances import Balance, Holding, QueueBalance, UserBalance
from scheduler.policies.config import Configuration, Kind, QueueConfig
from scheduler.policies.node_sets import NodeSet
from scheduler.policies.ordering import Orders, oldest_first
from scheduler.policies.shares import Share, queue_shares
from scheduler.policies.snapshot import GroupView, Snapshot
from scheduler.policies.user_limits import can_bind
from scheduler.policies.vectors import NOTHING, dominant, scale_of

_LEAST_WEIGHT = 1e-9


class QueueTree:
    """The queues and their shares, kept while the configuration and the cluster's size stay."""

    def __init__(self, configuration: Configuration, totals: Mapping[str, Resources]) -> None:
        self.configuration, self.totals = configuration, dict(totals)
        self.queues = {queue.path: queue for queue in configuration.root.walk()}
        self.parents = {
            child.path: queue for queue in self.queues.values() for child in queue.children
        }
        self.limits_running = any(queue.max_running is not None for queue in self.queues.values())
        settings = configuration.settings
        self.has_caps = bool(settings.exemptions or settings.shared_limits) or any(
            queue.max_per_user for queue in self.queues.values()
        )
        self.counts_demand = settings.preemption.enabled or any(
            queue.size_based_weight or queue.minimum for queue in self.queues.values()
        )
        self.limits_users = {path for path, queue in self.queues.items() if can_bind(queue)}
        self._shares: dict[str, dict[str, Share]] = {}

    def shares(self, partition: str) -> Mapping[str, Share]:
        if partition not in self._shares:
            self._shares[partition] = queue_shares(self.configuration, self.totals, partition)
        return self._shares[partition]


class PastUse:
    """The fraction of the cluster that users and queues have held lately."""

    def __init__(self, snapshot: Snapshot, totals: Mapping[str, Resources]) -> None:
        self.by_user: dict[tuple[str, str], float] = {}
        self.by_leaf: dict[str, float] = defaultdict(float)
        half_life = snapshot.configuration.settings.usage_half_life_seconds
        if half_life and snapshot.past_usage:
            # Holding an amount for ever adds up to half_life / ln 2 seconds of it.
            per_second = math.log(2) / half_life
            scale = scale_of(sum(totals.values(), Resources()))
            for key, seconds in snapshot.past_usage.items():
                self.by_user[key] = fraction = dominant(seconds, scale) * per_second
                self.by_leaf[key[0]] += fraction


class BalanceSheet:
    def __init__(self, tree: QueueTree, partition: str, nodes: NodeSet, past: PastUse) -> None:
        self.nodes = nodes  # those that take work
        self.tree, self.partition, self._past = tree, partition, past
        self.settings = tree.configuration.settings
        self.total = tree.totals.get(partition, Resources())
        self.orders = Orders(self.settings, self.total)
        self._shares = tree.shares(partition)
        root = tree.configuration.root
        self.root = QueueBalance(root, self._shares[root.path], None, oldest_first)
        self.holdings: dict[int, Holding] = {}
        self._lineages = {root.path: [self.root]}
        self._leaves: dict[str, list[QueueBalance]] = {}

    @property
    def leaves(self) -> list[QueueBalance]:
        return [lineage[0] for lineage in self._leaves.values()]

    def holding(self, group: GroupView) -> Holding:
        """Open the group's balances, and charge them with what it holds here."""
        holding = self.holdings.get(group.id)
        if holding is None:
            queues = self._leaves.get(group.queue) or self._open_leaf(group.queue)
            leaf = queues[0]
            user = leaf.users.get(group.user) or self._open_user(leaf, group)
            if group.cluster < user.oldest:
                user.oldest = group.cluster
            name = group.cluster, group.priority
            cluster = leaf.clusters.get(name)
            if cluster is None:
                parent = user if user.parent else leaf
                cluster = leaf.clusters[name] = Balance(name, parent, leaf.cluster_key)
            holding = self.holdings[group.id] = Holding(group, cluster, user, queues)
            if (used := group.used.get(self.partition)) is not None:
                holding.charge(used)
                if self.tree.counts_demand:
                    holding.ask(used)
        return holding

    def close(self) -> None:
        """Cut the links from parents to children, or each pass would leave cycles to collect."""
        turns.line_up((), self.root)
        for lineage in (*self._lineages.values(), *self._leaves.values()):
            lineage[0].children, lineage[0].users, lineage[0].clusters = [], {}, {}

    def _open_user(self, leaf: QueueBalance, group: GroupView) -> UserBalance:
        user = UserBalance(group.user, leaf if leaf.has_users else None, leaf.user_key)
        user.oldest = group.cluster
        user.weight = leaf.config.user_weights.get(group.user, 1) or _LEAST_WEIGHT
        user.past = self._past.by_user.get((group.queue, group.user), 0)
        leaf.users[group.user] = user
        return user

    def _open_leaf(self, path: str) -> list[QueueBalance]:
        config = self.tree.queues.get(path)
        if self.settings.kind is Kind.FIFO:
            lineage = [self.root]
        elif config and not config.children and path in self.tree.parents:
            lineage = self._lineage(path)
        else:
            lineage = self._stand_in(path)
        leaf = lineage[0]
        leaf.has_users = self.orders.has_users(leaf.config)
        leaf.user_key = self.orders.of_users(leaf.config)
        leaf.cluster_key = self.orders.of_clusters(leaf.config)
        if past := self._past.by_leaf.get(path):
            for queue in lineage:
                queue.past += past
        self._leaves[path] = lineage
        return lineage

    def _lineage(self, path: str) -> list[QueueBalance]:
        if path not in self._lineages:
            above = self._lineage(self.tree.parents[path].path)
            self._lineages[path] = self._below(above, self.tree.queues[path], self._shares[path])
        return self._lineages[path]

    def _stand_in(self, path: str) -> list[QueueBalance]:
        """A leaf with no guarantee, for a queue that is newer than the tree or has got children."""
        parent = path
        while parent and not (parent in self.tree.queues and self.tree.queues[parent].children):
            parent = parent.rpartition(".")[0]
        above = self._lineage(parent or self.root.name)
        limits = above[0].share
        share = Share(
            Resources(), limits.maximum, 0, limits.maximum_fraction, NOTHING, limits.limit
        )
        return self._below(above, QueueConfig(path=path), share)

    def _below(
        self, above: list[QueueBalance], config: QueueConfig, share: Share
    ) -> list[QueueBalance]:
        parent = above[0]
        queue = QueueBalance(config, share, parent, self.orders.of_queues(parent.config))
        parent.children.append(queue)
        return [queue, *above]
