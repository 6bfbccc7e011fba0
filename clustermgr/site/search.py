"""The search box, which leads to the page of whatever is named."""

from urllib.parse import urlencode

from django.contrib import messages
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.html import format_html

from clustermgr.accounts.access import page
from clustermgr.control.queue_choices import queues_named
from clustermgr.core.errors import BadInput
from clustermgr.core.ids import parse_job_ranges, parse_yarn_id
from jobs import selection
from jobs.filters import ApplicationFilter
from jobs.models import Application, JobCluster
from nodes.models import Node

_ROUTES_BY_KIND = {"application": "application", "appattempt": "attempt", "container": "container"}


@page(public=True)
def search(request: HttpRequest) -> HttpResponse:
    text = request.GET.get("q", "").strip()[:255]
    if not text:
        return redirect("applications")
    if named := parse_yarn_id(text):
        return redirect(_ROUTES_BY_KIND[named.kind], text)
    by_id, exists = _page_of_id(text)
    by_name = _list("job-clusters", name=text)
    if by_id and exists:
        if JobCluster.objects.filter(name=text).exists():
            also = 'Or did you mean <a href="{}">the job clusters named "{}"</a>?'
            messages.info(request, format_html(also, by_name, text))
        return redirect(by_id)
    # A number may also be a name or a sweep value, such as 2024 or 0.1.
    return redirect(_page_of_name(text) or _page_of_value(request, text) or by_id or by_name)


def _page_of_id(text: str) -> tuple[str | None, bool]:
    """The page, if the text reads as an id, and whether there is such a job."""
    try:
        jobs, *more = ranges = parse_job_ranges(text)
    except BadInput:
        return None, False
    if more or jobs.first != jobs.last:
        address = _list("applications", ids=text)
    else:
        address = reverse("job-cluster" if jobs.first is None else "application", args=[jobs])
    return address, selection.matching(ranges).exists()


def _page_of_name(text: str) -> str | None:
    if Node.objects.filter(name=text.removesuffix(":0")).exists():
        return reverse("node", args=[text.removesuffix(":0")])
    if User.objects.filter(username__iexact=text).exists():
        return _list("job-clusters", owner=text)
    if queue := queues_named(text).first():
        return reverse("queue", args=[queue.path])
    if JobCluster.objects.filter(name__icontains=text).exists():
        return _list("job-clusters", name=text)
    return None


def _page_of_value(request: HttpRequest, text: str) -> str | None:
    jobs = ApplicationFilter({"value": text}, Application.objects.all(), request=request)
    return _list("applications", value=text) if jobs.is_valid() and jobs.qs.exists() else None


def _list(route: str, **parameters: str) -> str:
    return f"{reverse(route)}?{urlencode(parameters)}"
