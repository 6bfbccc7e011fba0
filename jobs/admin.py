"""Jobs are read-only here. Their actions lead to the same confirmation as on the pages."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse

from clustermgr.accounts.admin_base import LISTED_ROWS, HistoryAdmin, chosen, link, link_to
from clustermgr.core.errors import ClusterError
from jobs import selection
from jobs.models import (
    Application,
    Attempt,
    Container,
    Dependency,
    Event,
    GpuLease,
    JobCluster,
    JobGroup,
    OutputChunk,
    Result,
    StoredFile,
    Usage,
)
from jobs.views.actions import ACTIONS


def _job_action(name: str) -> Callable[..., HttpResponse]:
    @admin.action(description=f"{name.title()} the selected %(verbose_name_plural)s")
    def action(_: HistoryAdmin, request: HttpRequest, rows: QuerySet[Any]) -> HttpResponse:
        ids = [row.job_id if isinstance(row, Application) else str(row.pk) for row in chosen(rows)]
        query = urlencode({"ids": ",".join(ids), "back": request.get_full_path()})
        return redirect(f"{reverse('act', args=[name])}?{query}")

    action.__name__ = name
    return action


def _below(text: str, model: str, **lookups: object) -> str:
    return link(text, f"admin:jobs_{model}_changelist", query=f"?{urlencode(lookups)}")


class ByJobAdmin(HistoryAdmin):
    """Searched by id, which has an index. `search_fields` names the way to the job."""

    search_help_text = "A job cluster (12), a job (12.3), a range (12.3-7) or a YARN id."

    def get_search_results(
        self, request: HttpRequest, rows: QuerySet[Any], text: str
    ) -> tuple[QuerySet[Any], bool]:
        if not text.strip():
            return rows, False
        try:
            ranges = selection.parse(text.split())
        except ClusterError as error:
            messages.warning(request, str(error))
            return rows.none(), False
        (field,) = self.search_fields
        if field == "cluster":
            return rows.filter(**{f"{field}__in": [jobs.cluster for jobs in ranges]}), False
        jobs = selection.matching(ranges)
        if self.model is Application:
            return rows & jobs, False
        ids = list(jobs.order_by("-cluster", "-index").values_list("pk", flat=True)[:LISTED_ROWS])
        return rows.filter(**{f"{field}__in": ids}), False


@admin.register(JobCluster)
class JobClusterAdmin(HistoryAdmin):
    list_display = [
        *("id", "name", "owned_by", "queue", "size", "running_count", "finished_count"),
        *("failed_count", "submitted_at", "ended_at", "contents"),
    ]
    list_display_links = ["id", "name"]
    list_filter = [("ended_at", admin.EmptyFieldListFilter), "submitted_at", "queue"]
    list_select_related = ["owner", "queue"]
    search_fields = ["name", "owner__username__exact"]
    search_help_text = "An id, an owner, or part of a name."
    exclude = ["files"]
    actions = [_job_action(name) for name in ACTIONS]

    def get_search_results(
        self, request: HttpRequest, rows: QuerySet[Any], text: str
    ) -> tuple[QuerySet[Any], bool]:
        if text.isascii() and text.isdecimal() and len(text) < 19:
            return rows.filter(pk=text), False
        return super().get_search_results(request, rows, text)

    @admin.display(description="Owner")
    def owned_by(self, cluster: JobCluster) -> str:
        return link_to(cluster.owner)

    def contents(self, cluster: JobCluster) -> str:
        return _below("Jobs", "application", q=cluster.pk)

    def view_on_site(self, cluster: JobCluster) -> str:
        return reverse("job-cluster", args=[cluster.pk])


@admin.register(Application)
class ApplicationAdmin(ByJobAdmin):
    list_display = [
        *("job_id", "job_cluster", "owner", "queue", "state", "status", "ending", "exit_code"),
        *("started_at", "ended_at", "runs"),
    ]
    list_filter = ["state"]
    list_select_related = ["cluster__owner", "group__queue"]
    search_fields = ["pk"]
    actions = [_job_action(name) for name in ACTIONS]

    def job_cluster(self, job: Application) -> str:
        return link(job.cluster.name, "admin:jobs_jobcluster_change", job.cluster_id)

    def owner(self, job: Application) -> str:
        return link_to(job.cluster.owner)

    def queue(self, job: Application) -> str:
        return link_to(job.group.queue)

    @admin.display(description="Attempts")
    def runs(self, job: Application) -> str:
        return _below(str(job.attempt_count), "attempt", q=job.job_id)

    def view_on_site(self, job: Application) -> str:
        return reverse("application", args=[job.job_id])


@admin.register(Attempt)
class AttemptAdmin(ByJobAdmin):
    list_display = ["id", "job", "number", "state", "ending", "placed_at", "ended_at", "contents"]
    list_filter = [("ended_at", admin.EmptyFieldListFilter)]
    list_select_related = ["application"]
    search_fields = ["application"]

    def job(self, attempt: Attempt) -> str:
        return link_to(attempt.application)

    def contents(self, attempt: Attempt) -> str:
        return _below("Containers", "container", attempt=attempt.pk)


@admin.register(Container)
class ContainerAdmin(ByJobAdmin):
    list_display = [
        *("id", "job", "rank", "ran_on", "state", "booked", "ending", "exit_code"),
        *("peak_memory_mib", "started_at", "ended_at"),
    ]
    list_filter = [("ended_at", admin.EmptyFieldListFilter)]
    list_select_related = ["attempt__application", "node"]
    search_fields = ["attempt__application"]

    def job(self, container: Container) -> str:
        return link_to(container.attempt.application)

    @admin.display(description="Node")
    def ran_on(self, container: Container) -> str:
        return link_to(container.node)


@admin.register(JobGroup)
class JobGroupAdmin(ByJobAdmin):
    list_display = [
        "id",
        "job_cluster",
        "queue",
        "priority",
        "request",
        "waiting",
        "running",
        "reason",
    ]
    list_filter = ["queue"]
    list_select_related = ["cluster", "queue"]
    search_fields = ["cluster"]

    def job_cluster(self, group: JobGroup) -> str:
        return link_to(group.cluster)


@admin.register(Event)
class EventAdmin(ByJobAdmin):
    list_display = ["id", "job_cluster", "number", "type", "first", "last", "state", "at", "detail"]
    list_filter = ["type"]
    list_select_related = ["cluster"]
    search_fields = ["cluster"]

    def job_cluster(self, event: Event) -> str:
        return link_to(event.cluster)


@admin.register(Dependency)
class DependencyAdmin(ByJobAdmin):
    list_display = ["id", "job_cluster", "waits_for", "needs_success"]
    list_filter = ["needs_success"]
    list_select_related = ["cluster", "on"]
    search_fields = ["cluster"]

    def job_cluster(self, dependency: Dependency) -> str:
        return link_to(dependency.cluster)

    def waits_for(self, dependency: Dependency) -> str:
        return link_to(dependency.on)


@admin.register(GpuLease)
class GpuLeaseAdmin(HistoryAdmin):
    list_display = ["id", "node", "index", "job"]
    list_select_related = ["node", "container__attempt__application"]
    search_fields = ["node__name"]

    def job(self, lease: GpuLease) -> str:
        return link_to(lease.container.attempt.application)


@admin.register(OutputChunk)
class OutputChunkAdmin(ByJobAdmin):
    list_display = ["id", "job", "stream", "offset"]
    list_filter = ["stream"]
    list_select_related = ["container__attempt__application"]
    search_fields = ["container__attempt__application"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[OutputChunk]:
        return super().get_queryset(request).defer("data")

    def job(self, chunk: OutputChunk) -> str:
        job = chunk.container.attempt.application
        return link(job, "application", job.job_id)


@admin.register(Result)
class ResultAdmin(ByJobAdmin):
    list_display = ["id", "job", "path", "download"]
    list_select_related = ["container__attempt__application"]
    search_fields = ["container__attempt__application"]

    def job(self, result: Result) -> str:
        return link_to(result.container.attempt.application)

    def download(self, result: Result) -> str | None:
        return link("Download", "download-result", result.pk) if result.file_id else None


@admin.register(StoredFile)
class StoredFileAdmin(HistoryAdmin):
    list_display = ["digest", "size", "uploaded_at"]
    list_filter = ["uploaded_at"]
    search_fields = ["digest__startswith"]
    ordering = ["-uploaded_at"]


@admin.register(Usage)
class UsageAdmin(HistoryAdmin):
    list_display = ["hour", "user", "queue", "cpu_seconds", "memory_mib_seconds", "gpu_seconds"]
    list_filter = ["hour", "queue"]
    list_select_related = ["user", "queue"]
    search_fields = ["user__username__exact"]
