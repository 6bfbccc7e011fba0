"""A job's way through its states, as agents report on it."""

import time
from datetime import timedelta

import pytest
from django.db import IntegrityError, transaction
from django.db.models import Sum
from django.utils import timezone

from clustermgr.control import actions, expiry, periodic_policies, why
from clustermgr.core.messages import Report
from clustermgr.core.specs import Change, Policy
from clustermgr.core.states import Ending
from jobs.models import Attempt, Container, Usage
from tests.pool import only, whole


@pytest.fixture
def node(pool):
    return pool.add_node(cpus=4)


def running(pool, *command, **fields):
    job = pool.submit_job(*command, **fields)
    pool.schedule()
    job.refresh_from_db()
    assert job.state == "RUNNING"
    return job


def story(cluster):
    return list(cluster.events.order_by("number").values_list("type", "first", "last", "state"))


def test_a_job_runs_and_succeeds(pool, node):
    job = running(pool)
    assert node.node.booked.cpus == 1

    node.end(job, cpu_seconds=1.5, peak_memory_mib=20)

    assert (job.state, job.exit_code, job.peak_memory_mib) == ("FINISHED", 0, 20)
    assert job.attempts.get().state == "FINISHED"
    assert not node.node.booked
    assert story(job.cluster) == [
        ("SUBMIT", 0, 0, "ACCEPTED"),
        ("EXECUTE", 0, 0, "RUNNING"),
        ("JOB_TERMINATED", 0, 0, "FINISHED"),
    ]


def test_a_failure_is_retried_as_often_as_asked(pool, node):
    job = running(pool, retries=1)
    node.end(job, 3)
    assert (job.state, job.retries_used) == ("ACCEPTED", 1)

    pool.schedule()
    node.end(job, 4)

    assert (job.state, job.attempt_count, job.diagnostics) == ("FAILED", 2, "Exited with code 4.")
    assert f"clustermgr retry {job.job_id}" in why.explain(job).text


@pytest.mark.parametrize(
    ("report", "diagnostics", "exit_status"),
    [
        ({"exit_code": None, "signal": 11}, "Killed by signal 11 (SIGSEGV).", 139),
        (
            {"ending": Ending.OUT_OF_MEMORY, "peak_memory_mib": 1100},
            "Ran out of memory: it asked for 1 GiB and reached 1.1 GiB.",
            -104,
        ),
        ({"ending": Ending.OUT_OF_TIME}, "Reached its time limit of 2h.", -106),
        ({"ending": Ending.CANNOT_START, "message": "no x"}, "Could not start: no x.", 127),
    ],
)
def test_a_failed_job_says_how(pool, node, report, diagnostics, exit_status):
    job = running(pool, memory_mib=1024, time_limit_seconds=7200)
    node.end(job, **report)
    assert (job.state, job.diagnostics) == ("FAILED", diagnostics)
    assert Container.objects.get().exit_status == exit_status


@pytest.mark.parametrize("ending", [Ending.LOST, Ending.EVICTED, Ending.NODE_FAULT])
def test_what_is_not_the_jobs_fault_uses_no_retry(pool, node, ending):
    job = running(pool)
    node.end(job, None, ending)
    assert (job.state, job.retries_used) == ("ACCEPTED", 0)


def test_a_job_that_no_node_can_start_costs_one_node_and_is_held(pool, node):
    other = pool.add_node("n2")
    job = pool.submit_job()
    while job.status != "HELD":
        pool.schedule()
        pool.finish(job, None, ending=Ending.NODE_FAULT, message="no space left")
    assert (job.attempt_count, job.retries_used) == (5, 0)
    assert sorted([node.node.state, other.node.state]) == ["RUNNING", "UNHEALTHY"]


def test_a_removed_job_stays_booked_until_it_is_dead(pool, node):
    job = running(pool)

    assert actions.remove(only(job), pool.alice)[:3] == (0, 1, 0)
    job.refresh_from_db()
    assert (job.state, node.node.booked.cpus) == ("RUNNING", 1)

    node.end(job, 0, Ending.STOPPED)  # it caught the signal and exited with 0
    assert (job.state, job.diagnostics) == ("KILLED", "Removed by alice.")


def test_an_exit_before_the_signal_is_the_result(pool, node):
    job = running(pool)
    actions.remove(only(job), pool.alice)
    node.end(job, 0)
    assert job.state == "FINISHED"


def test_a_removed_job_is_not_retried(pool, node):
    job = running(pool, retries=5)
    actions.remove(only(job), pool.alice)
    node.end(job, 1)
    assert job.state == "KILLED"


def test_remove_outranks_hold(pool, node):
    job = running(pool)
    actions.remove(only(job), pool.alice)
    assert actions.hold(only(job), pool.alice)[:3] == (0, 0, 1)
    node.end(job, None, Ending.STOPPED)
    assert job.state == "KILLED"


def test_a_held_job_runs_afresh_when_released(pool, node):
    job = running(pool)
    actions.hold(only(job), pool.alice, "wrong data")
    node.end(job, None, Ending.STOPPED)
    assert (job.status, job.diagnostics) == ("HELD", "Held by alice: wrong data")

    actions.release(only(job), pool.alice)
    pool.schedule()
    node.end(job)
    assert (job.state, job.attempt_count, job.retries_used) == ("FINISHED", 2, 0)


@pytest.mark.parametrize("requeue", [True, False])
def test_a_release_that_overtakes_its_hold_requeues(pool, node, requeue):
    job = running(pool, requeue=requeue)
    actions.hold(only(job), pool.alice)
    actions.release(only(job), pool.alice)
    node.end(job, None, Ending.STOPPED)
    assert job.state == "ACCEPTED"


def test_a_repeated_report_changes_nothing(pool, node):
    job = running(pool, retries=3)
    report = Report(node.container_of(job), ending=Ending.EXITED, exit_code=1)
    node.sync(reports=[report, report])
    pool.schedule()
    node.sync(reports=[report])
    job.refresh_from_db()
    assert (job.state, job.retries_used) == ("RUNNING", 1)


def test_a_node_cannot_report_on_anothers_container(pool, node):
    job = running(pool)
    other = pool.add_node("n2")
    other.sync(reports=[Report(node.container_of(job), ending=Ending.EXITED, exit_code=0)])
    job.refresh_from_db()
    assert job.state == "RUNNING"


def test_the_database_refuses_a_second_live_attempt(pool, node):
    job = running(pool)
    with pytest.raises(IntegrityError, match="one_live_attempt_per_job"), transaction.atomic():
        Attempt.objects.create(application=job, number=2, placed_at=timezone.now())


def test_a_gpu_passes_to_the_next_job_only_when_its_holder_ends(pool):
    node = pool.add_node(gpus=2)
    cluster = pool.submit(count=3, gpus=1)
    pool.schedule()
    assert sorted(launch.gpus for launch in node.launches.values()) == [[0], [1]]

    first = cluster.jobs.get(index=0)
    freed = node.launches[node.container_of(first)].gpus
    node.end(first)
    pool.schedule()
    assert node.launches[node.container_of(cluster.jobs.get(index=2))].gpus == freed


class TestMultiNode:
    @pytest.fixture
    def job(self, pool):
        pool.add_node("n1", address="10.0.0.1")
        pool.add_node("n2", address="10.0.0.2")
        return running(pool, nodes=2)

    def test_each_rank_knows_its_peers(self, pool, job):
        launches = [launch for agent in pool.agents.values() for launch in agent.launches.values()]
        assert sorted(launch.rank for launch in launches) == [0, 1]
        for agent in pool.agents.values():
            (launch,) = agent.launches.values()
            assert launch.peers[launch.rank] == agent.facts.address
            assert (launch.peers, launch.port) == (launches[0].peers, launches[0].port)

    def test_it_ends_with_its_last_container(self, pool, job):
        pool.agents["n1"].end(job)
        assert job.state == "RUNNING"
        pool.agents["n2"].end(job)
        assert job.state == "FINISHED"

    def test_one_failure_stops_the_rest_and_is_the_result(self, pool, job):
        pool.agents["n2"].end(job, 7)
        pool.agents["n1"].obey_stops()
        job.refresh_from_db()
        assert (job.state, job.exit_code) == ("FAILED", 7)

    def test_a_crash_caused_by_a_stopped_peer_is_no_failure(self, pool, job):
        actions.hold(only(job), pool.alice)
        pool.agents["n1"].obey_stops()
        pool.agents["n2"].end(job, 1)
        assert job.status == "HELD"

    def test_a_crash_caused_by_a_lost_peer_uses_no_retry(self, pool, job):
        pool.agents["n1"].end(job, 1)
        pool.agents["n2"].go_silent()
        job.refresh_from_db()
        assert (job.state, job.retries_used) == ("ACCEPTED", 0)


class TestPolicies:
    def test_retry_until_ends_the_retries(self, pool, node):
        job = running(pool, retries=5, policy=Policy(retry_until="ExitCode == 9"))
        node.end(job, 1)
        pool.schedule()
        node.end(job, 9)
        assert (job.state, job.attempt_count) == ("FAILED", 2)

    def test_another_exit_code_can_mean_success(self, pool, node):
        job = running(pool, success_exit_code=2)
        node.end(job, 2)
        assert job.state == "FINISHED"

    def test_on_exit_remove_false_runs_it_again(self, pool, node):
        job = running(pool, policy=Policy(on_exit_remove="NumJobStarts >= 2"))
        node.end(job)
        assert job.state == "ACCEPTED"
        pool.schedule()
        node.end(job)
        assert job.state == "FINISHED"

    def test_hold_on_failure_then_release_is_a_retry_with_a_pause(self, pool, node):
        policy = Policy(
            on_exit_hold="ExitCode != 0",
            on_exit_hold_reason='strcat("code ", ExitCode)',
            on_exit_hold_subcode="42",
            periodic_release="HoldReasonSubCode == 42",
        )
        job = running(pool, policy=policy)
        node.end(job, 5)
        assert (job.hold_code, job.diagnostics) == (3, "code 5")
        periodic_policies.apply_periodic_policies()
        job.refresh_from_db()
        assert job.state == "ACCEPTED"

    def test_periodic_release_leaves_a_persons_hold(self, pool):
        cluster = pool.submit(policy=Policy(periodic_release="true"))
        actions.hold(whole(cluster), pool.alice)
        periodic_policies.apply_periodic_policies()
        assert cluster.jobs.get().status == "HELD"

    def test_periodic_remove_tells_running_jobs_from_waiting_ones(self, pool, node):
        cluster = pool.submit(count=6, policy=Policy(periodic_remove="JobStatus == 2"))
        pool.schedule()
        periodic_policies.apply_periodic_policies()
        node.obey_stops()
        cluster.refresh_from_db()
        assert (cluster.killed_count, cluster.accepted_count) == (4, 2)

    def test_periodic_hold_sees_a_running_jobs_memory(self, pool, node):
        job = running(pool, policy=Policy(periodic_hold="MemoryUsage > 100"))
        node.sync(reports=[Report(node.container_of(job), time.time(), peak_memory_mib=200)])
        periodic_policies.apply_periodic_policies()
        node.obey_stops()
        job.refresh_from_db()
        assert (job.status, job.hold_code) == ("HELD", 3)

    @pytest.mark.parametrize(
        "fields",
        [
            {"policy": Policy(periodic_hold="ProcId == 1")},
            {"changes": [Change(0, 2, {"policy": {"periodic_hold": "ProcId == 1"}})]},
        ],
    )
    def test_a_periodic_policy_can_name_one_job(self, pool, fields):
        cluster = pool.submit(count=3, **fields)
        periodic_policies.apply_periodic_policies()
        assert [job.status for job in cluster.jobs.order_by("index")] == ["IDLE", "HELD", "IDLE"]

    def test_a_job_out_of_memory_can_run_again_with_more(self, pool, node):
        job = running(pool, memory_mib=100, policy=Policy(retry_memory_mib=400))
        node.end(job, None, Ending.OUT_OF_MEMORY)
        pool.schedule()
        assert node.launches[node.container_of(job)].changes == {"memory_mib": 400}
        node.end(job, None, Ending.OUT_OF_MEMORY)
        assert job.state == "FAILED"

    def test_a_lifetime_ends_a_waiting_job(self, pool):
        job = pool.submit_job()
        actions.set_lifetime(job, pool.alice, timezone.now() - timedelta(seconds=1))
        expiry.remove_expired()
        job.refresh_from_db()
        assert (job.state, job.expires_at) == ("KILLED", None)


def test_usage_is_spread_over_the_quarters_it_took(pool, node):
    job = running(pool, cpus=2)
    began = timezone.now() - timedelta(hours=2)
    Container.objects.update(started_at=began)
    node.end(job, ended_at=time.time())
    assert Usage.objects.count() == 9
    total = Usage.objects.aggregate(cpu=Sum("cpu_seconds"))["cpu"]
    assert total == pytest.approx(2 * (job.ended_at - began).total_seconds())
