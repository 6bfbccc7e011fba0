"""Nodes coming and going, and what that means for their jobs."""

import time
from datetime import timedelta

import msgspec
import pytest
from django.utils import timezone
from msgspec.structs import replace

from clustermgr.accounts import bootstrap, tokens
from clustermgr.accounts.models import Token
from clustermgr.control import actions, membership, why
from clustermgr.control.sync import sync
from clustermgr.core.errors import Forbidden, Refused
from clustermgr.core.messages import JoinRequest, NodeStatus, Report, ResultFile
from clustermgr.core.resources import Resources
from clustermgr.core.states import Ending
from nodes.models import Installation, Node
from tests.pool import only


@pytest.fixture
def node(pool):
    return pool.add_node("n1")


@pytest.fixture
def job(pool, node):
    job = pool.submit_job()
    pool.schedule()
    return job


def state_of(job):
    job.refresh_from_db()
    return job.state


def test_late_report_from_a_lost_node_does_not_finish_the_retry(pool, node, job):
    stale = node.container_of(job)
    node.go_silent()
    assert (node.node.state, state_of(job), job.retries_used) == ("LOST", "ACCEPTED", 0)
    second = pool.add_node("n2")
    pool.schedule()

    node.sync(reports=[Report(stale, ending=Ending.EXITED, exit_code=0)])

    assert state_of(job) == "RUNNING"
    assert pool.agent_of(job) is second
    assert "n1 was silent for 10m" in job.attempts.get(number=1).diagnostics


def test_a_returning_node_gets_no_work_until_its_stale_containers_are_dead(node, job):
    node.go_silent()
    assert node.sync().desired == []
    assert node.node.state == "NEW"
    node.sync()
    assert node.node.state == "RUNNING"


def test_a_job_marked_no_requeue_waits_for_its_node(pool, node):
    job = pool.submit_job(requeue=False)
    pool.schedule()
    node.go_silent()
    assert state_of(job) == "RUNNING"
    assert why.explain(job).code == "node_lost"
    node.end(job)
    assert (job.state, node.node.state) == ("FINISHED", "RUNNING")


def test_a_person_can_give_up_on_a_job_in_a_silent_pool(pool):
    node = pool.add_node(pool=True)
    job = pool.submit_job()
    pool.schedule()
    node.go_silent()
    assert state_of(job) == "RUNNING"
    actions.remove(only(job), pool.alice)
    membership.sweep()
    assert state_of(job) == "KILLED"


def test_a_reboot_requeues_what_ran(node, job):
    node.launches.clear()
    node.sync(facts=replace(node.facts, boot_id="second boot"), epoch="", version=0)
    assert (node.node.state, state_of(job)) == ("REBOOTED", "ACCEPTED")
    node.sync()
    assert node.node.state == "RUNNING"


def test_a_reboot_keeps_a_result_that_is_still_on_its_way(node, job):
    node.sync(facts=replace(node.facts, boot_id="second boot"), epoch="", version=0)
    node.end(job)
    assert job.state == "FINISHED"


def test_a_wait_that_wakes_does_not_bring_back_its_old_status(node):
    parked = node.request(status=NodeStatus(), wait=True)
    sync(node.node, parked)
    node.sync(status=NodeStatus(problem="the disk is full"))
    sync(node.node, parked)
    assert node.node.state == "UNHEALTHY"


def test_resuming_a_node_that_was_switched_off_gives_it_no_work(pool, node):
    membership.drain(node.node, pool.admin)
    node.go_silent()
    membership.resume(node.node, pool.admin)
    assert node.node.state == "SHUTDOWN"


def test_a_removed_node_gets_its_agents_label_again(pool):
    membership.remove(pool.add_node(label="campus").node, pool.admin)
    assert pool.add_node(label="campus").node.label.name == "campus"


def test_a_nul_in_a_message_does_not_stop_the_nodes_reports(client, node, job):
    report = Report(node.container_of(job), ending=Ending.CANNOT_START, message="a\0\0b\\u0000")
    body = msgspec.json.encode(node.request(reports=[report]))
    headers = {"Authorization": f"Bearer {node.token}"}
    assert client.post("/agent/sync", body, "application/json", headers=headers).status_code == 200
    assert (state_of(job), job.diagnostics) == ("FAILED", "Could not start: a\ufffd\ufffdb\\u0000.")


def test_a_request_from_before_a_reboot_is_no_second_reboot(pool, node):
    late = node.request(facts=node.facts)
    node.sync(facts=replace(node.facts, boot_id="second boot"))
    node.sync()
    job = pool.submit_job()
    pool.schedule()
    sync(node.node, late)
    assert (node.node.state, state_of(job)) == ("RUNNING", "RUNNING")


def test_a_restarted_agent_keeps_its_jobs(node, job):
    node.sync(leaving=True)
    assert node.sync().send_facts
    assert node.node.state == "SHUTDOWN"
    reply = node.sync(facts=node.facts, epoch="", version=0)
    assert (node.node.state, state_of(job), reply.launches) == ("RUNNING", "RUNNING", [])


def test_a_container_that_its_node_has_forgotten_is_lost_and_not_started_again(node, job):
    node.launches.clear()
    assert node.sync(epoch="", version=0).launches == []
    node.sync()
    assert (state_of(job), job.ending) == ("ACCEPTED", "lost")


def test_a_late_request_does_not_lose_a_newer_container(pool, node):
    late = node.request()
    job = pool.submit_job()
    pool.schedule()
    sync(node.node, late)
    assert state_of(job) == "RUNNING"


def test_after_a_restore_only_confirmed_containers_live_on(pool, node, job):
    unconfirmed = pool.submit_job()
    pool.scheduler.run_pass()
    Installation.objects.update(epoch="restored")
    assert node.sync().launches == []
    assert (state_of(job), state_of(unconfirmed)) == ("RUNNING", "ACCEPTED")


def test_a_wrong_clock_does_not_reach_the_records(pool, node):
    job = pool.submit_job()
    pool.scheduler.run_pass()
    job.attempts.update(placed_at=timezone.now() - timedelta(minutes=5))
    ahead = time.time() + 86400
    report = Report(node.container_of(job), ahead - 90, ahead - 30, Ending.EXITED, exit_code=0)
    node.sync(reports=[report], sent_at=ahead)
    job.refresh_from_db()
    assert job.run_seconds == pytest.approx(60)
    assert job.ended_at < timezone.now() - timedelta(seconds=1)


def test_a_result_that_never_arrived_fails_the_job_instead_of_jamming_the_node(node, job):
    node.end(job, results=[ResultFile("out.csv", "0" * 64)])
    assert job.state == "FAILED"
    assert "out.csv did not reach the server" in job.diagnostics


def test_a_drain_lets_work_finish(pool, node, job):
    membership.drain(node.node, pool.admin, "new disk")
    waiting = pool.submit_job()
    pool.schedule()
    assert (node.node.state, state_of(waiting)) == ("DECOMMISSIONING", "ACCEPTED")
    node.end(job)
    assert (job.state, node.node.state) == ("FINISHED", "DECOMMISSIONED")

    membership.resume(node.node, pool.admin)
    pool.schedule()
    assert state_of(waiting) == "RUNNING"


def test_a_drains_deadline_requeues_what_still_runs(pool, node, job):
    membership.drain(node.node, pool.admin, deadline=timezone.now())
    membership.sweep()
    node.obey_stops()
    assert (state_of(job), job.retries_used, node.node.state) == ("ACCEPTED", 0, "DECOMMISSIONED")


def test_a_drain_outlives_the_nodes_absence(pool, node, job):
    membership.drain(node.node, pool.admin)
    node.go_silent()
    node.sync()
    node.sync()
    assert node.node.state == "DECOMMISSIONED"


def test_only_administrators_drain(pool, node):
    with pytest.raises(Forbidden):
        membership.drain(node.node, pool.alice)


def test_a_node_is_unhealthy_until_it_recovers(node):
    node.sync(status=NodeStatus(problem="the disk is full"))
    assert (node.node.state, node.node.health_report) == ("UNHEALTHY", "the disk is full")
    node.sync(status=NodeStatus())
    assert node.node.state == "RUNNING"


def test_a_node_on_which_jobs_cannot_start_is_set_aside_for_a_while(node, job):
    node.end(job, None, Ending.NODE_FAULT, message="no scratch folder")
    assert node.node.state == "UNHEALTHY"
    assert "no scratch folder" in node.node.health_report
    Node.objects.update(set_aside_until=timezone.now())
    node.sync()
    assert node.node.state == "RUNNING"


def test_a_node_that_shrinks_is_not_given_more(pool, node, job):
    node.sync(facts=replace(node.facts, capacity=Resources(1, 1024)))
    waiting = pool.submit_job()
    pool.schedule()
    assert (state_of(job), state_of(waiting)) == ("RUNNING", "ACCEPTED")


def test_an_administrators_size_outlasts_the_agents(pool, node):
    membership.resize(node.node, pool.admin, Resources(2, 2048))
    node.sync(facts=node.facts)
    assert node.node.capacity == Resources(2, 2048)
    membership.resize(node.node, pool.admin, None)
    assert node.node.capacity == node.facts.capacity


def test_a_second_machine_cannot_take_a_live_nodes_name(node, job):
    with pytest.raises(Refused, match="--name"):
        membership.join(JoinRequest("n1", "another"))
    node.sync(leaving=True)
    membership.join(JoinRequest("n1", "another"))
    assert tokens.find(node.token) is None
    assert state_of(job) == "ACCEPTED"


@pytest.mark.parametrize("state", ["LOST", "SHUTDOWN"])
def test_a_join_code_cannot_take_an_absent_nodes_name_but_ups_own_can(node, job, state):
    node.go_silent() if state == "LOST" else node.sync(leaving=True)
    code = tokens.issue(Token.Kind.JOIN, name="join code by admin").token
    with pytest.raises(Refused, match="nodes remove n1"):
        membership.join(JoinRequest("n1", "another"), code)
    assert (node.node.state, bool(tokens.find(node.token))) == (state, True)
    membership.join(JoinRequest("n1", "another"), tokens.find(bootstrap.join_token()))
    assert node.node.instance == "another"


def test_a_node_is_silent_after_three_heartbeats_until_it_is_heard(node):
    heard_at = node.node.heard_at
    for seconds, since in ((44, None), (46, heard_at)):
        Installation.objects.update(listening_seconds=seconds, heartbeat_seconds=15)
        membership.sweep()
        assert (node.node.state, node.node.silent_since) == ("RUNNING", since)
    node.sync()
    assert node.node.silent_since is None
    assert node.node.heard_at > heard_at


def test_a_node_is_removed_only_when_idle(pool, node, job):
    with pytest.raises(Refused, match="drain"):
        membership.remove(node.node, pool.admin)
    node.end(job)
    membership.remove(node.node, pool.admin)
    assert (node.node.retired, tokens.find(node.token)) == (True, None)


@pytest.mark.parametrize("drained", [False, True])
def test_a_removed_node_comes_back_only_with_a_code_made_since(pool, node, drained):
    if drained:
        membership.drain(node.node, pool.admin)
    old, instance = tokens.issue(Token.Kind.JOIN).token, node.node.instance
    membership.remove(node.node, pool.admin)

    for disguise in (("n1", instance), ("renamed", instance), ("n1", "reinstalled")):
        with pytest.raises(Refused, match='"n1" was removed after this join code was made'):
            membership.join(JoinRequest(*disguise), old)
    membership.join(JoinRequest("n2", "another"), old)
    assert dict(Node.objects.values_list("name", "retired")) == {"n1": True, "n2": False}

    membership.join(JoinRequest("n1", instance), tokens.issue(Token.Kind.JOIN).token)
    assert not node.node.retired


def test_an_agent_of_another_protocol_is_told_so(node):
    with pytest.raises(Refused, match="same version"):
        node.sync(protocol=99)


def test_one_gpu_is_withheld_and_given_back(pool):
    node = pool.add_node(gpus=3).node
    membership.drain_gpu(node, pool.admin, 2, "its fan")
    membership.drain_gpu(node, pool.admin, 0)
    membership.resume_gpu(node, pool.admin, 0)
    assert (node.state, node.withheld_gpus) == ("RUNNING", {"2": "its fan"})
    with pytest.raises(Refused, match="Its GPUs are 0, 1, 2"):
        membership.drain_gpu(node, pool.admin, 3)
    with pytest.raises(Refused, match="not drained"):
        membership.resume_gpu(node, pool.admin, 1)
    membership.resume(node, pool.admin)
    assert node.withheld_gpus == {}
