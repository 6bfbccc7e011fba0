"""After any history, every surface gives the figures of what really ran."""

import csv
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from django.test import Client

from clustermgr.cli import wording
from clustermgr.core.units import format_duration
from clustermgr.web.zones import ZONE_COOKIE
from jobs import run_times
from jobs.models import Application
from tests.api.callers import client_of
from tests.jobs.history import QUEUES, History
from tests.pages.reading import listed, words
from tests.yarn.calls import Yarn

# Each history crosses a midnight or two. The first also crosses a month's end, the next two a
# change of the clocks, and the last a change by half an hour.
CASES = [
    ("Asia/Kathmandu", datetime(2031, 1, 31, 9, 7, 3, tzinfo=UTC)),
    ("America/St_Johns", datetime(2031, 11, 1, 22, 41, tzinfo=UTC)),
    ("Europe/Paris", datetime(2031, 3, 29, 17, 59, 59, tzinfo=UTC)),
    ("Australia/Lord_Howe", datetime(2031, 4, 5, 8, 20, tzinfo=UTC)),
]
STEPS, STEPS_PER_CHECK = 24, 12


@pytest.mark.parametrize(("seed", "zone", "start"), [(n, *case) for n, case in enumerate(CASES)])
def test_every_surface_tells_what_ran(pool, monkeypatch, seed, zone, start):
    history = History(pool, monkeypatch, seed, start)
    api, yarn, pages = client_of(pool.admin), Yarn(pool.admin), Client()
    pages.cookies[ZONE_COOKIE] = zone
    for step in range(1, STEPS + 1):
        history.step()
        history.now += timedelta(seconds=61)
        rows = {row["id"]: row for row in api.read("applications/")["results"]}
        assert {name: row["run_seconds"] for name, row in rows.items()} == pytest.approx(
            {name: history.run_seconds(name) for name in history.jobs}
        )
        check_shares(api)
        if step % STEPS_PER_CHECK == 0:
            pages.force_login(pool.admin)
            check_jobs(history, rows, api, yarn, pages)
            check_usage(history, ZoneInfo(zone), api, pages)
    assert all(history.cpu_seconds(queue=queue) for queue in QUEUES)


def check_jobs(history, rows, api, yarn, pages):
    jobs = Application.objects.order_by("-pk")
    for job, app in zip(
        jobs, sorted(yarn.get("/apps")["apps"]["app"], key=lambda app: app["id"])[::-1], strict=True
    ):
        name, seconds = job.job_id, history.run_seconds(job.job_id)
        assert run_times.of_job(job) == pytest.approx(seconds)
        assert app["vcoreSeconds"] == pytest.approx(history.cpu_seconds(job=name), abs=1)
        assert app["queue"] == rows[name]["queue"] == history.queue_of[name]
        if seconds is not None:
            assert wording.run_time(rows[name]) == format_duration(seconds)
    for name in history.random.sample(sorted({run.job for run in history.runs.values()}), 3):
        page = pages.get(f"/cluster/app/{name}")
        assert page.context["run_seconds"] == pytest.approx(history.run_seconds(name))
        assert format_duration(history.run_seconds(name)) in words(page)

    table = pages.get("/cluster/apps", {"sort": "-run"})
    times = [seconds for name in listed(table) if (seconds := history.run_seconds(name))]
    assert times == sorted(times, reverse=True)
    assert all(format_duration(seconds) in words(table) for seconds in times)

    for cluster in api.read("job-clusters/")["results"]:
        own = {
            queue
            for name, queue in history.queue_of.items()
            if rows[name]["cluster"] == cluster["id"]
        }
        assert cluster["queues"] == sorted(own)
        assert cluster["queue"] in own


def check_usage(history, zone, api, pages):
    def usage(by, since=history.start, until=history.now):
        period = {"since": since.isoformat(), "until": until.isoformat(), "time_zone": zone.key}
        return api.read("usage/", by=by, **period)["results"]

    def seconds(rows):
        return sum(float(row["cpu_hours"]) for row in rows) * 3600

    whole = history.cpu_seconds()
    for row in usage(["user", "queue"]):
        assert seconds([row]) == pytest.approx(
            history.cpu_seconds(user=row["user"], queue=row["queue"])
        )

    for period in ("hour", "day", "month"):
        rows = usage(period)
        assert seconds(rows) == pytest.approx(whole)
        starts = [datetime.fromisoformat(row["period"]) for row in rows]
        for row, (since, until) in zip(rows, pairwise([*starts, history.now]), strict=True):
            assert seconds([row]) == pytest.approx(history.cpu_seconds(since, until))
            assert period == "hour" or f"{since.astimezone(zone):%H:%M}" == "00:00"

    first = history.start.replace(minute=0, second=0)
    quarters = range((history.now - first) // timedelta(minutes=15))
    cuts = [first + timedelta(minutes=15 * n) for n in sorted(history.random.sample(quarters, 3))]
    for since, until in pairwise([first, *cuts, history.now]):
        assert seconds(usage("user", since, until)) == pytest.approx(
            history.cpu_seconds(since, until)
        )

    today = history.now.astimezone(zone).date()
    text = pages.get("/cluster/usage.csv", {"first": today, "last": today}).text
    midnight = datetime(today.year, today.month, today.day, tzinfo=zone)
    assert seconds(csv.DictReader(text.splitlines())) == pytest.approx(
        history.cpu_seconds(midnight), abs=30
    )


def check_shares(api):
    root, *leaves = api.read("queues/")["results"]
    assert sum(leaf["guarantee_fraction"] for leaf in leaves) <= 1 + 1e-9
    assert sum(leaf["guarantee"]["cpus"] for leaf in leaves) <= root["maximum"]["cpus"]
    in_service = [leaf["used"]["cpus"] - leaf["out_of_service"]["cpus"] for leaf in leaves]
    assert sum(in_service) <= root["maximum"]["cpus"]
