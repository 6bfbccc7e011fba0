"""Who holds what in one partition: a tree of queues, then users, then job clusters."""

from collections.abc import Callable
from typing import Any

from scheduler.policies.config import QueueConfig
from scheduler.policies.node_sets import NodeSet
from scheduler.policies.shapes import Shape
from scheduler.policies.shares import Share
from scheduler.policies.snapshot import GroupView, Vector
from scheduler.policies.vectors import NOTHING, plus

Key = tuple[Any, ...]  # lowest is served first


class Balance:
    """A queue, a user in a leaf queue, or those of a job cluster's jobs that have one priority."""

    __slots__ = ("demand", "key", "line", "name", "parent", "past", "reserved", "used")

    def __init__(self, name: Any, parent: "Balance | None", key: Callable[[Any], Key]) -> None:
        self.name = name
        self.parent = parent
        self.key = key  # its place among its siblings, given itself
        self.used: list[float] = [0, 0, 0]
        self.reserved: Vector | None = None  # counts as used in ordering, but not against limits
        self.demand: list[float] = [0, 0, 0]  # used and asked for
        self.past = 0.0  # the fraction of the cluster that it has held lately
        self.line: list[tuple[Key, Any]] = []  # a heap of the children that wait for a turn

    def held(self) -> Vector:
        return self.used if self.reserved is None else plus(self.used, self.reserved)

    def key_if_holding(self, amounts: Vector) -> Key:
        before = self.used, self.reserved
        self.used, self.reserved = list(amounts), None
        key = self.key(self)
        self.used, self.reserved = before
        return key


class UserBalance(Balance):
    __slots__ = ("oldest", "weight")
    oldest: int  # job cluster
    weight: float


class QueueBalance(Balance):
    __slots__ = (
        "children",
        "cluster_key",
        "clusters",
        "config",
        "has_users",
        "share",
        "unsorted",
        "user_key",
        "users",
    )
    # Only a leaf has these three.
    has_users: bool  # it chooses a user first, and then one of that user's job clusters
    user_key: Callable[[Any], Key]
    cluster_key: Callable[[Any], Key]

    def __init__(
        self,
        config: QueueConfig,
        share: Share,
        parent: "QueueBalance | None",
        key: Callable[[Any], Key],
    ) -> None:
        super().__init__(config.path, parent, key)
        self.config, self.share = config, share
        self.children: list[QueueBalance] = []
        self.unsorted: list[Claim] = []  # waiting in this leaf, but not yet in its line
        self.users: dict[str, UserBalance] = {}
        self.clusters: dict[tuple[int, int], Balance] = {}


class Holding:
    """A group's place in the tree: the balances that its jobs are charged to."""

    __slots__ = ("balances", "cluster", "group", "queues", "user")

    def __init__(
        self, group: GroupView, cluster: Balance, user: UserBalance, queues: list[QueueBalance]
    ) -> None:
        self.group, self.cluster, self.user = group, cluster, user
        self.queues = queues  # from its leaf up to the root
        self.balances: list[Balance] = [cluster, user, *queues]

    def charge(self, amounts: Vector, times: int = 1) -> None:
        cpus, memory, gpus = amounts[0] * times, amounts[1] * times, amounts[2] * times
        for balance in self.balances:
            used = balance.used
            used[0] += cpus
            used[1] += memory
            used[2] += gpus

    def ask(self, amounts: Vector, times: int = 1) -> None:
        cpus, memory, gpus = amounts[0] * times, amounts[1] * times, amounts[2] * times
        for balance in self.balances:
            demand = balance.demand
            demand[0] += cpus
            demand[1] += memory
            demand[2] += gpus

    def reserve(self, amounts: Vector, times: int = 1) -> None:
        for balance in self.balances:
            balance.reserved = plus(balance.reserved or NOTHING, amounts, times)


class Claim:
    """A group's wish for room in one partition."""

    __slots__ = (
        "amounts",
        "group",
        "holding",
        "leaf",
        "may_reserve",
        "nodes",
        "partition",
        "shape",
    )

    def __init__(self, holding: Holding, shape: Shape, partition: str, nodes: NodeSet) -> None:
        self.holding, self.shape, self.partition = holding, shape, partition
        self.group = holding.group
        self.leaf = holding.queues[0]
        self.nodes = nodes  # those that could hold it if they were empty
        # A borrower reserves only if it has nowhere else to go.
        self.may_reserve = partition == shape.home or shape.home not in shape.usable
        self.amounts = shape.charge

    @property
    def key(self) -> Key:
        """Its place in its job cluster's line. A retry keeps the turn that it had."""
        return not self.group.needs.failed_on, self.group.id
