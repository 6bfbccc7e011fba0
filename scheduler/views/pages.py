from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import caller, may_see_private
from clustermgr.core.errors import NotFound
from clustermgr.web.templatetags.words import spaced
from jobs.models import JobGroup
from jobs.views.lists import job_table
from scheduler import queue_report
from scheduler.models import SchedulerSettings
from scheduler.policies.config import DEFAULT_PARTITION, Kind
from scheduler.queue_report import Portions, QueueReport, Report
from scheduler.rules_report import rules_for
from scheduler.views.history import history

REASONS_SHOWN = 20
_INDENTS = 4  # the style sheet has this many


class Row(NamedTuple):
    """A queue in the tree. Its bar's lengths are percentages of the cluster, or of a partition."""

    queue: QueueReport
    portions: Portions

    @property
    def indent(self) -> int:
        return min(self.queue.depth, _INDENTS)

    @property
    def borrowed_percent(self) -> float:
        return round(max(0, self.portions.used_percent - self.portions.promised_percent), 2)


@page(public=True)
def scheduler(request: HttpRequest) -> HttpResponse:
    report = queue_report.report()
    kind = Kind.CAPACITY if report.kind is Kind.NONE else report.kind
    partitions = [name for name, size in report.totals.items() if size]
    parts = [("Queues", _rows(report), False)]
    if kind is Kind.CAPACITY and len(partitions) > 1:
        parts += [
            (f"Nodes labelled {name}" if name else "Nodes with no label", _rows(report, name), True)
            for name in partitions
        ]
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
        "rules": rules_for(report, found, caller(request) if request.user.pk else None),
        "labels": report.tree.accessible_labels(found),
        "preempts": report.configuration.settings.preemption.enabled and shown.config.preemptable,
        **job_table(request, final_status="UNDEFINED", queue=found.path),
    }
    return render(request, "scheduler/queue.html", context)


def _rows(report: Report, partition: str | None = None) -> list[Row]:
    rows = [Row(queue, report.portions(queue, partition)) for queue in report.queues.values()]
    # A label's tree leaves out the queues that have no part in it.
    return [
        row
        for row in rows
        if not (partition and row.queue.depth) or row.portions.used or row.portions.promised_percent
    ]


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
