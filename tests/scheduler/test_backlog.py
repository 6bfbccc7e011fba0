"""A pass reads only what has changed, and misses nothing by that."""

import time

import pytest

from clustermgr.accounts.models import UnixIdentity
from clustermgr.control import actions, membership, why
from clustermgr.control.edits import Edit
from jobs.models import JobGroup
from scheduler.loop import explaining, reading
from scheduler.models import Queue
from tests.pool import only, whole

# Within one transaction every row would count as changed.
pytestmark = pytest.mark.django_db(transaction=True)


def test_hidden_job_clusters_are_told_why_in_batches_and_start_in_turn(pool, monkeypatch):
    monkeypatch.setattr(explaining, "BATCH", 4)
    node = pool.add_node(cpus=1)
    jobs, now = [pool.submit_job() for _ in range(12)], time.time()

    def codes():
        return list(JobGroup.objects.order_by("pk").values_list("reason_code", flat=True))

    pool.schedule(now)
    assert codes() == ["", *["no_room"] * 11]

    node.end(jobs[0])
    pool.schedule(now + 1)
    assert why.explain(jobs[1].cluster.jobs.get()).code == "running"

    membership.drain(node.node, pool.admin)
    assert pool.scheduler.run_pass(now + 3).wake_at == now + 3 + explaining.BATCH_SECONDS
    assert "no_room" in codes()
    for second in (4, 5, 6):
        pool.scheduler.run_pass(now + second)
    assert codes() == ["", "", *["nodes_unavailable"] * 10]


def test_changes_that_write_no_count_still_reach_the_pass(pool, monkeypatch):
    pool.add_node(cpus=2, account="alice")
    limited = pool.submit(count=3, max_running=1)
    pool.schedule()
    pool.schedule()
    actions.edit(whole(limited), pool.alice, Edit(max_running=2))
    pool.schedule()
    assert limited.jobs.filter(state="RUNNING").count() == 2

    pool.schedule()
    groups = pool.scheduler.cluster.groups
    UnixIdentity.objects.filter(user=pool.alice).update(account="other")
    pool.schedule()
    assert [row.account for row in groups.values()] == ["other"]

    queue = Queue.objects.get(path="root.default")
    queue.path = "root.main"
    queue.save()
    pool.schedule()
    assert [row.queue for row in groups.values()] == ["root.main"]

    groups[0] = next(iter(groups.values()))  # as if deleted before its end was read
    monkeypatch.setattr(reading, "AUDIT_SECONDS", 0)
    pool.schedule()
    assert list(groups) == [limited.groups.get().pk]


def test_a_group_that_did_not_change_knows_how_many_of_its_job_clusters_jobs_ended(pool):
    pool.add_node()
    short, _ = pool.submit(count=2).jobs.order_by("index")
    actions.edit(only(short), pool.alice, Edit(cpus=2))
    for _ in range(2):
        pool.schedule()
    pool.finish(short)

    pool.schedule()

    rows = pool.scheduler.cluster.groups.values()
    assert [(row.cluster_running, row.cluster_ended) for row in rows] == [(1, 1)]
