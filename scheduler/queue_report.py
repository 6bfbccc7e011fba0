"""The queue tree with its shares and use: one source for pages, both APIs and metrics.

It reads job groups, never jobs, so it costs the same however many are waiting.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.db.models import Count, F, Q
from django.db.models.fields.json import KT

from clustermgr.core.resources import Resources
from jobs.models import Container, JobGroup
from nodes.models import Node
from nodes.totals import WORKING_STATES, totals_by
from scheduler.models.queues import ROOT, Queue
from scheduler.policies.config import DEFAULT_PARTITION, Configuration, Kind, QueueConfig
from scheduler.policies.shares import Share, fair_shares, queue_shares
from scheduler.policies.user_limits import user_limits
from scheduler.policies.vectors import dominant, scale_of, vector
from scheduler.queues.resolving import resolve
from scheduler.queues.tree import Tree, current_tree, shown_paths

NOTHING = Resources()


@dataclass
class Use:
    """What a queue or a user holds and waits for, in one partition or in all."""

    used: Resources = NOTHING
    pending: Resources = NOTHING
    containers: int = 0
    pending_containers: int = 0

    def add(self, other: "Use") -> None:
        self.used += other.used
        self.pending += other.pending
        self.containers += other.containers
        self.pending_containers += other.pending_containers


@dataclass
class Load(Use):
    """Use over all partitions, and the jobs behind it. Held jobs do not count."""

    running: int = 0
    waiting: int = 0
    clusters: set[int] = field(default_factory=set)  # job clusters with running or waiting jobs
    running_clusters: set[int] = field(default_factory=set)
    by_partition: dict[str, Use] = field(default_factory=dict)

    def use_in(self, partition: str) -> Use:
        return self.by_partition.get(partition) or Use()


@dataclass(kw_only=True)
class UserReport(Load):
    name: str
    weight: float
    limit: Resources | None = None  # among unlabelled nodes, under the capacity scheduler


@dataclass(kw_only=True)
class QueueReport(Load):
    queue: Queue
    config: QueueConfig  # with what it inherits
    is_leaf: bool
    is_open: bool
    shares: dict[str, Share]  # by partition
    # These four are sums over the partitions.
    guarantee: Resources
    maximum: Resources
    fair_share: Resources | None = None  # under the fair scheduler
    steady_fair_share: Resources | None = None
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


def fraction_of(part: Resources, whole: Resources) -> float:
    """The largest of the part's fractions of CPUs, memory and GPUs. 0 if the whole is nothing."""
    return dominant(vector(part), scale_of(whole))


def report() -> Report:
    """With no scheduler chosen, the shares are those that the capacity scheduler would give."""
    tree = current_tree()
    configuration = resolve(tree, shown_paths(tree))
    totals = dict.fromkeys((DEFAULT_PARTITION, *tree.labels), NOTHING) | _partition_sizes()
    result = Report(tree, configuration, totals, _queues(tree, configuration, totals))
    _add_groups(result)
    if result.kind is Kind.FAIR:
        _add_fair_shares(result)
    elif result.kind is Kind.CAPACITY:
        _add_user_limits(result)
    return result


def _partition_sizes() -> dict[str, Resources]:
    by_label = totals_by("label__name", Node.objects.filter(state__in=WORKING_STATES))
    return {label or DEFAULT_PARTITION: totals.capacity for label, totals in by_label.items()}


def _queues(
    tree: Tree, configuration: Configuration, totals: dict[str, Resources]
) -> dict[str, QueueReport]:
    if configuration.settings.kind is Kind.NONE:
        configuration = Configuration(root=configuration.root)
    shares = {partition: queue_shares(configuration, totals, partition) for partition in totals}
    reports: dict[str, QueueReport] = {}
    for config in configuration.root.walk():
        queue = tree.queues[config.path]
        own = {partition: shares[partition][queue.path] for partition in totals}
        usable = [
            share for name, share in own.items() if _may_reach(tree, configuration, queue, name)
        ]
        guarantee = sum((share.guarantee for share in own.values()), NOTHING)
        maximum = sum((share.maximum for share in usable), NOTHING)
        if configuration.settings.kind is Kind.FAIR and queue.path != ROOT:
            # The fair scheduler's amounts hold over all nodes, not once in each partition.
            guarantee = config.minimum
            maximum = Resources(*map(int, map(min, vector(maximum), usable[0].limit)))
        reports[queue.path] = QueueReport(
            queue=queue,
            config=config,
            is_leaf=tree.is_leaf(queue),
            is_open=not queue.retired and not tree.stopped_at(queue),
            shares=own,
            guarantee=guarantee,
            maximum=maximum,
        )
        if queue.path != ROOT:
            reports[queue.parent_path].children.append(reports[queue.path])
    return reports


def _may_reach(tree: Tree, configuration: Configuration, queue: Queue, partition: str) -> bool:
    is_open = partition == DEFAULT_PARTITION or partition in configuration.shared_labels
    return is_open or tree.may_use_label(queue, partition)


def _add_groups(result: Report) -> None:
    busy = JobGroup.objects.filter(
        Q(waiting__gt=0) | Q(standby__gt=0) | Q(running__gt=0), cluster__ended_at=None
    )
    groups = busy.annotate(
        path=F("queue__path"),
        user=F("cluster__owner__username"),
        label=KT("needs_json__label"),
        **{name: F(f"needs_json__{name}") for name in ("cpus", "gpus", "nodes")},
    ).values_list(
        *("pk", "cluster_id", "path", "user", "waiting", "standby", "running", "reason_code"),
        *("label", "cpus", "memory_mib", "gpus", "nodes"),
        named=True,
    )
    on_labels = _containers_on_labels() if result.tree.labels else {}
    for group in groups:
        queue = result.queues.get(group.path)
        if queue is None:
            continue  # made since the tree was read
        name, waiting = group.user, group.waiting + group.standby
        if name not in queue.users:
            queue.users[name] = UserReport(name=name, weight=queue.config.user_weights.get(name, 1))
        lineage = [result.queues[ancestor.path] for ancestor in result.tree.lineage(queue.queue)]
        uses = list(_uses(group, waiting, on_labels.get(group.pk, {})))
        for load in (queue.users[name], *lineage):
            load.running += group.running
            load.waiting += waiting
            load.clusters.add(group.cluster_id)
            if group.running:
                load.running_clusters.add(group.cluster_id)
            for partition, use in uses:
                load.add(use)
                load.by_partition.setdefault(partition, Use()).add(use)
        if group.waiting and group.reason_code:
            for ancestor in lineage:
                ancestor.reasons[group.reason_code] += group.waiting


def _containers_on_labels() -> dict[int, dict[str, int]]:
    """By group and label. A group's own label does not say, as unlabelled jobs may borrow."""
    live = Container.objects.filter(ended_at=None, standby=False, node__label__isnull=False)
    counts = live.values_list("attempt__application__group", "node__label__name")
    found: dict[int, dict[str, int]] = defaultdict(dict)
    for group, label, count in counts.annotate(Count("pk")):
        found[group][label] = count
    return found


def _uses(group: Any, waiting: int, on_labels: dict[str, int]) -> Iterator[tuple[str, Use]]:
    request = Resources(group.cpus or 1, group.memory_mib, group.gpus or 0)
    width = group.nodes or 1
    unlabelled = max(0, group.running * width - sum(on_labels.values()))
    for partition, count in {DEFAULT_PARTITION: unlabelled, **on_labels}.items():
        if count:
            yield partition, Use(used=request * count, containers=count)
    if count := waiting * width:
        asked = group.label or DEFAULT_PARTITION
        yield asked, Use(pending=request * count, pending_containers=count)


def _add_fair_shares(result: Report) -> None:
    everything = {DEFAULT_PARTITION: result.total}
    active = [path for path, queue in result.queues.items() if queue.users]
    now = fair_shares(result.configuration, everything, active=active)
    steady = fair_shares(result.configuration, everything)
    for path, queue in result.queues.items():
        queue.fair_share, queue.steady_fair_share = now[path], steady[path]


def _add_user_limits(result: Report) -> None:
    for queue in result.queues.values():
        used = {name: user.use_in(DEFAULT_PARTITION).used for name, user in queue.users.items()}
        active = [name for name, user in queue.users.items() if user.waiting]
        share, settings = queue.shares[DEFAULT_PARTITION], result.configuration.settings
        for name, limit in user_limits(queue.config, share, settings, used, active).items():
            queue.users[name].limit = limit
