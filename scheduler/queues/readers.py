"""Which fields each scheduler reads, and on which queues. The others would be ignored."""

from scheduler.models.queues import ROOT, Queue
from scheduler.policies.config import Kind
from scheduler.queues.tree import Tree

_BOTH = ("ordering", "size_based_weight", "maximum", "max_running", "preemptable", "user_weights")
_QUEUE_FIELDS = {
    Kind.CAPACITY: {
        *_BOTH,
        *("capacity", "allow_zero_capacity_sum", "label_capacities", "label_maximums"),
        *("divides_labels", "priority", "minimum_user_limit_percent", "user_limit_factor"),
        "preempt_between_users",
    },
    Kind.FAIR: {
        *_BOTH,
        *("weight", "minimum", "min_share_timeout_seconds", "fair_share_timeout_seconds"),
        "fair_share_threshold",
    },
}
_BOTH_SETTINGS = (
    *("usage_half_life_seconds", "user_max_running", "max_running_by_user", "preemption"),
    *("preemption_observe_only", "preemption_interval_seconds", "preemption_notice_seconds"),
)
_SETTINGS = {
    Kind.CAPACITY: {
        *_BOTH_SETTINGS,
        *("dominant_resource", "preemption_between_users", "preemption_total_per_round"),
        *("preemption_max_ignored_over_capacity", "preemption_natural_termination_factor"),
    },
    Kind.FAIR: {*_BOTH_SETTINGS, "preemption_utilization_threshold"},
}
_ONLY_LEAVES = {
    *("default_for_users", "default_for_groups", "default_priority", "max_applications"),
    *("size_based_weight", "user_weights", "minimum_user_limit_percent", "user_limit_factor"),
}
_ONLY_PARENTS = {"allow_zero_capacity_sum", "divides_labels"}
_AMONG_SIBLINGS = {
    "capacity",
    "label_capacities",
    "label_maximums",
    "priority",
    "weight",
    "minimum",
}


def scheduler_of(tree: Tree) -> Kind:
    """With none chosen, queues are set up for the capacity scheduler."""
    kind = Kind(tree.settings.kind)
    return Kind.CAPACITY if kind is Kind.NONE else kind


def unread_by(kind: Kind) -> set[str]:
    return set().union(*_QUEUE_FIELDS.values()) - _QUEUE_FIELDS.get(kind, set())


def unread_fields(tree: Tree, queue: Queue | None) -> set[str]:
    """None stands for a queue that is about to be added."""
    kind = scheduler_of(tree)
    unread = unread_by(kind) | (_ONLY_PARENTS if not queue or tree.is_leaf(queue) else _ONLY_LEAVES)
    if queue and queue.path == ROOT:
        unread |= _AMONG_SIBLINGS | ({"maximum"} if kind is Kind.CAPACITY else set())
    return unread


def unread_settings(tree: Tree) -> set[str]:
    return set().union(*_SETTINGS.values()) - _SETTINGS.get(scheduler_of(tree), set())
