"""What jobs have a time for: to begin, to run again after a pause, and to be removed."""

from collections.abc import Callable

from django.db.models import QuerySet
from django.utils import timezone

from clustermgr.control import set_aside
from jobs.lifecycle import requests
from jobs.lifecycle.requests import Jobs
from jobs.models import Application, JobCluster


def remove_expired() -> None:
    reason = "Removed at the end of its lifetime."
    _for_each(
        Application.objects.filter(expires_at__lte=timezone.now()),
        "ending its jobs' lifetime",
        lambda jobs: requests.remove(jobs, reason, requests.SCHEDULER),
    )


def end_back_offs() -> None:
    """And the wait for a time to begin. After downtime, a window may have closed already."""
    now = timezone.now()
    _for_each(
        Application.objects.filter(start_by__lt=now), "ending a window", requests.close_window
    )
    due = Application.objects.filter(not_before__lte=now)
    _for_each(due, "ending a pause", requests.end_deferral)


def _for_each(due: QuerySet[Application], task: str, act: Callable[[Jobs], object]) -> None:
    ids = list(due.values_list("cluster", flat=True).distinct())
    clusters = JobCluster.objects.filter(pk__in=ids, set_aside="").order_by("pk")
    for cluster_id in clusters.values_list("pk", flat=True):
        with set_aside.on_failure(cluster_id, task), set_aside.locked(cluster_id) as jobs:
            if jobs:
                act(jobs._replace(rows=due.filter(cluster=cluster_id)))
