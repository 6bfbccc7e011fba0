"""The list of schedules, and one schedule with its runs."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import caller, may_see_private
from clustermgr.core.errors import BadInput
from clustermgr.schedules import keeping
from clustermgr.schedules.filters import ScheduleFilter
from clustermgr.schedules.models import Run, Schedule
from clustermgr.web.tables import filtered, table

_ACTIONS = {
    "pause": (keeping.pause, "Paused"),
    "resume": (keeping.resume, "Resumed"),
    "remove": (keeping.remove, "Removed"),
}


@page(public=True)
def schedules(request: HttpRequest) -> HttpResponse:
    rows = filtered(ScheduleFilter, request, Schedule.objects.listed())
    listed = table(rows, request.GET, key="-id", sorts={})
    context = {"title": "Schedules", "section": "schedules", "live": True, "table": listed}
    return render(request, "schedules/schedules.html", context)


@page(public=True, posts=True)
def schedule(request: HttpRequest, number: int) -> HttpResponse:
    found = keeping.find(number)
    if request.method == "POST":
        if (name := request.POST.get("action")) not in _ACTIONS:
            raise BadInput(f"Choose one of {', '.join(_ACTIONS)}.")
        act, done = _ACTIONS[name]
        act(found, caller(request))
        messages.success(request, f"{done} schedule {number}.")
        return redirect("schedules" if name == "remove" else request.path)
    private = may_see_private(request.user, found.owner_id)
    context = {
        "title": str(found),
        "section": "schedules",
        "live": not found.paused,
        "schedule": found,
        "private": private,
        "command": keeping.submission_of(found).command if private else None,
        "is_removing": private and "remove" in request.GET,
        "runs": Run.objects.listed().filter(schedule=found),
    }
    return render(request, "schedules/schedule.html", context)
