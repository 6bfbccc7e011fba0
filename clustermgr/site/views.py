"""The pages that belong to no one app."""

from urllib.parse import urlencode

from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from clustermgr.accounts.access import login_command, page, server_address
from clustermgr.control import retention
from clustermgr.control.queue_choices import queues_named
from clustermgr.core.errors import BadInput
from clustermgr.core.ids import parse_job_ranges, parse_yarn_id
from clustermgr.core.version import VERSION
from nodes.models import Installation, Node

_ROUTES_BY_KIND = {"application": "application", "appattempt": "attempt", "container": "container"}


@page(public=True)
def home(request: HttpRequest) -> HttpResponse:
    return redirect("applications")


@page(public=True)
def about(request: HttpRequest) -> HttpResponse:
    major, minor = divmod(connection.pg_version, 10_000)  # type: ignore[attr-defined]
    context = {
        "title": "About the Cluster",
        "section": "about",
        "live": False,
        "installation": Installation.load(),
        "version": VERSION,
        "database": f"PostgreSQL {major}.{minor}",
        "disk": retention.disk_use(),
        "retention_days": settings.RETENTION_DAYS,
        "node_timeout_seconds": settings.NODE_TIMEOUT_SECONDS,
        "public_read": settings.PUBLIC_READ,
    }
    return render(request, "web/about.html", context)


@page(public=True)
def submit(request: HttpRequest) -> HttpResponse:
    context = {
        "title": "Application Submission Not Allowed",
        "section": "submit",
        "server": server_address(request),
        "login": login_command(request),
        "pin": settings.CERTIFICATE_PIN,
    }
    return render(request, "web/submit.html", context)


@page(public=True)
def search(request: HttpRequest) -> HttpResponse:
    text = request.GET.get("q", "").strip()[:255]
    return redirect(_page_of_id(text) or _page_of_name(text))


def _page_of_id(text: str) -> str | None:
    if named := parse_yarn_id(text):
        return reverse(_ROUTES_BY_KIND[named.kind], args=[text])
    try:
        jobs, *more = parse_job_ranges(text)
    except BadInput:
        return None
    if more or jobs.first != jobs.last:
        return _list("applications", ids=text)
    return reverse("job-cluster" if jobs.first is None else "application", args=[jobs])


def _page_of_name(text: str) -> str:
    """What is neither a node, a user nor a queue is looked for in job clusters' names."""
    if not text:
        return reverse("applications")
    if Node.objects.filter(name=text.removesuffix(":0")).exists():
        return reverse("node", args=[text.removesuffix(":0")])
    if User.objects.filter(username=text).exists():
        return _list("job-clusters", owner=text)
    if queue := queues_named(text).first():
        return reverse("queue", args=[queue.path])
    return _list("job-clusters", name=text)


def _list(route: str, **parameters: str) -> str:
    return f"{reverse(route)}?{urlencode(parameters)}"
