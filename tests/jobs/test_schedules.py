import hashlib
import io
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.test import Client
from django.utils import timezone

from clustermgr.control import actions, retention
from clustermgr.core.times import next_cron_time
from clustermgr.schedules import firing, keeping
from clustermgr.schedules.models import Run, Schedule
from jobs import files
from jobs.models import JobCluster
from scheduler.models import Queue
from tests.api.callers import client_of, error_of
from tests.pages.reading import words
from tests.pool import whole

PARIS = ZoneInfo("Europe/Paris")
NIGHTLY = {"cron": "0 3 * * *", "time_zone": "Europe/Paris", "submission": {"command": ["backup"]}}


@pytest.fixture
def at(monkeypatch):
    """Go to a day and hour of January in Paris, and let the chore run there, twice."""

    def go(day, hour):
        now = datetime(2031, 1, day, hour, tzinfo=PARIS).astimezone(UTC)
        monkeypatch.setattr(timezone, "now", lambda: now)
        firing.fire_due()
        firing.fire_due()

    return go


@pytest.fixture
def nightly(alice, at):
    at(1, 12)
    return f"schedules/{alice.post('schedules/', NIGHTLY).json()['id']}/"


def outcomes(alice, schedule):
    return alice.rows(f"{schedule}runs/", "outcome")[::-1]


def end_all(pool):
    for cluster in JobCluster.objects.all():
        actions.remove(whole(cluster), pool.alice)


def test_each_time_submits_once_unless_the_last_run_is_unfinished(pool, alice, at, nightly):
    assert alice.read(nightly)["next_at"] == "2031-01-02T02:00:00Z"
    at(2, 2)
    assert not JobCluster.objects.exists()
    at(2, 3)
    cluster = JobCluster.objects.get(owner=pool.alice, name="backup")
    assert alice.read(nightly)["last_run"]["result"] == f"{cluster.pk}: 1 idle"

    at(3, 3)
    assert alice.read(nightly)["last_run"]["detail"] == f"Job cluster {cluster.pk} had not ended."
    end_all(pool)
    at(4, 3)
    assert outcomes(alice, nightly) == ["submitted", "skipped", "submitted"]


def test_after_downtime_one_run_is_made_up_and_after_a_pause_none(pool, alice, at, nightly):
    at(9, 12)
    assert outcomes(alice, nightly) == ["submitted"]
    assert "7d 9h late" in alice.read(nightly)["last_run"]["detail"]

    end_all(pool)
    assert alice.post(f"{nightly}pause/").json()["paused"]
    at(20, 12)
    assert alice.post(f"{nightly}resume/").json()["next_at"] == "2031-01-21T02:00:00Z"
    at(20, 13)
    assert JobCluster.objects.count() == 1


def test_a_time_that_comes_again_as_the_clock_is_set_back_is_passed_over(pool, alice, at, nightly):
    at(2, 3)
    end_all(pool)
    alice.post(f"{nightly}pause/")
    at(2, 2)
    assert alice.post(f"{nightly}resume/").json()["next_at"] == "2031-01-02T02:00:00Z"
    at(2, 3)
    assert JobCluster.objects.count() == 1
    at(3, 3)
    assert outcomes(alice, nightly) == ["submitted", "submitted"]


def test_a_run_that_cannot_be_submitted_is_recorded_and_stops_nothing(pool, alice, at, nightly):
    broken = Schedule.objects.get()
    Schedule.objects.update(submission={"command": 7})
    other = f"schedules/{alice.post('schedules/', NIGHTLY).json()['id']}/"
    at(2, 3)
    assert (outcomes(alice, nightly), outcomes(alice, other)) == (["refused"], ["submitted"])

    Schedule.objects.update(submission=broken.submission)
    queue = Queue.objects.get(path="root.default")
    queue.stopped = True
    queue.save()
    at(3, 3)
    assert "is stopped" in alice.read(nightly)["last_run"]["detail"]
    assert client_of(pool.user("bob")).read(nightly)["last_run"]["detail"] is None


def test_a_disabled_user_submits_nothing(pool, at, nightly):
    pool.alice.is_active = False
    pool.alice.save()
    at(2, 3)
    assert (Run.objects.get().detail, JobCluster.objects.count()) == ("Its owner is disabled.", 0)


def test_its_files_outlive_pruning_and_old_runs_do_not(
    pool, alice, at, settings, tmp_path, monkeypatch
):
    settings.MEDIA_ROOT = tmp_path
    monkeypatch.setattr(firing, "RUNS_KEPT", 2)
    at(1, 12)
    digest = files.store(hashlib.sha256(b"x").hexdigest(), io.BytesIO(b"x"), pool.alice).digest
    submission = {"command": ["x"], "inputs": [{"name": "x", "digest": digest}]}
    made = alice.post("schedules/", NIGHTLY | {"submission": submission, "cron": "0 3 9-31 * *"})
    at(8, 12)
    list(retention.prune())
    for day in (9, 10, 11, 12):
        at(day, 3)
    assert JobCluster.objects.get().files.get().digest == digest
    assert outcomes(alice, f"schedules/{made.json()['id']}/") == ["skipped", "skipped"]


def test_a_repeated_request_makes_one_schedule_and_there_is_a_limit(alice, monkeypatch):
    monkeypatch.setattr(keeping, "MAX_PER_USER", 1)
    key = {"headers": {"Idempotency-Key": "k"}}
    assert [alice.post("schedules/", NIGHTLY, **key).status_code for _ in range(2)] == [201, 200]
    assert alice.post("schedules/", NIGHTLY | {"cron": "* * * * *"}, **key).status_code == 409
    assert "the most allowed" in alice.post("schedules/", NIGHTLY).text


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"cron": "0 3 * *"}, "cron"),
        ({"cron": "* * * * * *"}, "cron"),
        ({"cron": "0 3 31 2 *"}, "cron"),
        ({"time_zone": "Paris"}, "time_zone"),
        ({"submission": {"command": ["x"], "after": [1]}}, "after"),
        ({"submission": {"command": ["x"], "queue": "nowhere"}}, "queue"),
    ],
)
def test_what_could_never_run_is_refused_at_once(alice, change, field):
    assert error_of(alice.post("schedules/", NIGHTLY | change))[2] == field
    assert not Schedule.objects.exists()


def test_the_pages_show_pause_and_remove_it(pool, at, nightly):
    at(2, 3)
    browser, page = Client(), f"/cluster/{nightly}".rstrip("/")
    browser.force_login(pool.admin)
    assert f"0 3 * * * Europe/Paris {JobCluster.objects.get().pk}: 1 idle" in words(
        browser.get("/cluster/schedules")
    )
    assert browser.get("/admin/schedules/schedule/?q=backup").context["cl"].result_count == 1
    assert "Next Paused" in words(browser.post(page, {"action": "pause"}, follow=True))
    assert "Remove this schedule" in words(browser.get(f"{page}?remove"))
    assert "no schedule yet" in words(browser.post(page, {"action": "remove"}, follow=True))
    assert JobCluster.objects.get().ended_at is None


@pytest.mark.parametrize("day", ["2031-03-30", "2031-10-26"])
@pytest.mark.parametrize("late_minutes", [0, 45])
def test_a_time_fires_once_on_a_day_when_the_clocks_change(day, late_minutes):
    midnight = datetime.fromisoformat(day).replace(tzinfo=PARIS)
    now, fired = midnight.astimezone(UTC), []
    while (due := next_cron_time("30 2 * * *", PARIS.key, now)) < midnight + timedelta(days=1):
        fired.append(due)
        now = due + timedelta(minutes=late_minutes)
    assert len(fired) == 1
