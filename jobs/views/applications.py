"""One job, one of its attempts, or one container."""

from typing import Any, NamedTuple

from django.db.models import F, Prefetch
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import may_see_private
from clustermgr.control import why
from clustermgr.core.states import ENDED_STATES, EventType, State
from jobs import output, run_times, selection, summary
from jobs.models import Application, Container, Event
from jobs.views.actions import offered
from jobs.views.output import output_panel
from nodes.models import Installation

ATTEMPTS_SHOWN = 20
EVENTS_SHOWN = 40
RESULTS_SHOWN = 100
_EVENT_WORDS = {
    EventType.SUBMIT: ("Submitted", "idle"),
    EventType.EXECUTE: ("Started", "running"),
    EventType.JOB_EVICTED: ("Ended, to run again", "warning"),
    EventType.JOB_ABORTED: ("Removed", "removed"),
    EventType.JOB_HELD: ("Held", "held"),
    EventType.JOB_RELEASED: ("Released", "idle"),
    EventType.JOB_READY: ("What it waited for ended", "idle"),
    EventType.JOB_REOPENED: ("Retried", "idle"),
    EventType.JOB_EDITED: ("Edited", "idle"),
}


class Step(NamedTuple):
    event: Event
    words: str
    tone: str


@page(public=True)
def application(request: HttpRequest, name: str) -> HttpResponse:
    job = selection.find_job(name)
    containers = Prefetch("containers", Container.objects.select_related("node").order_by("rank"))
    attempts = job.attempts.prefetch_related(containers).order_by("-number")[:ATTEMPTS_SHOWN]
    # By the bare column, PostgreSQL would walk back through all of the job cluster's events.
    events = list(summary.timeline(job).order_by(-F("number"))[:EVENTS_SHOWN])
    context = {
        **_about(request, job, output.latest_container(job)),
        "title": f"Application {name}",
        "live": job.state not in ENDED_STATES,
        "run_seconds": run_times.of_job(job),
        "dependencies": job.cluster.dependencies.order_by("on"),
        "why": why.explain(job),
        "environment": sorted(job.spec.env.items()),
        "attempts": attempts,
        "timeline": [_step(event) for event in reversed(events)],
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
        results = container.results.exclude(file=None).select_related("file").order_by("path")
        context["results"] = results[:RESULTS_SHOWN]
        context["output"] = output_panel(request, container, stamp)
    return {**context, "section": "apps", "private": private}


def _step(event: Event) -> Step:
    if event.type != EventType.JOB_TERMINATED:
        return Step(event, *_EVENT_WORDS[EventType(event.type)])
    if event.state == State.FINISHED:
        return Step(event, "Finished", "finished")
    return Step(event, "Failed", "failed")
