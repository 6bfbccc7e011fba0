"""Applying HTCondor's periodic_hold, periodic_release and periodic_remove."""

import time

from django.db.models import Q, QuerySet

from clustermgr.control import set_aside
from clustermgr.core.expressions import Ad, parse
from clustermgr.core.states import LIVE_STATES
from jobs import chains, summary
from jobs.ads import job_ad
from jobs.lifecycle import requests
from jobs.lifecycle.stages import HoldCode
from jobs.lifecycle.verdict import hold_terms
from jobs.models import Application, JobCluster

# Jobs that agree in these have the same ad but for ProcId, so one can answer for them all.
_AD_COLUMNS = (
    *("group", "state", "state_since", "hold_code", "hold_subcode", "attempt_count"),
    *("started_at", "exit_code", "signal", "peak_memory_mib", "changes"),
)


def apply_periodic_policies() -> None:
    clusters = JobCluster.objects.filter(ended_at=None, has_periodic_policy=True, set_aside="")
    for cluster in clusters.select_related("owner").order_by("pk"):
        with set_aside.on_failure(cluster.pk, "applying its periodic policy"):
            _apply_to(cluster)


def _apply_to(cluster: JobCluster) -> None:
    live = summary.jobs_in(cluster, *LIVE_STATES)
    said = f"{cluster.spec.policy} {cluster.spec.attributes}".lower()
    one_by_one = "procid" in said or live.filter(changes__icontains="procid").exists()
    columns = (*_AD_COLUMNS, "index") if one_by_one else _AD_COLUMNS
    may_release = chains.obstacle(cluster) is None  # or it would be held again, for ever
    for job in live.select_related("group").order_by(*columns).distinct(*columns).iterator():
        job.cluster = cluster
        alike = live.filter(*(_same(job, column) for column in columns))
        _apply_policy(job, alike, may_release=may_release)


def _same(job: Application, column: str) -> Q:
    value = getattr(job, column)
    return Q(**{f"{column}__isnull": True} if value is None else {column: value})


def _apply_policy(job: Application, alike: QuerySet[Application], *, may_release: bool) -> None:
    """`alike` names the state that was judged, so a job that has moved on since is left alone."""
    policy = job.spec.policy
    if policy is None:
        return
    ad, now, is_held = job_ad(job), time.time(), job.hold_code is not None
    removes = _holds(policy.periodic_remove, ad, now)
    holds = not is_held and _holds(policy.periodic_hold, ad, now)
    # As in HTCondor, a policy never undoes a person's own hold.
    may_release = may_release and is_held and job.hold_code != HoldCode.USER
    releases = may_release and _holds(policy.periodic_release, ad, now)
    if not (removes or holds or releases):
        return
    with set_aside.locked(job.cluster_id) as every:
        if every is None:
            return
        jobs = every._replace(rows=alike)
        if removes:
            reason = f"Removed, because periodic_remove is true: {policy.periodic_remove}"
            requests.remove(jobs, reason, requests.SCHEDULER)
        elif holds:
            reason, subcode = hold_terms(policy, "periodic_hold", ad, now)
            requests.hold(jobs, reason, requests.SCHEDULER, HoldCode.JOB_POLICY, subcode)
        else:
            jobs = jobs._replace(rows=alike.exclude(chains.doomed(jobs.cluster)))
            requests.release(
                jobs, "Released, because periodic_release is true.", requests.SCHEDULER
            )


def _holds(expression: str | None, ad: Ad, now: float) -> bool:
    return expression is not None and parse(expression).holds(ad, {}, now=now)
