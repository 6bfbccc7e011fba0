"""The pages that belong to no one app."""

from django.conf import settings
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from clustermgr.accounts.access import login_command, page, server_address
from clustermgr.control import retention
from clustermgr.core.version import VERSION
from clustermgr.quotas import room
from nodes.models import Installation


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
        "floor_bytes": room.disk().floor_bytes,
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
