"""A job cluster on which a pass fails is set aside, and the others go on."""

import time

import pytest
from django.db import connection

from clustermgr.control import why
from nodes.models import THIS_TRANSACTION, Node
from scheduler.loop import passes
from scheduler.loop.faults import CULPRITS_PER_PASS, SET_ASIDE_SECONDS
from scheduler.policies import balance_sheet, planner


def break_reading(cluster, monkeypatch):
    cluster.groups.update(needs_json={"rank": 7})


def break_planning(cluster, monkeypatch):
    cluster.groups.update(needs_json={"abilities": ["from a later release"]})


def break_planning_even_for_running_jobs(cluster, monkeypatch):
    def holding(sheet, group, real=balance_sheet.BalanceSheet.holding):
        assert group.cluster != cluster.pk
        return real(sheet, group)

    monkeypatch.setattr(balance_sheet.BalanceSheet, "holding", holding)


def break_applying(cluster, monkeypatch):
    def place(ledger, starts, real=passes.place):
        placed = real(ledger, starts)
        if cluster.pk in ledger.clusters:
            connection.cursor().execute("SELECT 1 / 0")
        return placed

    monkeypatch.setattr(passes, "place", place)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (break_reading, "could not read its job cluster (ValidationError)"),
        (break_planning, "could not plan for its job cluster (ValueError)"),
        (break_planning_even_for_running_jobs, "could not plan for its job cluster"),
        (break_applying, "could not start the jobs of its job cluster (DataError)"),
    ],
)
def test_one_job_cluster_is_set_aside_until_it_is_mended(pool, monkeypatch, caplog, spoil, said):
    pool.add_node(cpus=1)
    bad = pool.submit(count=2)
    now = time.time()
    pool.schedule(now)
    others = [pool.submit_job() for _ in range(3)]
    pool.add_node("n2", cpus=4)
    spoil(bad, monkeypatch)

    pool.scheduler.run_pass(now + 2)
    pool.scheduler.run_pass(now + 4)

    assert [job.attempts.count() for job in others] == [1, 1, 1]
    assert [job.state for job in bad.jobs.order_by("index")] == ["RUNNING", "ACCEPTED"]
    reason = why.explain(bad.jobs.get(index=1))
    assert (reason.code, said in reason.text) == ("set_aside", True)
    assert caplog.text.count(f"job cluster {bad.pk}; setting it aside") == 1

    monkeypatch.undo()
    bad.groups.update(needs_json={})
    pool.schedule(now + SET_ASIDE_SECONDS + 5)
    assert bad.jobs.filter(state="RUNNING").count() == 2


def test_many_bad_job_clusters_are_found_a_few_in_each_pass(pool, monkeypatch):
    pool.add_node()
    for _ in range(CULPRITS_PER_PASS + 2):
        break_planning(pool.submit(), monkeypatch)
    good = pool.submit_job()

    assert pool.scheduler.run_pass().more
    pool.scheduler.run_pass()

    assert good.attempts.exists()


def test_a_fault_that_is_no_job_clusters_is_not_blamed_on_one(pool, monkeypatch):
    pool.submit()
    monkeypatch.setattr(planner, "plan", lambda *_: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        pool.scheduler.run_pass()


def test_a_node_that_cannot_be_read_is_left_out(pool):
    pool.add_node("bad")
    pool.add_node("good")
    job = pool.submit_job()
    Node.objects.filter(name="bad").update(status_json={"outside": 1}, changed_in=THIS_TRANSACTION)

    pool.scheduler.run_pass()

    assert pool.agent_of(job).name == "good"
