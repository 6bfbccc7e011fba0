"""Starting or holding the job clusters that wait for others."""

from collections.abc import Collection

from jobs.lifecycle import requests
from jobs.lifecycle.ledger import open_ledger
from jobs.lifecycle.requests import Jobs
from jobs.lifecycle.stages import HoldCode
from jobs.models import Application


def follow_dependencies(cluster_ids: Collection[int]) -> None:
    """Let job clusters start whose wait is over, and hold those whose wait can never be."""
    with open_ledger(cluster_ids, specs=False) as ledger:
        for cluster in ledger.clusters.values():
            jobs = Jobs(ledger, cluster, Application.objects.filter(cluster=cluster))
            dependencies = list(cluster.dependencies.select_related("on"))
            if all(dependency.is_met for dependency in dependencies):
                requests.unblock(jobs)
            elif obstacle := next(filter(None, (each.obstacle for each in dependencies)), None):
                requests.hold(jobs, obstacle, requests.SCHEDULER, HoldCode.JOB_POLICY)
