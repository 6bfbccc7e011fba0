"""Waiting for single jobs, for ranges, for a failure, and job by job."""

import random

import pytest

from clustermgr.control import actions
from clustermgr.control.actions import Edit
from clustermgr.core.errors import BadInput, NotFound, Refused
from clustermgr.core.specs import After
from jobs.models import Application
from tests.jobs.advice import follow
from tests.pool import only, whole


@pytest.fixture
def parent(pool):
    """Its three jobs are running."""
    pool.add_node(cpus=32, memory_mib=2**20)
    cluster = pool.submit(count=3)
    pool.schedule()
    return cluster


def after(pool, parent, until="success", first=None, last=None, **fields):
    waits_for = [After(cluster=parent.pk, first=first, last=last, until=until)]
    return pool.submit(waits_for=waits_for, **{"count": 3 if until == "each" else 1} | fields)


def job_of(cluster, index=0):
    return Application.objects.get(cluster=cluster, index=index)


def settle(pool):
    for agent in pool.agents.values():
        agent.obey_stops()
    pool.schedule()
    pool.schedule()


def end(pool, cluster, index, code=0):
    pool.finish(job_of(cluster, index), code)
    settle(pool)


def statuses(*clusters):
    return " ".join(job.status for cluster in clusters for job in cluster.jobs.order_by("index"))


def why_of(alice, cluster, index=0):
    return alice.read(f"applications/{cluster.pk}.{index}/why/")["text"]


def is_stuck(alice, cluster):
    return alice.read(f"job-clusters/{cluster.pk}/")["stuck"]


def test_a_range_is_all_that_counts(pool, alice, parent):
    one, two = after(pool, parent, first=0), after(pool, parent, first=0, last=1)
    ended = after(pool, parent, "end", first=1, last=2)
    assert why_of(alice, one) == f"Waiting for job {parent.pk}.0 to succeed."
    end(pool, parent, 2, code=1)
    assert not is_stuck(alice, two)
    end(pool, parent, 0)
    assert statuses(one, two, ended) == "RUNNING IDLE IDLE"

    end(pool, parent, 1, code=1)
    assert (statuses(two, ended), is_stuck(alice, two)) == ("IDLE RUNNING", True)
    assert follow(alice, why_of(alice, two), "retry")["changed"] == 1
    settle(pool)
    end(pool, parent, 1)
    assert statuses(two) == "RUNNING"
    assert alice.read(f"job-clusters/{two.pk}/")["dependencies"] == [
        {"cluster": parent.pk, "first": 0, "last": 1, "needs_success": True, "until": "success"}
    ]


def test_a_clean_up_runs_only_after_a_failure(pool, parent):
    needless, needed = after(pool, parent, "failure", 0, 1), after(pool, parent, "failure")
    end(pool, parent, 2, code=1)
    end(pool, parent, 1)
    assert statuses(needless, needed) == "IDLE IDLE"
    end(pool, parent, 0)
    assert statuses(needless, needed) == "REMOVED RUNNING"
    assert job_of(needless).diagnostics == f"Not needed, as nothing in {parent.pk}.0-1 failed."


def test_a_slow_or_failed_job_holds_up_only_its_own_chain(pool, alice, parent):
    second = after(pool, parent, "each")
    third = after(pool, second, "each")
    end(pool, parent, 1, code=1)
    end(pool, parent, 2)
    end(pool, second, 2)
    assert statuses(second, third) == "IDLE IDLE COMPLETED IDLE IDLE RUNNING"
    assert [alice.read(f"applications/{third.pk}.{n}/")["stuck"] for n in range(3)] == [
        False,
        True,
        False,
    ]

    end(pool, third, 2)
    pool.finish(job_of(parent, 0))
    assert not is_stuck(alice, third)  # nothing runs, but one is about to
    settle(pool)
    end(pool, second, 0)
    end(pool, third, 0)
    assert is_stuck(alice, third)
    assert f"Further up the chain, job {parent.pk}.1 has failed" in why_of(alice, third, 1)

    follow(alice, why_of(alice, third, 1), "retry")
    settle(pool)
    end(pool, parent, 1)
    end(pool, second, 1)
    assert statuses(third) == "COMPLETED RUNNING COMPLETED"


def test_a_removed_job_dooms_only_its_own_child(pool, alice, parent):
    child = after(pool, parent, "each")
    actions.hold(only(job_of(child, 0)), pool.alice)
    actions.remove(only(job_of(parent, 1)), pool.alice)
    end(pool, parent, 0)
    assert statuses(child) == "HELD HELD IDLE"
    assert "release" not in why_of(alice, child, 1)
    with pytest.raises(Refused, match="held again"):
        actions.release(only(job_of(child, 1)), pool.alice)

    assert actions.release(whole(child), pool.alice).changed == 1
    settle(pool)
    assert statuses(child) == "RUNNING HELD IDLE"


@pytest.mark.parametrize("until", ["success", "each"])
def test_a_dependency_can_be_dropped(pool, parent, until):
    other = pool.submit_job()
    child = after(pool, parent, until, count=3, after=[other.cluster_id])
    actions.remove(only(job_of(parent, 1)), pool.alice)
    settle(pool)
    with pytest.raises(BadInput, match="Name all"):
        actions.edit(only(job_of(child)), pool.alice, Edit(drop_after=[parent.pk]))
    with pytest.raises(NotFound, match="does not wait for"):
        actions.edit(whole(child), pool.alice, Edit(drop_after=[child.pk]))

    actions.edit(whole(child), pool.alice, Edit(drop_after=[parent.pk]))
    settle(pool)
    assert statuses(child) == "IDLE IDLE IDLE"
    end(pool, other.cluster, 0)
    assert statuses(child) == "RUNNING RUNNING RUNNING"


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"first": 3}, "There is no job"),
        ({"first": 2, "last": 1}, "needs a first one"),
        ({"last": 1}, "needs a first one"),
        ({"until": "each", "count": 2}, "has 3 jobs and this one 2"),
        ({"until": "each", "first": 0}, "a whole job cluster"),
    ],
)
def test_what_cannot_be_meant_is_refused(pool, parent, terms, message):
    with pytest.raises((BadInput, NotFound), match=message):
        after(pool, parent, **terms)


@pytest.mark.parametrize("seed", range(2))
def test_each_job_runs_exactly_when_both_its_parents_have_succeeded(pool, parent, seed):
    chance, other = random.Random(seed), pool.submit(count=3)
    both = [After(cluster=each.pk, until="each") for each in (parent, other)]
    child = pool.submit(count=3, waits_for=both)
    for _ in range(24):
        settle(pool)
        for job in Application.objects.filter(cluster=child, hold_code=None):
            is_met = all(job_of(each, job.index).state == "FINISHED" for each in (parent, other))
            assert (job.state != "SUBMITTED") == is_met
        job = chance.choice(Application.objects.exclude(state="FINISHED").order_by("pk"))
        if job.status == "RUNNING" and job.cluster != child:
            pool.finish(job, chance.choice([0, 0, 0, 1]))
        else:
            deed = {"FAILED": actions.retry, "HELD": actions.release}.get(job.status, actions.hold)
            deed(only(job), pool.alice)
    assert child.jobs.filter(attempt_count__gt=0).exists()
