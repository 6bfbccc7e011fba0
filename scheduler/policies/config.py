"""The queue tree and the scheduler's settings, with every default and inheritance resolved.

The defaults here are those of a new installation, which are not always YARN's.
"""

import math
from collections.abc import Iterator, Mapping
from enum import StrEnum

from msgspec import Struct

from clustermgr.core.resources import Resources
from scheduler.policies.amounts import Amount

# A partition is named after its nodes' label. This one holds the nodes with none.
DEFAULT_PARTITION = ""


class Kind(StrEnum):
    CAPACITY = "capacity"
    FAIR = "fair"
    FIFO = "fifo"
    NONE = "none"


class Ordering(StrEnum):
    """How a queue chooses among its children or, in a leaf, among its jobs."""

    FIFO = "fifo"  # leaves only
    FAIR = "fair"  # under the capacity scheduler, a parent reads it as UTILIZATION
    DRF = "drf"  # likewise
    UTILIZATION = "utilization"  # the capacity scheduler's parents
    PRIORITY_UTILIZATION = "priority-utilization"  # likewise


class QueueConfig(Struct, frozen=True, kw_only=True):
    """One queue. Stopped and retired queues belong in the tree too, while they hold work."""

    path: str  # "root.ml"
    children: tuple["QueueConfig", ...] = ()
    ordering: Ordering = Ordering.FAIR
    size_based_weight: bool = False  # fair ordering favours a user's larger job clusters
    max_running: int | None = None  # job clusters with a running job, here and below
    preemptable: bool = True
    # By partition. Capacity: a percentage is of the parent's maximum. Fair: only the default
    # partition's entry is read; it holds over all nodes, and a percentage is of the whole cluster.
    maximum: Mapping[str, Amount] = {}
    user_weights: Mapping[str, float] = {}
    max_per_user: Mapping[str, int] = {}  # caps, here and below: see `caps`

    # The capacity scheduler.
    capacity: Mapping[str, Amount] = {}  # by partition; nothing where absent; ignored on root
    priority: int = 0  # among siblings, under PRIORITY_UTILIZATION
    minimum_user_limit_percent: float = 100
    user_limit_factor: float | None = None  # None is YARN's -1: up to the queue's maximum
    preempt_between_users: bool = True  # False is intra-queue-preemption.disable_preemption

    # The fair scheduler.
    weight: float = 1
    minimum: Resources = Resources()
    min_share_timeout_seconds: float | None = None  # None: never preempt for the minimum
    fair_share_timeout_seconds: float | None = None  # None: never preempt for the fair share
    fair_share_threshold: float = 0.5

    def walk(self) -> Iterator["QueueConfig"]:
        """This queue and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


class PreemptionSettings(Struct, frozen=True, kw_only=True):
    enabled: bool = False
    observe_only: bool = False  # say in the reasons what would be preempted, and do nothing
    interval_seconds: float = 3  # monitoring_interval
    notice_seconds: float = 15  # max_wait_before_kill, waitTimeBeforeKill

    # The capacity scheduler.
    total_per_round: float = 0.1
    max_ignored_over_capacity: float = 0.1
    natural_termination_factor: float = 0.2
    between_users: bool = True  # intra-queue-preemption.enabled

    # The fair scheduler.
    utilization_threshold: float = 0.8


class Exemption(Struct, frozen=True):
    """One user's own caps, in place of the queues'."""

    caps: Mapping[str, int]
    until: float = math.inf


class Settings(Struct, frozen=True, kw_only=True):
    kind: Kind = Kind.CAPACITY
    # Capacity: compare by the dominant resource. False is YARN's DefaultResourceCalculator,
    # which orders queues and limits users by memory alone.
    dominant_resource: bool = True
    # The step in which user limits move. Requests themselves are never rounded.
    minimum_allocation: Resources = Resources(1, 1024, 1)
    usage_half_life_seconds: float = 24 * 3600  # 0: past use does not count
    user_max_running: int | None = None  # job clusters with a running job, per user
    max_running_by_user: Mapping[str, int] = {}  # overrides it
    exemptions: Mapping[str, Exemption] = {}  # by user
    shared_limits: Mapping[str, int] = {}  # of things that are not machines, such as licences
    keep_per_gpu: Resources = Resources()  # from ordinary jobs without GPUs, for each free one
    preemption: PreemptionSettings = PreemptionSettings()


class Configuration(Struct, frozen=True, kw_only=True):
    root: QueueConfig
    settings: Settings = Settings()
    shared_labels: frozenset[str] = frozenset()  # the labels that are not exclusive
