"""Telling the owners of jobs that leave their GPUs idle, and then stopping those jobs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from clustermgr.control import set_aside
from clustermgr.core.units import format_duration
from clustermgr.notifications import outbox
from clustermgr.samples import points
from clustermgr.samples.figures import FRESH
from clustermgr.samples.models import Series
from jobs.lifecycle import requests
from jobs.models import Application, Container
from nodes.models import Node
from scheduler.queues.tree import current_tree

LOOK_SECONDS = 30
IDLE_PERCENT = 5  # a GPU whose mean load is below this is idle
MOST_JOBS_NAMED = 20


class _Job(NamedTuple):
    """A running job with GPUs, in a queue that has a rule."""

    row: Application
    containers: Sequence[Container]
    seconds: int
    only_warn: bool


def warn_and_stop(now: datetime | None = None) -> None:
    now = now or timezone.now()
    newly_warned: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    watched: list[int] = []
    for job in _watched():
        watched += (container.pk for container in job.containers)
        with set_aside.on_failure(job.row.cluster_id, "looking at its GPUs' load"):
            if warning := _judge(job, now):
                newly_warned[job.row.cluster.owner_id, job.row.cluster_id].append(warning)
    # Those have ended, or their queue's rule has.
    outdated = Series.objects.filter(warned_at__isnull=False).exclude(pk__in=watched)
    outdated.update(warning="", warned_at=None)
    for (owner_id, cluster_id), lines in newly_warned.items():
        if len(lines) > MOST_JOBS_NAMED:
            lines[MOST_JOBS_NAMED:] = [f"So it is with {len(lines) - MOST_JOBS_NAMED:,} more."]
        with transaction.atomic():
            outbox.tell(owner_id, f"Job cluster {cluster_id} leaves GPUs idle", "\n".join(lines))


def _watched() -> Iterator[_Job]:
    tree = current_tree()
    rules = {each.pk: rule for each in tree.queues.values() if (rule := tree.idle_gpu_rule(each))}
    if not rules:
        return
    containers = (
        Container.objects.filter(node__in=Node.objects.values("pk"), ended_at=None, attempt__stop=0)
        .exclude(gpu_indexes=[])
        .annotate(queue=F("attempt__application__group__queue"))
        .filter(queue__in=rules)
        .select_related("series", "node", "attempt__application__cluster")
        .defer("attempt__application__cluster__spec_json")
        .order_by("attempt", "rank")
    )
    for _, alike in groupby(containers.iterator(100), lambda each: each.attempt_id):
        ranks = list(alike)
        yield _Job(ranks[0].attempt.application, ranks, *rules[ranks[0].queue])


def _judge(job: _Job, now: datetime) -> str:
    """Return a warning, if it is news."""
    known = next((each.series for each in job.containers if hasattr(each, "series")), None)
    if known is None:
        return ""
    half = job.seconds // 2
    idle = _idle_gpus(job, half, now)
    everyone = sum(len(each.gpu_indexes) for each in job.containers)
    warning = _warning(job, idle, len(idle) == everyone) if idle else ""
    if warning != known.warning:
        series = Series.objects.filter(pk__in=[each.pk for each in job.containers])
        series.update(warning=warning, warned_at=now if idle else None)
        return warning
    # A rule that is new, or a server that was down, must not shorten the notice.
    had_notice = known.warned_at is not None and now >= known.warned_at + timedelta(seconds=half)
    if had_notice and not job.only_warn and len(_idle_gpus(job, job.seconds, now)) == everyone:
        _stop(job)
    return ""


def _idle_gpus(job: _Job, seconds: int, now: datetime) -> list[str]:
    idle = []
    for container in job.containers:
        if not (hasattr(container, "series") and container.started_at):
            continue
        series = container.series
        is_fresh = container.started_at + timedelta(seconds=series.last_second) > now - FRESH
        if is_fresh and series.last_second >= seconds:
            known = points.read(series.older, series.recent)
            idle += [
                f"GPU {index} of {container.node.name}"
                for index in container.gpu_indexes
                if points.gpu_load(known, index, seconds) < IDLE_PERCENT
            ]
    return idle


def _warning(job: _Job, idle: list[str], is_all: bool) -> str:
    named = ", ".join(idle[:8]) + (f" and {len(idle) - 8} more" if len(idle) > 8 else "")
    said = (
        f"Job {job.row.job_id} has left {named} idle, under {IDLE_PERCENT}% load on average, "
        f"for {format_duration(job.seconds // 2)}."
    )
    if not is_all:
        return f"{said} It goes on while it uses any of its GPUs. Ask for fewer next time."
    if job.only_warn:
        return f"{said} Others could use what it holds."
    return f"{said} Its queue stops a job whose GPUs are idle for {format_duration(job.seconds)}."


def _stop(job: _Job) -> None:
    reason = (
        f"Removed, because its GPUs were idle, under {IDLE_PERCENT}% load on average, for "
        f"{format_duration(job.seconds)}, which is its queue's limit. Do work that needs no GPU "
        "in a job of its own."
    )
    with set_aside.locked(job.row.cluster_id) as every:
        if every:
            rows = every.rows.filter(pk=job.row.pk, attempt_count=job.row.attempt_count)
            requests.remove(every._replace(rows=rows), reason, requests.SCHEDULER)
