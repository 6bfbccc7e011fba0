"""Each page makes a fixed number of queries, however much there is to show."""

from django.contrib.admin import site
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from clustermgr.accounts import tokens
from scheduler.sampling import sample_queues

PINNED = {
    "applications": 11,
    "about": 10,
    "failed": 19,
    "running": 24,
    "waiting": 10,
    "attempt": 12,
    "container": 10,
    "job clusters": 4,
    "job cluster": 21,
    "nodes": 12,
    "node": 9,
    "labels": 4,
    "scheduler": 14,
    "queue": 13,
    "usage": 7,
    "submit": 2,
}


def count_queries(client, pages):
    counts = {}
    for name, url in pages.items():
        with CaptureQueriesContext(connection) as queries:
            assert client.get(url).status_code == 200
        counts[name] = len(queries)
    return counts


def add_work(pool, round_number):
    user = pool.user(f"user{round_number}")
    tokens.issue(user=user)
    pool.add_node(f"more{round_number}", cpus=2, gpus=2, label=f"label{round_number}")
    cluster = pool.submit(owner=user, count=4, gpus=1, label=f"label{round_number}")
    pool.submit(owner=user, after=[cluster.pk])
    pool.schedule()
    job = cluster.jobs.get(index=0)
    pool.agent_of(job).write(job, b"words")
    pool.finish(job, 1)
    sample_queues()


def test_pages(pool, admin, work):
    for round_number in range(2):
        add_work(pool, round_number)
        admin.get("/cluster/scheduler")  # a new label makes the next page reread the queues
        assert count_queries(admin, work.pages) == PINNED


def test_admin_lists(pool, admin, work):
    lists = {
        model._meta.label: reverse(f"admin:{model._meta.label_lower.replace('.', '_')}_changelist")
        for model in site._registry
        if model.__name__ != "SchedulerSettings"  # its list is a redirect to the one row
    }
    add_work(pool, 0)
    admin.get("/cluster/scheduler")
    before = count_queries(admin, lists)
    add_work(pool, 1)
    admin.get("/cluster/scheduler")
    assert count_queries(admin, lists) == before
    assert max(before.values()) <= 8
