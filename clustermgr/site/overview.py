"""The figures and warnings at the top of the main pages."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Q, Sum
from django.http import HttpRequest
from django.utils import timezone
from django.utils.functional import SimpleLazyObject

from clustermgr.core.resources import Resources
from clustermgr.core.states import ACTIVE_NODE_STATES, NodeState
from jobs.models import GpuLease, JobCluster
from nodes.models import Node
from nodes.totals import Totals, totals_by
from scheduler.models import Lease, SchedulerSettings

_JOB_COUNTS = ("submitted", "held", "accepted", "running", "finished", "failed")


@dataclass(frozen=True)
class Overview:
    jobs: dict[str, int]  # of the job clusters that are live, or ended in the last day
    nodes: dict[str, int]  # by state
    silent: int  # those of them that are not heard from, but not yet LOST
    capacity: Resources
    booked: Resources
    booked_out_of_service: Resources  # besides, on unhealthy, stopped or lost nodes
    lease: Lease
    settings: SchedulerSettings

    @property
    def waiting(self) -> int:
        return self.jobs["accepted"] + self.jobs["submitted"] - self.jobs["held"]

    @property
    def shared_gpus(self) -> float:
        return GpuLease.objects.in_shares() if self.capacity.gpus else 0

    @property
    def node_count(self) -> int:
        return sum(self.nodes.values())

    @property
    def active_node_count(self) -> int:
        return sum(self.nodes[state] for state in ACTIVE_NODE_STATES)


def overview() -> Overview:
    recent = Q(ended_at=None) | Q(ended_at__gt=timezone.now() - timedelta(days=1))
    jobs = JobCluster.objects.filter(recent).aggregate(
        **{name: Sum(f"{name}_count", default=0) for name in _JOB_COUNTS}
    )
    by_state = totals_by("state", Node.objects.filter(retired=False))
    totals = by_state.values()
    return Overview(
        jobs=jobs,
        nodes={state.value: by_state.get(state, Totals()).nodes for state in NodeState},
        silent=sum(each.silent for each in totals),
        capacity=sum((each.capacity for each in totals), Resources()),
        booked=sum((each.booked for each in totals), Resources()),
        booked_out_of_service=sum((each.out_of_service for each in totals), Resources()),
        lease=Lease.load(),
        settings=SchedulerSettings.load(),
    )


def in_context(request: HttpRequest) -> dict[str, object]:
    """Any app's page may show the overview, and only those that do pay for it."""
    return {"overview": SimpleLazyObject(overview)}
