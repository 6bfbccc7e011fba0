"""From stored queues to the policies' configuration, with every inheritance resolved."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from clustermgr.core.resources import Resources
from scheduler.models.queues import ROOT, Queue
from scheduler.policies.amounts import Amount
from scheduler.policies.config import (
    DEFAULT_PARTITION,
    Configuration,
    Kind,
    Ordering,
    PreemptionSettings,
    QueueConfig,
    Settings,
)
from scheduler.queues.notation import absolute, parse_amount
from scheduler.queues.tree import Tree, current_tree, shown_paths


def configuration() -> Configuration:
    tree = current_tree()
    return resolve(tree, shown_paths(tree))


def for_showing(tree: Tree) -> Configuration:
    """Of the queues in use. With no scheduler, it is what the capacity scheduler would have."""
    found = resolve(tree, {queue.path for queue in tree.in_use()})
    if found.settings.kind is Kind.NONE:
        return replace(found, settings=replace(found.settings, kind=Kind.CAPACITY))
    return found


def resolve(tree: Tree, paths: Collection[str]) -> Configuration:
    return Configuration(
        root=_queue(tree, tree.queues[ROOT], paths),
        settings=_settings(tree),
        shared_labels=frozenset(name for name, exclusive in tree.labels.items() if not exclusive),
    )


def _queue(tree: Tree, queue: Queue, paths: Collection[str]) -> QueueConfig:
    children = [child for child in tree.children(queue, retired=True) if child.path in paths]
    lineage = list(tree.lineage(queue))
    return QueueConfig(
        path=queue.path,
        children=tuple(_queue(tree, child, paths) for child in children),
        ordering=_ordering(tree, queue),
        size_based_weight=queue.size_based_weight,
        max_running=queue.max_running,
        preemptable=all(ancestor.preemptable for ancestor in lineage),
        maximum=_by_partition(queue.maximum, queue.label_maximums),
        user_weights=queue.user_weights,
        max_per_user=queue.max_per_user,
        capacity={} if queue.retired else _capacities(tree, queue),
        priority=queue.priority,
        minimum_user_limit_percent=queue.minimum_user_limit_percent,
        user_limit_factor=queue.user_limit_factor,
        preempt_between_users=all(ancestor.preempt_between_users for ancestor in lineage),
        weight=queue.weight,
        minimum=absolute(parse_amount("" if queue.retired else queue.minimum)),
        min_share_timeout_seconds=tree.inherited(queue, "min_share_timeout_seconds"),
        fair_share_timeout_seconds=tree.inherited(queue, "fair_share_timeout_seconds"),
        fair_share_threshold=tree.inherited(queue, "fair_share_threshold", 0.5),
    )


def _ordering(tree: Tree, queue: Queue) -> Ordering:
    """A stored ordering may have been chosen for the other scheduler."""
    by_priority = queue.ordering == Ordering.PRIORITY_UTILIZATION
    if tree.settings.kind != Kind.FAIR and not tree.is_leaf(queue):
        return Ordering.PRIORITY_UTILIZATION if by_priority else Ordering.UTILIZATION
    return Ordering.FAIR if by_priority else Ordering(queue.ordering)


def _capacities(tree: Tree, queue: Queue) -> dict[str, Amount]:
    usual, parent = {}, tree.queues.get(queue.parent_path)
    if parent and parent.divides_labels and tree.labels:
        stated = {label for sibling in tree.children(parent) for label in sibling.label_capacities}
        labels = (
            label for label in tree.labels.keys() - stated if tree.may_use_label(queue, label)
        )
        usual = dict.fromkeys(labels, queue.capacity)
    return _by_partition(queue.capacity, usual | queue.label_capacities)


def _by_partition(unlabelled: str, by_label: Mapping[str, str]) -> dict[str, Amount]:
    texts = {DEFAULT_PARTITION: unlabelled, **by_label}
    return {partition: parse_amount(text) for partition, text in texts.items() if text}


def _settings(tree: Tree) -> Settings:
    stored = tree.settings
    preemption = {
        name: getattr(stored, "preemption" if name == "enabled" else f"preemption_{name}")
        for name in PreemptionSettings.__struct_fields__
    }
    return Settings(
        kind=Kind(stored.kind),
        dominant_resource=stored.dominant_resource,
        usage_half_life_seconds=stored.usage_half_life_seconds,
        user_max_running=stored.user_max_running,
        max_running_by_user=stored.max_running_by_user,
        exemptions=tree.exemptions,
        shared_limits=stored.shared_limits,
        keep_per_gpu=Resources(**stored.keep_per_gpu),
        preemption=PreemptionSettings(**preemption),
    )
