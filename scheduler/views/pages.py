from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import may_see_private
from clustermgr.core.errors import NotFound
from clustermgr.core.resources import Resources
from clustermgr.web.templatetags.words import spaced
from jobs.models import JobGroup
from jobs.views.lists import job_table
from scheduler import queue_report
from scheduler.models import SchedulerSettings
from scheduler.policies.config import DEFAULT_PARTITION, Kind
from scheduler.queue_report import QueueReport, Report, fraction_of
from scheduler.views.history import history

REASONS_SHOWN = 20
_INDENTS = 4  # the style sheet has this many


class Row(NamedTuple):
    """A queue in the tree. Its bar's lengths are percentages of the cluster, or of a partition."""

    queue: QueueReport
    indent: int
    used: Resources
    promised: Resources  # the guarantee, or the fair share
    maximum: Resources
    used_percent: float
    promised_percent: float
    maximum_percent: float
    steady_percent: float

    @property
    def borrowed_percent(self) -> float:
        return round(max(0, self.used_percent - self.promised_percent), 2)


@page(public=True)
def scheduler(request: HttpRequest) -> HttpResponse:
    report = queue_report.report()
    kind = Kind.CAPACITY if report.kind is Kind.NONE else report.kind
    partitions = [name for name, size in report.totals.items() if size]
    if kind is Kind.CAPACITY and len(partitions) > 1:
        parts = [
            (f"Nodes labelled {name}" if name else "Nodes with no label", _rows(report, name), True)
            for name in partitions
        ]
    else:
        parts = [("Queues", _rows(report), False)]
    context = {
        "title": SchedulerSettings.Kind(kind).label,
        "section": "scheduler",
        "live": True,
        "kind": kind,
        "parts": parts,
        **job_table(request, final_status="UNDEFINED"),
    }
    return render(request, "scheduler/scheduler.html", context)


@page(public=True)
def queue(request: HttpRequest, name: str = "") -> HttpResponse:
    report = queue_report.report()
    context: dict[str, Any] = {"section": "scheduler", "kind": report.kind}
    if not name:
        context |= {"title": "Queue unknown", "rows": _rows(report)}
        return render(request, "scheduler/no_queue.html", context)
    found = report.tree.find(name)
    if found.path not in report.queues:
        raise NotFound(f"Queue {found} is retired. The usage page still has its history.")
    shown = report.queues[found.path]
    rows = [row for row in _rows(report) if f"{row.queue.path}.".startswith(f"{found.path}.")]
    groups = JobGroup.objects.filter(
        queue__in=[row.queue.queue for row in rows], cluster__ended_at=None
    )
    context |= {
        "title": f"Queue {name}",
        "live": True,
        "queue": shown,
        "rows": rows,
        "unlabelled_maximum": shown.shares[DEFAULT_PARTITION].maximum,
        "users": sorted(shown.users.values(), key=lambda user: (-user.used.cpus, user.name)),
        "reasons": _reasons(request, groups),
        "history": history(request.GET, found.path),
        "default_memory_mib": report.tree.default_memory_mib(found),
        "lifetime_seconds": report.tree.lifetime_seconds(found),
        "largest_container": report.tree.inherited(found, "largest_container"),
        "labels": report.tree.accessible_labels(found),
        "preempts": report.configuration.settings.preemption.enabled and shown.config.preemptable,
        "rights": {right: _granted(report, shown, right) for right in ("submit", "administer")},
        **job_table(request, final_status="UNDEFINED", queue=found.path),
    }
    return render(request, "scheduler/queue.html", context)


def _rows(report: Report, partition: str | None = None) -> list[Row]:
    whole = report.total if partition is None else report.totals[partition]
    rows = []
    for queue in report.queues.values():
        if partition is None:
            promised = queue.guarantee if queue.fair_share is None else queue.fair_share
            amounts = (queue.used, promised, queue.maximum)
        else:
            share = queue.shares[partition]
            amounts = (queue.use_in(partition).used, share.guarantee, share.maximum)
            if partition and queue.depth and not (amounts[0] or amounts[1]):
                continue  # it has no part in this label
        parts = (*amounts, queue.steady_fair_share or Resources())
        percents = (round(100 * min(1, fraction_of(part, whole)), 2) for part in parts)
        rows.append(Row(queue, min(queue.depth, _INDENTS), *amounts, *percents))
    return rows


def _reasons(request: HttpRequest, groups: QuerySet[JobGroup]) -> list[tuple[JobGroup, str]]:
    """A reason may quote a job's folder or requirements, so others see only its kind."""
    waiting = groups.filter(waiting__gt=0).exclude(reason="").order_by("-waiting", "pk")
    shown = waiting.select_related("cluster").defer("cluster__spec_json")[:REASONS_SHOWN]
    return [
        (group, group.reason)
        if may_see_private(request.user, group.cluster.owner_id)
        else (group, spaced(group.reason_code))
        for group in shown
    ]


def _granted(report: Report, queue: QueueReport, right: str) -> list[str]:
    names: set[str] = set()
    for ancestor in report.tree.lineage(queue.queue):
        names.update(getattr(ancestor, f"{right}_users"))
        names.update(f"group {name}" for name in getattr(ancestor, f"{right}_groups"))
    return ["Everyone"] if "*" in names else sorted(names)
