"""/metrics, for Prometheus. Read from the database, so every server gives the same figures.

No label names a user, a node or a job, and only so many name a queue.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, TypeVar

from django.db.models import F, Min, Sum
from django.http import HttpResponse
from django.utils import timezone
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from rest_framework.request import Request
from rest_framework.views import APIView

from clustermgr.accounts.permissions import IsUserOrPublicRead
from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from clustermgr.samples import figures
from clustermgr.web.limits import MIB
from jobs.models import Attempt, JobCluster, JobGroup
from nodes.models import Node
from nodes.totals import Totals, totals_by
from scheduler import queue_report
from scheduler.models import Lease

MAX_QUEUES = 200
RECENT_STARTS = 1000
RECENT = timedelta(hours=1)
QUANTILES = (0.5, 0.95, 1.0)

Labels = TypeVar("Labels", bound=tuple[str, ...])
Gauges = Iterator[GaugeMetricFamily]


class MetricsView(APIView):
    permission_classes = [IsUserOrPublicRead]

    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(generate_latest(_Cluster()), content_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Cluster(Collector):
    def collect(self) -> Gauges:
        now, report = timezone.now(), queue_report.report()
        yield from _nodes(report.total)
        yield from _jobs(report, now)
        yield from _queues(report, now)
        yield from _measured(figures.totals())
        yield from _scheduler(now)


def _gauge(
    name: str, meaning: str, values: Mapping[Labels, float], *labels: str
) -> GaugeMetricFamily:
    gauge = GaugeMetricFamily(f"clustermgr_{name}", meaning, labels=labels)
    for names, value in values.items():
        gauge.add_metric(names, value)
    return gauge


def _resources(
    prefix: str, meaning: str, amounts: Mapping[Labels, Resources], *labels: str
) -> Gauges:
    for name, field, unit in (
        ("cpus", "cpus", 1),
        ("memory_bytes", "memory_mib", MIB),
        ("gpus", "gpus", 1),
    ):
        values = {names: getattr(amount, field) * unit for names, amount in amounts.items()}
        yield _gauge(f"{prefix}_{name}", meaning, values, *labels)


def _nodes(total: Resources) -> Gauges:
    totals = totals_by("state", Node.objects.filter(retired=False))
    by_state = {(state.value,): totals.get(state, Totals()).nodes for state in NodeState}
    yield _gauge("nodes", "Nodes in each state.", by_state, "state")
    silent = sum(each.silent for each in totals.values())
    yield _gauge("silent_nodes", "Nodes that are not heard from, but not yet LOST.", {(): silent})
    yield from _resources("capacity", "What the working nodes have.", {(): total})


def _jobs(report: queue_report.Report, now: datetime) -> Gauges:
    live = JobCluster.objects.filter(ended_at=None).aggregate(
        held=Sum("held_count", default=0), submitted=Sum("submitted_count", default=0)
    )
    counts = {
        ("held",): live["held"],
        ("blocked",): live["submitted"] - live["held"],
        ("waiting",): report.root.waiting,
        ("running",): report.root.running,
    }
    yield _gauge("jobs", "Live jobs. Blocked ones wait for another job cluster.", counts, "state")

    newest = Attempt.objects.order_by("-pk").values("pk")[:RECENT_STARTS]
    starts = Attempt.objects.filter(pk__in=newest, number=1, started_at__gte=now - RECENT)
    waits = sorted(
        starts.values_list(F("started_at") - F("application__cluster__submitted_at"), flat=True)
    )
    quantiles = {
        (str(quantile),): max(waits[round(quantile * (len(waits) - 1))].total_seconds(), 0)
        for quantile in (QUANTILES if waits else ())
    }
    meaning = f"From submission to start, over the last hour's latest {RECENT_STARTS} attempts."
    yield _gauge("recent_wait_seconds", meaning, quantiles, "quantile")


def _queues(report: queue_report.Report, now: datetime) -> Gauges:
    leaves = [queue for queue in report.queues.values() if queue.is_leaf]
    leaves.sort(key=lambda queue: (-queue.running - queue.waiting, queue.path))
    shown = leaves[:MAX_QUEUES]
    yield _gauge("queues", f"Leaf queues. The busiest {MAX_QUEUES} have series.", {(): len(leaves)})
    counts = {
        (queue.path, state): getattr(queue, state)
        for queue in shown
        for state in ("running", "waiting")
    }
    yield _gauge("queue_jobs", "A queue's running and waiting jobs.", counts, "queue", "state")
    kinds = ("used", "out_of_service", "pending", "guarantee", "maximum")
    amounts = {(queue.path, kind): getattr(queue, kind) for queue in shown for kind in kinds}
    yield from _resources(
        "queue", "What a queue uses, waits for and may have.", amounts, "queue", "kind"
    )
    since = dict(_waiting_groups().values_list("queue__path").annotate(Min("waiting_since")))
    waits = {(queue.path,): _age(since.get(queue.path), now) for queue in shown}
    meaning = "How long the job cluster that has waited longest has had waiting jobs."
    yield _gauge("queue_longest_wait_seconds", meaning, waits, "queue")


def _measured(totals: figures.Totals) -> Gauges:
    meaning = "Running containers that have a fresh sample."
    yield _gauge("measured_containers", meaning, {(): totals.containers})
    for name, used, booked in (
        ("cpus", totals.cpus, totals.booked_cpus),
        ("memory_bytes", totals.memory_mib * MIB, totals.booked_memory_mib * MIB),
        ("gpus", totals.gpus, totals.booked_gpus),
    ):
        amounts = {("used",): used, ("booked",): booked}
        yield _gauge(f"measured_{name}", "What those use, and have booked.", amounts, "kind")
    meaning = "What those hold of their GPUs' memory."
    yield _gauge("measured_gpu_memory_bytes", meaning, {(): totals.gpu_memory_mib * MIB})


def _scheduler(now: datetime) -> Gauges:
    lease = Lease.load()
    unseen = _waiting_groups().filter(reason="").aggregate(since=Min("waiting_since"))["since"]
    yield _gauge("scheduler_up", "Whether a scheduler leads.", {(): lease.is_held})
    yield _gauge("scheduler_pass_seconds", "How long its last pass took.", {(): lease.pass_seconds})
    meaning = "The age of the oldest waiting job that it has neither placed nor given a reason."
    yield _gauge("scheduler_lag_seconds", meaning, {(): _age(unseen, now)})


def _waiting_groups() -> Any:
    return JobGroup.objects.filter(waiting__gt=0, cluster__ended_at=None)


def _age(since: datetime | None, now: datetime) -> float:
    return max((now - since).total_seconds(), 0) if since else 0
