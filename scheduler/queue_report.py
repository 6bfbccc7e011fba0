"""The queue tree with its shares and use: one source for pages, both APIs and metrics."""

from collections import Counter
from dataclasses import dataclass, field
from operator import mul
from typing import NamedTuple

from clustermgr.core.resources import Resources
from nodes.models import Node
from nodes.totals import totals_by
from scheduler.models.queues import ROOT, Queue
from scheduler.policies.config import DEFAULT_PARTITION, Configuration, Kind, QueueConfig
from scheduler.policies.shares import Share, fair_shares, fractions, limit_fraction, queue_shares
from scheduler.policies.snapshot import Vector
from scheduler.policies.vectors import GPUS, dominant, plus, scale_of, total_of, vector, whole
from scheduler.policies.wording import RESOURCE_NAMES
from scheduler.queue_loads import NOTHING, GroupLoad, Load, Use, group_loads
from scheduler.queues import user_limit_report
from scheduler.queues.resolving import resolve
from scheduler.queues.tree import Tree, current_tree, shown_paths


@dataclass(kw_only=True)
class UserReport(Load):
    name: str
    weight: float
    limit: Resources | None = None  # among unlabelled nodes, under the capacity scheduler
    limit_text: str | None = None  # what holds the user to less than the queue's maximum


@dataclass(kw_only=True)
class QueueReport(Load):
    queue: Queue
    config: QueueConfig  # with what it inherits
    is_leaf: bool
    is_open: bool
    shares: dict[str, Share]  # by partition
    # Over all the partitions. Amounts are rounded down, and fractions are exact.
    guarantee: Resources
    guarantee_fraction: float
    maximum: Resources
    fair_share: Resources | None = None  # these four under the fair scheduler
    fair_fraction: float | None = None
    steady_fair_share: Resources | None = None
    steady_fair_fraction: float | None = None
    user_rule: str | None = None  # in a leaf, under the capacity scheduler
    children: list["QueueReport"] = field(default_factory=list)
    users: dict[str, UserReport] = field(default_factory=dict)  # in a leaf
    reasons: Counter[str] = field(default_factory=Counter)  # waiting jobs, by the reason's code

    @property
    def path(self) -> str:
        return self.queue.path

    @property
    def depth(self) -> int:
        return self.path.count(".")

    @property
    def entitled(self) -> Resources:
        """What its use is measured against."""
        return self.fair_share or self.guarantee

    @property
    def user_list(self) -> list[UserReport]:
        return [self.users[name] for name in sorted(self.users)]

    @property
    def state(self) -> str:
        """In YARN's words. A stopped or retired queue is DRAINING while it has jobs."""
        if self.is_open:
            return "RUNNING"
        return "DRAINING" if self.clusters else "STOPPED"


class Portions(NamedTuple):
    """A queue's part of the cluster or of one partition, to show."""

    used: Resources
    promised: Resources  # the guarantee, or the fair share
    maximum: Resources
    used_most: str  # the resource that `used_percent` is of
    used_percent: float
    promised_percent: float
    maximum_percent: float
    steady_percent: float


@dataclass
class Report:
    tree: Tree
    configuration: Configuration
    totals: dict[str, Resources]  # the working nodes of each partition; "" is the unlabelled
    queues: dict[str, QueueReport]  # by path, in the order of an indented listing

    @property
    def kind(self) -> Kind:
        return self.configuration.settings.kind

    @property
    def root(self) -> QueueReport:
        return self.queues[ROOT]

    @property
    def total(self) -> Resources:
        return sum(self.totals.values(), NOTHING)

    def portions(self, queue: QueueReport, partition: str | None = None) -> Portions:
        if partition is None:
            use: Use = queue
            total, maximum = self.total, queue.maximum
            promised, part = queue.guarantee, queue.guarantee_fraction
            most = limit_fraction(vector(maximum), total)
        else:
            share = queue.shares[partition]
            total, use = self.totals[partition], queue.use_in(partition)
            promised, part = share.guarantee, share.fraction
            maximum, most = share.maximum, share.maximum_fraction
        if queue.fair_share is not None and queue.fair_fraction is not None:
            promised, part = queue.fair_share, queue.fair_fraction
        parts = list(map(mul, plus(vector(use.used), (0, 0, use.shared_gpus)), scale_of(total)))
        figures = (max(parts), part, most, queue.steady_fair_fraction or 0)
        name = RESOURCE_NAMES[parts.index(max(parts))]
        return Portions(use.used, promised, maximum, name, *(round(100 * f, 2) for f in figures))


def fraction_of(part: Resources, total: Resources) -> float:
    """The largest of the part's fractions of CPUs, memory and GPUs. 0 if the total is nothing."""
    return dominant(vector(part), scale_of(total))


def report() -> Report:
    """With no scheduler chosen, the shares are those that the capacity scheduler would give."""
    tree = current_tree()
    configuration = resolve(tree, shown_paths(tree))
    by_label = totals_by("label__name", Node.objects.filter(retired=False))
    totals = dict.fromkeys((DEFAULT_PARTITION, *tree.labels), NOTHING)
    totals |= {label or DEFAULT_PARTITION: each.capacity for label, each in by_label.items()}
    result = Report(tree, configuration, totals, _queues(tree, configuration, totals))
    by_node = any(label or each.out_of_service for label, each in by_label.items())
    for group in group_loads(by_node=by_node):
        _add_group(result, group)
    for name, total in totals.items():  # the nodes were read a moment before the jobs
        totals[name] = whole(list(map(max, vector(total), vector(result.root.use_in(name).used))))
    if result.kind is Kind.FAIR:
        _add_fair_shares(result)
    elif result.kind is Kind.CAPACITY:
        _add_user_limits(result)
    return result


def _queues(
    tree: Tree, configuration: Configuration, totals: dict[str, Resources]
) -> dict[str, QueueReport]:
    if configuration.settings.kind is Kind.NONE:
        configuration = Configuration(root=configuration.root)
    shares = {partition: queue_shares(configuration, totals, partition) for partition in totals}
    guarantees = _guarantees(configuration, totals, shares)
    memory_only = not configuration.settings.dominant_resource
    scale = scale_of(sum(totals.values(), NOTHING), memory_only=memory_only)
    parts = fractions(configuration.root, guarantees, scale)
    reports: dict[str, QueueReport] = {}
    for config in configuration.root.walk():
        queue = tree.queues[config.path]
        own = {partition: shares[partition][queue.path] for partition in totals}
        usable = [
            share for name, share in own.items() if _may_reach(tree, configuration, queue, name)
        ]
        maximum = sum((share.maximum for share in usable), NOTHING)
        if configuration.settings.kind is Kind.FAIR:
            maximum = Resources(*map(int, map(min, vector(maximum), usable[0].limit)))
        reports[queue.path] = QueueReport(
            queue=queue,
            config=config,
            is_leaf=tree.is_leaf(queue),
            is_open=not queue.retired and not tree.stopped_at(queue),
            shares=own,
            guarantee=whole(guarantees[queue.path]),
            guarantee_fraction=parts[queue.path] if any(scale) else own[DEFAULT_PARTITION].fraction,
            maximum=maximum,
        )
        if queue.path != ROOT:
            reports[queue.parent_path].children.append(reports[queue.path])
    return reports


def _guarantees(
    configuration: Configuration, totals: dict[str, Resources], shares: dict[str, dict[str, Share]]
) -> dict[str, Vector]:
    """The fair scheduler's amounts hold over all nodes, not once in each partition."""
    if configuration.settings.kind is Kind.FAIR:
        everything = {DEFAULT_PARTITION: sum(totals.values(), NOTHING)}
        shares = {DEFAULT_PARTITION: queue_shares(configuration, everything)}
    return {
        path: total_of(of_partition[path].exact_guarantee for of_partition in shares.values())
        for path in shares[DEFAULT_PARTITION]
    }


def _may_reach(tree: Tree, configuration: Configuration, queue: Queue, partition: str) -> bool:
    is_open = partition == DEFAULT_PARTITION or partition in configuration.shared_labels
    return is_open or tree.may_use_label(queue, partition)


def _add_group(result: Report, group: GroupLoad) -> None:
    queue = result.queues.get(group.queue)
    if queue is None:
        return  # made since the tree was read
    if (name := group.user) not in queue.users:
        queue.users[name] = UserReport(name=name, weight=queue.config.user_weights.get(name, 1))
    queue.users[name].count(group)
    for ancestor in result.tree.lineage(queue.queue):
        result.queues[ancestor.path].count(group)
        result.queues[ancestor.path].reasons.update(group.reasons)


def _add_fair_shares(result: Report) -> None:
    everything = {DEFAULT_PARTITION: result.total}
    active = [path for path, queue in result.queues.items() if queue.users]
    now = fair_shares(result.configuration, everything, active=active)
    steady = fair_shares(result.configuration, everything)
    root, scale = result.configuration.root, scale_of(result.total)
    part_now, part_steady = fractions(root, now, scale), fractions(root, steady, scale)
    for path, queue in result.queues.items():
        queue.fair_share, queue.steady_fair_share = whole(now[path]), whole(steady[path])
        queue.fair_fraction, queue.steady_fair_fraction = part_now[path], part_steady[path]


def _add_user_limits(result: Report) -> None:
    settings = result.configuration.settings
    for queue in filter(lambda queue: queue.is_leaf, result.queues.values()):
        has_gpus = any(share.exact_guarantee[GPUS] for share in queue.shares.values())
        queue.user_rule = user_limit_report.rule(queue.config, settings, has_gpus=has_gpus)
        for partition in sorted({DEFAULT_PARTITION, *queue.by_partition} & queue.shares.keys()):
            uses = {name: user.use_in(partition) for name, user in queue.users.items()}
            held = {name: use.held for name, use in uses.items()}
            active = [name for name, use in uses.items() if use.pending_containers]
            for name, limit in user_limit_report.limits(
                queue.config, queue.shares[partition], settings, held, active
            ):
                user = queue.users[name]
                if partition == DEFAULT_PARTITION:
                    user.limit = limit.amounts
                if limit.text and partition in user.by_partition:
                    text = (
                        f"on nodes labelled {partition}, {limit.text}" if partition else limit.text
                    )
                    user.limit_text = "; ".join(filter(None, (user.limit_text, text)))
