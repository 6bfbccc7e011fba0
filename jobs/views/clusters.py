"""One job cluster: its progress, a picture of its jobs, its failures and what it used."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from django.db.models import Count, F
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.urls import reverse

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import may_see_private, require_private
from clustermgr.control import why
from clustermgr.core.errors import NotFound
from clustermgr.core.ids import JobRange
from clustermgr.core.states import State, Status, status_of
from clustermgr.core.units import format_duration, format_size
from clustermgr.web import charts
from clustermgr.web.tables import filtered
from jobs import summary, table
from jobs.filters import ApplicationFilter
from jobs.models import Application, JobCluster
from jobs.views.actions import offered
from jobs.views.lists import job_table
from jobs.views.pipelines import is_in_a_pipeline

MAX_CELLS = 500
# A status with at most this many jobs marks every cell that holds one. Commoner ones show anyway.
RARE_JOBS = 20_000
HISTOGRAM_JOBS = 5000
HISTOGRAM_BINS = 24
_NOTABLE = {  # a later one hides an earlier one in the same cell
    Status.RUNNING: State.RUNNING,
    Status.HELD: State.SUBMITTED,
    Status.FAILED: State.FAILED,
}


class Picture(NamedTuple):
    cells: list[tuple[str, str, str]]  # CSS class, URL and words
    jobs_per_cell: int


@page(public=True)
def job_cluster(request: HttpRequest, cluster_id: int) -> HttpResponse:
    cluster = _find(cluster_id)
    measured = summary.jobs_in(cluster, State.FINISHED, State.FAILED).exclude(run_seconds=None)
    results = list(measured.values_list("run_seconds", "peak_memory_mib")[:HISTOGRAM_JOBS])
    private = may_see_private(request.user, cluster.owner_id)
    context = {
        "title": str(cluster),
        "section": "clusters",
        "live": cluster.ended_at is None,
        "cluster": cluster,
        "private": private,
        "counts": {status.value: count for status, count in cluster.status_counts.items()},
        "in_a_pipeline": is_in_a_pipeline(cluster),
        "tabs": _tabs(request, cluster),
        "actions": offered(request.user, cluster, cluster.status_counts),
        "picture": _picture(cluster),
        "reasons": why.explain_cluster(cluster),
        "failures": summary.failures(cluster),
        "notes": summary.notes(cluster) if private else [],
        "measures": summary.measures(cluster),
        "charted_jobs": len(results),
        "run_times": _histogram(
            [seconds or 0 for seconds, _ in results], format_duration, 60, 3600
        ),
        "memory": _histogram([mib or 0 for _, mib in results], format_size, 1024),
        "dependencies": cluster.dependencies.order_by("on"),
        **job_table(request, key="index", cluster=str(cluster.pk)),
    }
    return render(request, "jobs/job_cluster.html", context)


@page()
def job_cluster_csv(request: HttpRequest, cluster_id: int) -> StreamingHttpResponse:
    cluster = _find(cluster_id)
    require_private(request.user, cluster.owner_id, "its jobs' values and output")
    jobs = filtered(ApplicationFilter, request, Application.objects.all(), cluster=str(cluster.pk))
    return table.response(cluster, jobs)


def _find(cluster_id: int) -> JobCluster:
    clusters = JobCluster.objects.select_related("owner").annotate(queues=summary.queue_paths())
    if cluster := clusters.filter(pk=cluster_id).first():
        return cluster
    raise NotFound(f"There is no job cluster {cluster_id}. Old ones are pruned.")


def _tabs(request: HttpRequest, cluster: JobCluster) -> dict[str, int]:
    """How many jobs each tab would list under the other filters."""
    counts = Counter(cluster.status_counts)
    if any(request.GET.get(name) for name in ApplicationFilter.base_filters if name != "status"):
        jobs = filtered(
            ApplicationFilter,
            request,
            Application.objects.all(),
            cluster=str(cluster.pk),
            status="",
        )
        counts.clear()
        for state, hold_code, count in jobs.values_list("state", "hold_code").annotate(Count("pk")):
            counts[status_of(state, held=hold_code is not None)] += count
    return {status.value: counts[status] for status in Status}


def _picture(cluster: JobCluster) -> Picture:
    """A cell shows its first job, unless another of its jobs is more worth seeing."""
    size = math.ceil(charts.round_up(max(1, cluster.size / MAX_CELLS)))
    firsts = cluster.jobs.filter(index__in=range(0, cluster.size, size)).order_by("index")
    # Each cell's status, with how many of its jobs have it where that was counted.
    marks: dict[int, tuple[Status, int | None]] = {
        index // size: (status_of(state, held=hold_code is not None), None)
        for index, state, hold_code in firsts.values_list("index", "state", "hold_code")
    }
    for status, state in _NOTABLE.items():
        if size > 1 and 0 < cluster.status_counts[status] <= RARE_JOBS:
            jobs = summary.jobs_in(cluster, state).filter(hold_code__isnull=status != Status.HELD)
            counted = jobs.values_list(F("index") / size).annotate(jobs=Count("*"))
            marks |= {cell: (status, count) for cell, count in counted}

    job_page = reverse("application", args=["-"]).removesuffix("-")
    drawn = []
    for cell, (status, count) in marks.items():
        first, last = cell * size, min(cell * size + size, cluster.size) - 1
        span, name = JobRange(cluster.pk, first, last), status.lower()
        if size == 1:
            drawn.append((f"is-{name}", f"{job_page}{span}", f"{span}: {name}"))
            continue
        css = f"is-{name} few" if count and 2 * count < size else f"is-{name}"
        words = f"{span}: {count:,} {name}" if count else f"{span}: the first is {name}"
        drawn.append((css, f"?first={first}&last={last}#apps", words))
    return Picture(drawn, size)


def _histogram(
    values: Sequence[float], label: Callable[[float], str], *units: int
) -> charts.Chart | None:
    if len(values) < 2 or not any(values):
        return None
    # Every fourth edge has a label, which should be a round number of some unit.
    between_labels = max(values) / (HISTOGRAM_BINS / 4)
    unit = max((unit for unit in units if unit <= 2 * between_labels), default=1)
    width = unit * charts.round_up(between_labels / unit) / 4
    counts = [0] * HISTOGRAM_BINS
    for value in values:
        counts[min(int(value / width), HISTOGRAM_BINS - 1)] += 1
    edges = [label(width * step) for step in range(HISTOGRAM_BINS + 1)]
    return charts.stacked({"Jobs": counts}, edges, columns=True)
