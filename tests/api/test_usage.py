import csv
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone
from prometheus_client.parser import text_string_to_metric_families

from clustermgr.site import metrics
from jobs.models import Container, Usage
from scheduler import queues
from scheduler.models import Queue
from tests.api.callers import error_of

NOW = datetime(2030, 3, 1, 2, 30, tzinfo=UTC)


@pytest.fixture
def _used(pool, monkeypatch):
    """Alice has had 2 CPUs and a GPU since 23:45. Bob used one CPU hour at noon before that."""
    pool.add_node(gpus=1)
    pool.submit(cpus=2, gpus=1, memory_mib=2048)
    pool.schedule()
    Container.objects.update(started_at=NOW - timedelta(hours=2.75))
    Usage.objects.create(
        hour=datetime(2030, 2, 28, 12, tzinfo=UTC),
        user=pool.user("-bob"),
        queue=queues.find("default"),
        cpu_seconds=3600,
        memory_mib_seconds=0,
        gpu_seconds=0,
    )
    monkeypatch.setattr(timezone, "now", lambda: NOW)


def hours(client, *keys, **query):
    rows = client.read("usage/", **query)["results"]
    return [(*(row[key] for key in keys), round(row["cpu_hours"], 6)) for row in rows]


@pytest.mark.usefixtures("_used")
class TestUsage:
    def test_running_jobs_count_up_to_this_minute(self, alice):
        assert hours(alice, "user", "gpu_hours", "memory_gib_hours") == [
            ("-bob", 0, 0, 1),
            ("alice", 2.75, 5.5, 5.5),
        ]

    def test_a_running_job_is_split_between_periods(self, alice):
        by_hour = [amount for (amount,) in hours(alice, by="hour", user="me")]
        assert by_hour == [0.5, 2, 2, 1]
        assert hours(alice, "period", by="month") == [
            ("2030-02-01T00:00:00Z", 1.5),
            ("2030-03-01T00:00:00Z", 5),
        ]

    def test_days_start_in_the_callers_zone(self, alice):
        assert hours(alice, "period", by="day", time_zone="America/New_York") == [
            ("2030-02-28T00:00:00-05:00", 6.5)
        ]

    def test_a_period_is_widened_to_whole_hours(self, alice):
        period = {"since": "2030-03-01T00:10Z", "until": "2030-03-01T00:20Z"}
        assert hours(alice, "queue", by="queue", **period) == [("root.default", 2)]
        assert alice.read("usage/", **period)["until"] == "2030-03-01T01:00:00Z"

    def test_a_queue_counts_those_below_it(self, alice):
        assert hours(alice, by="queue", queue="root") == [(6.5,)]

    def test_names_stay_text_in_a_spreadsheet(self, alice):
        rows = list(csv.DictReader(alice.get("usage/csv/").content.decode().splitlines()))
        assert [(row["user"], row["cpu_hours"]) for row in rows] == [
            ("'-bob", "1.0000"),
            ("alice", "5.5000"),
        ]


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("by=day&by=hour", "by"),
        ("by=colour", "by"),
        ("since=2999-01-01", "since"),
        ("time_zone=../x", "time_zone"),
        ("since=2030-01-02&until=2030-01-01", "since"),
    ],
)
def test_a_bad_usage_query_names_its_field(alice, query, field):
    assert error_of(alice.get(f"usage/?{query}")) == (400, "bad_input", field)


def test_usage_names_no_user_or_queue_by_guessing(pool, alice):
    for path in ("root.a", "root.b", "root.a.gpu", "root.b.gpu"):
        Queue.objects.create(path=path, parent=queues.find(path.rpartition(".")[0]))
    assert error_of(alice.get("usage/?user=alcie")) == (404, "not_found", "user")
    assert error_of(alice.get("usage/?queue=c")) == (404, "not_found", "queue")
    assert error_of(alice.get("usage/?queue=gpu")) == (400, "bad_input", "queue")
    answer = alice.read("usage/", user="ALICE", queue="a.gpu", time_zone="Asia/Kolkata")
    assert answer["time_zone"] == "Asia/Kolkata"


def scrape(client):
    accept = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5"
    text = client.get("/metrics", HTTP_ACCEPT=accept).content.decode()
    return {
        (sample.name.removeprefix("clustermgr_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_metrics_give_nodes_jobs_queues_and_the_schedulers_health(pool, alice):
    pool.add_node(cpus=4)
    pool.submit(count=3, cpus=3, memory_mib=1024)
    pool.submit(count=5, hold=True)
    assert scrape(alice)["scheduler_lag_seconds",] > 0
    pool.schedule()
    expected = {
        ("nodes", "RUNNING"): 1,
        ("nodes", "LOST"): 0,
        ("capacity_cpus",): 4,
        ("jobs", "held"): 5,
        ("queue_jobs", "root.default", "waiting"): 2,
        ("queue_cpus", "pending", "root.default"): 6,
        ("queue_memory_bytes", "used", "root.default"): 2**30,
        ("scheduler_lag_seconds",): 0,
    }
    series = scrape(alice)
    assert {name: series[name] for name in expected} == expected
    assert series["queue_longest_wait_seconds", "root.default"] > 0
    assert series["recent_wait_seconds", "0.95"] > 0


def test_only_the_busiest_queues_have_series(pool, alice, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_QUEUES", 1)
    pool.submit()
    Queue.objects.create(path="root.another", parent=queues.find("root"))
    series = scrape(alice)
    assert series["queues",] == 2
    assert not any("root.another" in name for name in series)
