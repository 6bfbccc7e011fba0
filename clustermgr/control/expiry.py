"""Removing jobs at the end of their lifetime."""

from django.utils import timezone

from jobs.lifecycle import requests
from jobs.lifecycle.ledger import open_ledger
from jobs.lifecycle.requests import Jobs
from jobs.models import Application


def remove_expired() -> None:
    expired = Application.objects.filter(expires_at__lte=timezone.now())
    for cluster_id in expired.values_list("cluster", flat=True).distinct():
        with open_ledger([cluster_id], specs=False) as ledger:
            for cluster in ledger.clusters.values():
                jobs = Jobs(ledger, cluster, expired.filter(cluster=cluster))
                requests.remove(jobs, "Removed at the end of its lifetime.", requests.SCHEDULER)
