from datetime import timedelta

import pytest
from django.utils import timezone

from clustermgr.control import actions, membership
from jobs.models import Attempt
from nodes.models import Installation, Node
from tests.pool import whole


@pytest.fixture
def bad(pool):
    return pool.add_node("bad")


def fail_there_and_run_elsewhere(pool, bad, count, **fields):
    """Return the jobs, which are running their second attempts on another node."""
    cluster = pool.submit(count=count, **fields)
    pool.schedule()
    for job in cluster.jobs.all():
        bad.end(job, 1)
    membership.drain(bad.node, pool.admin)
    if not fields:
        actions.retry(whole(cluster), pool.alice)
    pool.add_node("good")
    pool.schedule()
    membership.resume(bad.node, pool.admin)
    return list(cluster.jobs.all())


def test_a_node_whose_failures_succeed_elsewhere_is_set_aside_for_a_while(pool, bad):
    *first, third = fail_there_and_run_elsewhere(pool, bad, 3, retries=1)
    for job in first:
        pool.finish(job)
    assert bad.node.state == "RUNNING"
    pool.finish(third)
    bad.sync()
    assert bad.node.state == "UNHEALTHY"
    assert bad.node.health_report.startswith("3 jobs that failed here then succeeded elsewhere")

    Node.objects.update(set_aside_until=timezone.now() - timedelta(seconds=1))
    bad.sync()
    assert bad.node.state == "RUNNING"


def test_jobs_that_fail_everywhere_say_nothing_of_a_node(pool, bad):
    for job in fail_there_and_run_elsewhere(pool, bad, 4, retries=1):
        pool.finish(job, 1)
    assert (bad.node.state, bad.node.suspect_failures) == ("RUNNING", 0)


def test_nor_do_jobs_that_their_owner_retried_by_hand(pool, bad):
    for job in fail_there_and_run_elsewhere(pool, bad, 4):
        pool.finish(job)
    assert (bad.node.state, bad.node.suspect_failures) == ("RUNNING", 0)


@pytest.mark.parametrize("succeeds_first", [True, False])
def test_a_success_on_the_node_clears_it(pool, bad, succeeds_first):
    other = pool.submit_job()
    jobs = fail_there_and_run_elsewhere(pool, bad, 3, retries=1)
    for job in [other, *jobs] if succeeds_first else [*jobs, other]:
        pool.finish(job)
    bad.sync()
    assert (bad.node.state, bad.node.suspect_failures) == ("RUNNING", 0)


@pytest.mark.parametrize(("resends", "state"), [(False, "UNHEALTHY"), (True, "RUNNING")])
def test_a_1_0_0_agent_that_takes_work_but_never_reports_gets_no_more(pool, bad, resends, state):
    pool.submit_job()
    pool.scheduler.run_pass()
    bad.sync()
    bad.sync(wait=True, resends=resends)
    assert bad.node.state == "RUNNING"
    earlier = timezone.now() - timedelta(minutes=2)
    Attempt.objects.update(placed_at=earlier)
    bad.sync(wait=True, resends=resends)
    assert bad.node.state == "RUNNING"  # the server itself has only just come back
    Installation.objects.update(listening_since=earlier - timedelta(hours=1), listened_at=earlier)
    bad.sync(wait=True, resends=resends)
    assert bad.node.state == "RUNNING"  # the clock was stepped, which no server has yet noticed
    Installation.objects.update(listened_at=timezone.now())
    bad.sync(wait=True, resends=resends)
    assert bad.node.state == state
    assert ("client_max_body_size" in bad.node.health_report) == (not resends)
