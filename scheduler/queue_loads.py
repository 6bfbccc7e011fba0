"""What the job groups hold and wait for. It reads no jobs, so their number costs nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db.models import Count, F, Q, Sum
from django.db.models.fields.json import KT

from clustermgr.core.resources import Resources
from clustermgr.core.specs import DEFAULT_SPEC
from jobs.models import Container, GpuLease, JobGroup
from nodes.totals import WORKING_STATES
from scheduler.policies.config import DEFAULT_PARTITION

NOTHING = Resources()


@dataclass
class Use:
    """What a queue or a user holds and waits for, in one partition or in all."""

    used: Resources = NOTHING  # on the working nodes, and so within their total
    out_of_service: Resources = NOTHING  # held besides, on unhealthy, stopped or lost nodes
    shared_gpus: float = 0  # besides `used`: the fractions that its shares are of their cards
    pending: Resources = NOTHING
    containers: int = 0
    pending_containers: int = 0

    @property
    def held(self) -> Resources:
        return self.used + self.out_of_service

    def add(self, other: "Use") -> None:
        self.used += other.used
        self.out_of_service += other.out_of_service
        self.shared_gpus += other.shared_gpus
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

    def count(self, group: "GroupLoad") -> None:
        self.running += group.running
        self.waiting += group.waiting
        self.clusters.add(group.cluster)
        if group.running:
            self.running_clusters.add(group.cluster)
        for partition, use in group.uses:
            self.add(use)
            self.by_partition.setdefault(partition, Use()).add(use)


class GroupLoad(NamedTuple):
    cluster: int
    queue: str
    user: str
    running: int
    waiting: int
    uses: list[tuple[str, Use]]  # with their partitions
    reasons: Mapping[str, int]  # waiting jobs, by the reason's code


class _Place(NamedTuple):
    partition: str = DEFAULT_PARTITION
    is_working: bool = True


def group_loads(*, by_node: bool) -> Iterator[GroupLoad]:
    """Without `by_node`, every container is taken to be on a working node with no label."""
    busy = JobGroup.objects.filter(
        Q(waiting__gt=0) | Q(standby__gt=0) | Q(running__gt=0), cluster__ended_at=None
    )
    groups = busy.annotate(
        path=F("queue__path"),
        user=F("cluster__owner__username"),
        label=KT("needs_json__label"),
        share=KT("needs_json__gpu_share_mib"),
        **{name: F(f"needs_json__{name}") for name in ("cpus", "gpus", "nodes")},
    ).values_list(
        *("pk", "cluster_id", "path", "user", "waiting", "standby", "running", "reason_code"),
        *("label", "cpus", "memory_mib", "gpus", "nodes", "share"),
        named=True,
    )
    elsewhere = _containers_elsewhere() if by_node else {}
    shares = _shares() if any(group.share and group.running for group in groups) else {}
    for group in groups:
        waiting = group.waiting + group.standby
        uses = list(_uses(group, waiting, elsewhere.get(group.pk, {})))
        uses += shares.get(group.pk, ())
        reasons = {group.reason_code: group.waiting} if group.waiting and group.reason_code else {}
        yield GroupLoad(
            group.cluster_id, group.path, group.user, group.running, waiting, uses, reasons
        )


def _containers_elsewhere() -> dict[int, Counter[_Place]]:
    """By group. Its own label does not say where they are, as unlabelled jobs may borrow."""
    live = Container.objects.filter(
        Q(node__label__isnull=False) | ~Q(node__state__in=WORKING_STATES),
        ended_at=None,
        standby=False,
    )
    counts = live.values_list("attempt__application__group", "node__label__name", "node__state")
    found: dict[int, Counter[_Place]] = defaultdict(Counter)
    for group, label, state, count in counts.annotate(Count("pk")):
        found[group][_Place(label or DEFAULT_PARTITION, state in WORKING_STATES)] += count
    return found


def _shares() -> dict[int, list[tuple[str, Use]]]:
    """By group, with their partitions."""
    leases = GpuLease.objects.filter(share_mib__isnull=False, node__state__in=WORKING_STATES)
    rows = leases.values_list("container__attempt__application__group", "node__label__name")
    found = defaultdict(list)
    for group, label, fraction in rows.annotate(Sum("container__gpu_fraction")):
        found[group].append((label or DEFAULT_PARTITION, Use(shared_gpus=fraction)))
    return found


def _uses(group: Any, waiting: int, elsewhere: Mapping[_Place, int]) -> Iterator[tuple[str, Use]]:
    cpus, gpus = group.cpus or DEFAULT_SPEC.cpus, group.gpus or DEFAULT_SPEC.gpus
    request, width = Resources(cpus, group.memory_mib, gpus), group.nodes or DEFAULT_SPEC.nodes
    others = max(0, group.running * width - sum(elsewhere.values()))
    for (partition, is_working), count in {_Place(): others, **elsewhere}.items():
        if count and is_working:
            yield partition, Use(used=request * count, containers=count)
        elif count:
            yield partition, Use(out_of_service=request * count, containers=count)
    if count := waiting * width:
        asked = group.label or DEFAULT_PARTITION
        yield asked, Use(pending=request * count, pending_containers=count)
