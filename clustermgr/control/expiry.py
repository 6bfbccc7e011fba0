"""What jobs have a time for: the end of their lifetime, and the end of a back-off."""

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
    due = Application.objects.filter(not_before__lte=timezone.now())
    _for_each(due, "ending a back-off", requests.end_back_off)


def _for_each(due: QuerySet[Application], task: str, act: Callable[[Jobs], object]) -> None:
    ids = list(due.values_list("cluster", flat=True).distinct())
    clusters = JobCluster.objects.filter(pk__in=ids, set_aside="").order_by("pk")
    for cluster_id in clusters.values_list("pk", flat=True):
        with set_aside.on_failure(cluster_id, task), set_aside.locked(cluster_id) as jobs:
            if jobs:
                act(jobs._replace(rows=due.filter(cluster=cluster_id)))
