"""CPU, memory and GPU hours by user and queue over a period."""

from bisect import bisect
from collections import defaultdict
from datetime import date, datetime, time, timedelta
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone
from django.utils.http import content_disposition_header

from clustermgr.accounts.access import page
from clustermgr.control.queue_choices import one_queue
from clustermgr.core.errors import BadInput, NotFound
from clustermgr.web import charts
from clustermgr.web.forms import cleaned
from jobs import usage_report
from jobs.usage_report import UsageRow

MEASURES = {"cpu_hours": "CPU hours", "memory_gib_hours": "GiB hours", "gpu_hours": "GPU hours"}
PRESETS = {"Today": 1, "7 days": 7, "30 days": 30, "A year": 365}
MAX_DAYS = 3660
ROWS_SHOWN = 50
_DAY = timedelta(days=1)
_LABELS = {"hour": "%H:%M", "day": "%-d %b", "month": "%b %Y"}


class Question(forms.Form):
    first = forms.DateField(required=False)
    last = forms.DateField(required=False)
    user = forms.CharField(required=False)
    queue = forms.CharField(required=False)
    by = forms.ChoiceField(choices={"user": "user", "queue": "queue"}, required=False)
    measure = forms.ChoiceField(choices=MEASURES, required=False)

    def clean(self) -> dict[str, Any]:
        asked, today = self.cleaned_data, timezone.localdate()
        if any(not 2000 <= (asked.get(name) or today).year < 3000 for name in ("first", "last")):
            raise BadInput("Give days from the year 2000 on, such as 2026-03-01.")
        last = asked["last"] = asked.get("last") or today
        first = asked["first"] = asked.get("first") or last - 6 * _DAY
        if last < first:
            raise BadInput(f"The last day, {last}, must be on or after the first, {first}.")
        if (last - first).days >= MAX_DAYS:
            raise BadInput(f"The last day must be within {MAX_DAYS:,} days after the first.")
        asked["by"] = asked.get("by") or "user"
        asked["measure"] = asked.get("measure") or "cpu_hours"
        days = (last - first).days + 1
        asked["period"] = "hour" if days <= 2 else "day" if days <= 93 else "month"
        return asked


@page(public=True)
def usage(request: HttpRequest) -> HttpResponse:
    today = timezone.localdate()
    context: dict[str, Any] = {
        "title": "Usage",
        "section": "usage",
        "presets": {text: today - (days - 1) * _DAY for text, days in PRESETS.items()},
        "today": today,
    }
    try:
        asked = cleaned(Question(request.GET))
        rows = _rows(asked)
    except (BadInput, NotFound) as error:
        # On this page, not an error page, so that the question can be put right.
        status = 404 if isinstance(error, NotFound) else 400
        return render(request, "jobs/usage.html", {**context, "problem": str(error)}, status=status)
    context |= {
        "asked": asked,
        "measures": MEASURES,
        "rows_shown": ROWS_SHOWN,
        "total": usage_report.added(rows),
        "chart": _chart(rows, asked),
        "tables": {by: _totals(rows, by, asked["measure"]) for by in ("user", "queue")},
    }
    return render(request, "jobs/usage.html", context)


@page(public=True)
def usage_csv(request: HttpRequest) -> HttpResponse:
    asked = cleaned(Question(request.GET))
    filename = f"usage-{asked['first']}-{asked['last']}.csv"
    return HttpResponse(
        usage_report.as_csv(_rows(asked)),
        content_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": content_disposition_header(True, filename)},
    )


def _midnight(day: date) -> datetime:
    return timezone.make_aware(datetime.combine(day, time()))


def _rows(asked: dict[str, Any]) -> list[UsageRow]:
    return usage_report.totals(
        ["user", "queue", asked["period"]],
        _midnight(asked["first"]),
        _midnight(asked["last"] + _DAY),
        user=asked["user"] or None,
        queues=one_queue(asked["queue"]) if asked["queue"] else None,
        zone=timezone.get_current_timezone(),
    )


def _totals(rows: list[UsageRow], by: str, measure: str) -> list[tuple[str, float, UsageRow]]:
    """The largest, each with its name and its share."""
    alike: defaultdict[str, list[UsageRow]] = defaultdict(list)
    for row in rows:
        alike[getattr(row, by)].append(row)
    sums = {name: usage_report.added(own) for name, own in alike.items()}
    hours = {name: getattr(row, measure) for name, row in sums.items()}
    whole = sum(hours.values()) or 1
    largest = sorted(hours, key=lambda name: -hours[name])[:ROWS_SHOWN]
    return [(name, hours[name] / whole, sums[name]) for name in largest]


def _chart(rows: list[UsageRow], asked: dict[str, Any]) -> charts.Chart | None:
    # Steps are counted on the wall clock, so that a change to summer time shifts none.
    period, first = asked["period"], datetime.combine(asked["first"], time())
    edges = [first.replace(day=1) if period == "month" else first]
    while edges[-1].date() <= asked["last"]:
        edges.append(_next(edges[-1], period))
    values: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * (len(edges) - 1))
    for row in rows:
        assert row.period is not None
        step = bisect(edges, row.period.replace(tzinfo=None)) - 1
        name = getattr(row, asked["by"]).removeprefix("root.")
        values[name][step] += getattr(row, asked["measure"])
    labels = [f"{edge:{_LABELS[period]}}" for edge in edges[:-1]]
    return charts.stacked(values, labels, columns=True, whole=False)


def _next(start: datetime, period: str) -> datetime:
    if period == "month":
        return (start + 31 * _DAY).replace(day=1)
    return start + (_DAY if period == "day" else timedelta(hours=1))
