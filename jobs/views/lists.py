"""The tables of jobs and of job clusters, which several pages show."""

from collections.abc import Iterable
from typing import Any

from django.db.models import F
from django.db.models.functions import Lower
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import may_see_private
from clustermgr.core.errors import NotFound
from clustermgr.core.states import TRANSIENT_STATES, State
from clustermgr.web.tables import Sorts, filtered, table
from jobs import run_times, summary
from jobs.filters import ApplicationFilter, JobClusterFilter
from jobs.models import Application, JobCluster

_JOB_SORTS: Sorts = {
    "name": Lower("cluster__name"),
    "owner": Lower("cluster__owner__username"),
    "queue": Lower("group__queue__path"),
    "state": F("state"),
    "started": F("started_at"),
    "run": F("run_time"),
    "memory": F("peak_memory_mib"),
}
_CLUSTER_SORTS: Sorts = {
    "name": Lower("name"),
    "owner": Lower("owner__username"),
    "queue": Lower("queue__path"),
    "completed": F("finished_count"),
    "running": F("running_count"),
    "failed": F("failed_count"),
    "ended": F("ended_at"),
}


def job_table(request: HttpRequest, key: str = "-id", **fixed: str) -> dict[str, Any]:
    """What jobs/job_table.html needs. `fixed` are filters that the query string cannot change."""
    jobs = filtered(ApplicationFilter, request, Application.objects.all(), **fixed)
    jobs = jobs.annotate(run_time=run_times.of_jobs())
    jobs = jobs.select_related("cluster__owner", "group__queue").defer("cluster__spec_json")
    listed = table(jobs, request.GET, key=key, sorts=_JOB_SORTS)
    owners = _open_owners(request, (job.cluster for job in listed.rows))
    return {"table": listed, "open_owners": owners}


def _open_owners(request: HttpRequest, clusters: Iterable[JobCluster]) -> set[int]:
    """The owners whose private details this reader may see."""
    return {each.owner_id for each in clusters if may_see_private(request.user, each.owner_id)}


@page(public=True)
def applications(request: HttpRequest, state: str = "") -> HttpResponse:
    state, states = state.upper(), (*TRANSIENT_STATES, *State)
    if state and state not in states:
        raise NotFound(f'"{state}" is not a job state. They are {", ".join(states)}.')
    fixed = {"states": state} if state else {}
    context = {
        "title": "Applications",
        "section": "apps",
        "live": True,
        "state": state,
        "states": [name for name in states if name == state or name not in TRANSIENT_STATES],
        **job_table(request, **fixed),
    }
    return render(request, "jobs/applications.html", context)


@page(public=True)
def job_clusters(request: HttpRequest) -> HttpResponse:
    clusters = JobCluster.objects.select_related("owner", "queue").defer("spec_json")
    clusters = filtered(JobClusterFilter, request, clusters).annotate(queues=summary.queue_paths())
    listed = table(clusters, request.GET, key="-id", sorts=_CLUSTER_SORTS)
    context = {
        "title": "Job clusters",
        "section": "clusters",
        "live": True,
        "table": listed,
        "open_owners": _open_owners(request, listed.rows),
    }
    return render(request, "jobs/job_clusters.html", context)
