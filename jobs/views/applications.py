"""One job, one of its attempts, or one container."""

from typing import Any

from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import may_see_private
from clustermgr.control import why
from clustermgr.core.states import ENDED_STATES
from jobs import output, run_times, selection
from jobs.models import Application, Container
from jobs.views.actions import offered
from jobs.views.output import output_panel
from jobs.views.timeline import timeline
from nodes.models import Installation

ATTEMPTS_SHOWN = 20
RESULTS_SHOWN = 100


@page(public=True)
def application(request: HttpRequest, name: str) -> HttpResponse:
    job = selection.find_job(name)
    containers = Prefetch("containers", Container.objects.select_related("node").order_by("rank"))
    attempts = job.attempts.prefetch_related(containers).order_by("-number")[:ATTEMPTS_SHOWN]
    context = {
        **_about(request, job, output.latest_container(job)),
        "title": f"Application {name}",
        "live": job.state not in ENDED_STATES,
        "run_seconds": run_times.of_job(job),
        "dependencies": job.cluster.dependencies.order_by("on"),
        "why": why.explain(job),
        "environment": sorted(job.spec.env.items()),
        "attempts": attempts,
        "timeline": timeline(job, private=may_see_private(request.user, job.cluster.owner_id)),
        "actions": offered(request.user, job.cluster, {job.status: 1}),
    }
    return render(request, "jobs/application.html", context)


@page(public=True)
def attempt(request: HttpRequest, name: str) -> HttpResponse:
    attempt = selection.find_attempt(name)
    containers = list(attempt.containers.select_related("node").order_by("rank"))
    context = {
        **_about(request, attempt.application, containers[0] if containers else None),
        "title": f"Application Attempt {name}",
        "live": attempt.ended_at is None,
        "attempt": attempt,
        "run_seconds": run_times.of_attempt(attempt),
        "containers": containers,
    }
    return render(request, "jobs/attempt.html", context)


@page(public=True)
def container(request: HttpRequest, name: str) -> HttpResponse:
    container = selection.find_container(name)
    context = {
        **_about(request, container.attempt.application, container),
        "title": f"Container {name}",
        "live": container.ended_at is None,
        "attempt": container.attempt,
        "run_seconds": run_times.of_container(container),
    }
    return render(request, "jobs/container.html", context)


def _about(request: HttpRequest, job: Application, container: Container | None) -> dict[str, Any]:
    """What all three pages show of the job, and of the container that speaks for it."""
    stamp = Installation.load().stamp
    private = may_see_private(request.user, job.cluster.owner_id)
    context: dict[str, Any] = {"job": job, "container": container, "stamp": stamp}
    if container:
        seconds = run_times.of_container(container)
        context["busy_cpus"] = container.cpu_seconds / seconds if seconds else 0
    if private and container:
        results = (
            container.results.for_owners()
            .exclude(file=None)
            .select_related("file")
            .defer("file__content")
            .order_by("path")
        )
        context["results"] = results[:RESULTS_SHOWN]
        context["output"] = output_panel(request, container, stamp)
    return {**context, "section": "apps", "private": private}
