"""What is promised about a drain or a resume is what then happens."""

from django.utils import timezone

from clustermgr.control import drains, membership


def test_each_job_meets_the_fate_that_was_foretold(pool):
    agent = pool.add_node("n1")
    jobs = [pool.submit_job(**terms) for terms in ({}, {"requeue": False}, {"host": "n1"})]
    pool.schedule()
    pool.add_node("n2")
    assert drains.at_the_deadline(agent.node) == [
        "1 job would start again on another node that suits, and use no retry.",
        "1 job submitted with `--no-requeue` would fail, and not run again.",
        "1 job submitted with `--on` would wait until this node is resumed.",
    ]
    membership.drain(agent.node, pool.admin, deadline=timezone.now())
    membership.sweep()
    agent.obey_stops()
    pool.schedule()
    for job in jobs:
        job.refresh_from_db()
    assert [(job.state, job.retries_used) for job in jobs] == [
        ("RUNNING", 0),
        ("FAILED", 0),
        ("ACCEPTED", 0),
    ]
    membership.resume(agent.node, pool.admin)
    pool.schedule()
    assert pool.agent_of(jobs[2]) is agent
