import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.utils import timezone

from clustermgr.control import actions, expiry, why
from clustermgr.core.errors import BadInput
from clustermgr.core.times import parse_begin
from tests.pool import only

PARIS = ZoneInfo("Europe/Paris")


@pytest.fixture
def after(pool, monkeypatch):
    """The states of some jobs, once the chores have run so many minutes from now."""
    start = timezone.now()

    def states(minutes, *jobs):
        monkeypatch.setattr(timezone, "now", lambda: start + timedelta(minutes=minutes))
        expiry.end_back_offs()
        pool.schedule()
        for job in jobs:
            job.refresh_from_db()
        return [job.state if job.hold_code is None else "HELD" for job in jobs]

    return states


def in_an_hour(pool, **fields):
    return pool.submit_job(begin_at=round(time.time()) + 3600, **fields)


def test_a_job_waits_for_its_time_and_says_so(pool, after):
    job = in_an_hour(pool)
    assert after(30, job) == ["SUBMITTED"]
    (counted,) = why.explain_cluster(job.cluster)
    assert counted == (1, why.explain(job))
    assert counted[1].text.startswith(
        ("Waiting for its time to begin, in 30m", "Waiting for its time to begin, in 29m")
    )
    assert after(61, job) == ["ACCEPTED"]


def test_neither_a_release_nor_a_parents_end_lets_it_begin_early(pool, after):
    pool.add_node(cpus=1)
    parent = pool.submit_job()
    released, dependent = in_an_hour(pool, hold=True), in_an_hour(pool, after=[parent.cluster_id])
    actions.release(only(released), pool.alice)
    pool.schedule()
    pool.finish(parent)
    assert after(1, released, dependent) == ["SUBMITTED", "SUBMITTED"]
    assert sorted(after(61, released, dependent)) == ["ACCEPTED", "RUNNING"]


def test_its_time_lifts_no_hold_and_no_dependency(pool, after):
    held, dependent = in_an_hour(pool, hold=True), in_an_hour(pool, after=[pool.submit().pk])
    assert after(61, held, dependent) == ["HELD", "SUBMITTED"]
    actions.release(only(held), pool.alice)
    assert after(61, held) == ["ACCEPTED"]


def test_a_job_that_misses_its_window_is_held_once(pool, after):
    pool.add_node(cpus=1)
    prompt, late = (in_an_hour(pool, begin_window_seconds=600) for _ in range(2))
    assert after(61, prompt, late) == ["RUNNING", "ACCEPTED"]
    assert after(71, prompt, late) == ["RUNNING", "HELD"]
    actions.release(only(late), pool.alice)
    assert after(72, late) == ["ACCEPTED"]


@pytest.fixture
def _in_paris(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/Paris")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("_in_paris")
class TestParseBegin:
    NOW = datetime(2030, 3, 30, 23, 0, tzinfo=PARIS).timestamp()  # the clocks go forward tonight

    @pytest.mark.parametrize(
        ("text", "meant"),
        [
            ("23:30", "2030-03-30 23:30+01:00"),
            ("22:00", "2030-03-31 22:00+02:00"),
            ("+4h", "2030-03-31 04:00+02:00"),
            ("2030-07-01", "2030-07-01 00:00+02:00"),
            ("2030-07-01T08:00Z", "2030-07-01 10:00+02:00"),
        ],
    )
    def test_it_reads_the_local_clock(self, text, meant):
        assert parse_begin(text, self.NOW) == datetime.fromisoformat(meant).timestamp()

    @pytest.mark.parametrize("text", ["", "25:00", "+2", "tonight", "2020-01-01"])
    def test_it_refuses_the_rest(self, text):
        with pytest.raises(BadInput):
            parse_begin(text, self.NOW)
