"""One bad node does not eat a sweep."""

import time
from collections import Counter

import pytest

from clustermgr.control import actions, why
from jobs.lifecycle import retries
from jobs.models import Container
from scheduler.loop.retries import PATIENCE_SECONDS, PROOF_SECONDS
from tests.pool import only


def running(cluster):
    return list(cluster.jobs.filter(state="RUNNING").order_by("index"))


def nodes_of(job):
    containers = Container.objects.filter(attempt__application=job).order_by("pk")
    return list(containers.values_list("node__name", flat=True))


@pytest.mark.parametrize("bad", [["n1"], ["n1", "n3"]])
def test_no_job_fails_twice_on_one_node_however_slow_the_good_ones_are(pool, bad):
    for name in ("n1", "n2", "n3", "n4"):
        pool.add_node(name, cpus=1)
    sweep, now = pool.submit(count=8, retries=len(bad)), time.time()

    for turn in range(1, 60):
        pool.schedule(now + 20 * turn)
        for job in running(sweep):
            if pool.agent_of(job).name in bad:
                pool.finish(job, 1)
            elif turn % 5 == 0:
                pool.finish(job)
        if not sweep.jobs.filter(ended_at=None).exists():
            break

    assert Counter(job.state for job in sweep.jobs.all()) == {"FINISHED": 8}
    assert any(job.retries_used for job in sweep.jobs.all())


def test_a_retry_waits_only_so_long_for_a_node_that_others_fill(pool):
    pool.add_node("n1", cpus=1)
    pool.add_node("n2", cpus=1)
    job, now = pool.submit_job(retries=1), time.time()
    pool.submit()
    pool.schedule(now)
    pool.finish(job, 1)

    pool.schedule(now)
    assert "1 of 2 nodes is passed over because it failed there" in why.explain(job).text
    pool.schedule(now + PATIENCE_SECONDS)

    assert nodes_of(job) == ["n1", "n1"]


def test_a_retry_goes_back_to_a_node_on_which_a_sibling_has_long_been_running(pool):
    pool.add_node("n1", cpus=2)
    pool.add_node("n2", cpus=1)
    sweep = pool.submit(count=3, retries=1)
    pool.schedule()
    job = running(sweep)[0]
    pool.finish(job, 1)

    pool.schedule(time.time() + PROOF_SECONDS + 1)

    assert nodes_of(job) == ["n1", "n1"]


def test_a_job_that_is_retried_by_hand_prefers_another_node_too(pool):
    pool.add_node("n1")
    pool.add_node("n2")
    job = pool.submit_job()
    pool.schedule()
    pool.finish(job, 1)

    actions.retry(only(job), pool.alice)
    pool.schedule()

    assert nodes_of(job) == ["n1", "n2"]


def test_a_multi_node_job_leaves_the_node_that_failed_first(pool):
    first, second, _ = (pool.add_node(name) for name in ("n1", "n2", "n3"))
    job = pool.submit_job(nodes=2, retries=1)
    pool.schedule()
    first.end(job, 1)
    second.obey_stops()

    pool.schedule()

    assert nodes_of(job) == ["n1", "n2", "n2", "n3"]


def test_jobs_that_succeed_make_no_groups_and_failures_only_so_many(pool, monkeypatch):
    monkeypatch.setattr(retries, "MAX_GROUPS", 2)
    for name in ("n1", "n2", "n3", "n4"):
        pool.add_node(name, cpus=1)
    sweep = pool.submit(count=4)
    pool.schedule()
    first, *others = running(sweep)

    pool.finish(first)
    assert sweep.groups.count() == 1
    for job in others:
        pool.finish(job, 1)
    assert sweep.groups.count() == 3
