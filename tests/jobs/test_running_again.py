"""When a job runs again without a retry, and when it never does."""

import hashlib
import io
import time
from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from clustermgr.control import actions, expiry, why
from clustermgr.control.actions import Edit
from clustermgr.control.submit import submit
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.messages import ResultFile
from clustermgr.core.sharing import Origin
from clustermgr.core.specs import Policy, Submission
from clustermgr.core.states import Ending
from jobs import files
from jobs.models import Application, Attempt, Result
from tests.pool import only


@pytest.fixture
def node(pool):
    return pool.add_node()


def running(pool, **fields):
    job = pool.submit_job(**fields)
    pool.schedule()
    return job


def pause_after_run(pool, job, seconds=0, code=0):
    Application.objects.filter(not_before__isnull=False).update(not_before=timezone.now())
    expiry.end_back_offs()
    pool.schedule()
    earlier = F("started_at") - timedelta(seconds=seconds)
    Attempt.objects.filter(ended_at=None).update(started_at=earlier)
    pool.finish(job, code)
    return (job.not_before - job.state_since).total_seconds() if job.not_before else 0


def test_a_job_that_its_policy_keeps_backs_off_while_it_ends_quickly(pool, node):
    job = pool.submit_job(policy=Policy(on_exit_remove="false"))
    assert [pause_after_run(pool, job) for _ in range(6)] == [0, 0, 0, 2, 4, 8]
    pool.schedule()
    expiry.end_back_offs()
    job.refresh_from_db()
    assert (job.status, job.attempt_count) == ("IDLE", 6)
    assert "on_exit_remove is false. It keeps ending quickly" in why.explain(job).text
    assert [pause_after_run(pool, job, seconds) for seconds in (60, 0)] == [0, 0]


def test_a_checkpoint_exit_uses_no_retry_and_hardly_pauses(pool, node):
    job = pool.submit_job(checkpoint_exit_code=85, retries=1)
    assert [pause_after_run(pool, job, code=85) for _ in range(5)] == [0, 0, 0, 2, 2]
    assert (job.retries_used, job.group.needs.failed_on) == (0, ())


def test_time_outs_requeue_so_often_and_retry_starts_the_count_again(pool, node):
    job = pool.submit_job(time_limit_seconds=60, requeue_on_timeout=2)

    def time_out():
        pool.schedule()
        node.end(job, None, Ending.OUT_OF_TIME)
        return job.status

    assert [time_out() for _ in range(3)] == ["IDLE", "IDLE", "FAILED"]
    actions.retry(only(job), pool.alice)
    assert (time_out(), job.retries_used) == ("IDLE", 0)


@pytest.mark.parametrize("ending", [Ending.EXITED, Ending.STOPPED])
def test_a_requeued_job_waits_again_however_it_ends(pool, node, alice, ending):
    job = running(pool, requeue=False)
    assert alice.post("applications/requeue/", {"ids": [job.job_id]}).json()["stopping"] == 1
    assert node.sync().desired[0].stop
    node.end(job, 0, ending)
    assert (job.status, job.diagnostics, job.retries_used) == ("IDLE", "Requeued by alice.", 0)


def test_a_removal_outranks_a_requeue(pool, node):
    job = running(pool)
    actions.requeue(only(job), pool.alice)
    actions.remove(only(job), pool.alice)
    node.end(job)
    assert job.status == "REMOVED"


def test_a_signal_reaches_each_container_of_running_jobs(pool, node, alice):
    other = pool.add_node("n2")
    cluster = pool.submit(nodes=2, cpus=4, count=2)
    pool.schedule()
    answer = alice.post("applications/signal/", {"ids": [str(cluster.pk)], "signal": "USR1"}).json()
    assert (answer["changed"], answer["skipped"]) == (1, 1)
    assert [each.sync().desired[0].signals for each in (node, other)] == [[10], [10]]


def test_a_pool_refuses_a_signal_by_name(pool):
    pool.add_node("campus", pool=True)
    with pytest.raises(Refused, match="HTCondor pool campus"):
        actions.signal_jobs(only(running(pool)), pool.alice, "USR1")


@pytest.mark.parametrize("is_removed", [False, True])
def test_only_the_latest_checkpoint_is_kept(pool, node, alice, settings, tmp_path, is_removed):
    settings.MEDIA_ROOT = tmp_path
    digest = files.store(hashlib.sha256(b"x").hexdigest(), io.BytesIO(b"x")).digest
    job = pool.submit_job(checkpoint=["state"], checkpoint_exit_code=85)
    for saved in (["state/1", "state/2"], ["state/3"], []):
        pool.schedule()
        node.end(job, 85, results=[ResultFile(path, digest, checkpoint=True) for path in saved])
    assert list(Result.objects.values_list("path", flat=True)) == ["state/3"]
    assert alice.read(f"job-clusters/{job.cluster_id}/results/")["results"] == []
    assert not alice.read(f"job-clusters/{job.cluster_id}/")["has_results"]

    if is_removed:
        actions.remove(only(job), pool.alice)
    else:
        pool.schedule()
        node.end(job)
    assert not Result.objects.exists()


class TestInteractive:
    @pytest.mark.parametrize("cause", ["lost", "held", "evicted"])
    def test_it_is_not_run_again(self, pool, node, cause):
        job = running(pool, interactive=True)
        if cause == "lost":
            node.go_silent()
        elif cause == "held":
            actions.hold(only(job), pool.alice)
            node.obey_stops()
        else:
            node.end(job, None, Ending.EVICTED)
        job.refresh_from_db()
        assert job.status == "FAILED"
        assert job.diagnostics.endswith("An interactive job is not run again.")

    def test_one_that_never_started_waits_again(self, pool, node):
        job = pool.submit_job(interactive=True)
        pool.scheduler.run_pass(time.time())
        node.end(job, None, Ending.NODE_FAULT, started_at=None)
        assert job.status == "IDLE"

    def test_its_idle_time_can_be_extended_and_ends_it(self, pool, node):
        job = running(pool, interactive=True, idle_seconds=60)
        actions.edit(only(job), pool.alice, Edit(idle_seconds=7200))
        assert node.sync().desired[0].idle_seconds == 7200
        node.end(job, None, Ending.STOPPED, message="nobody had used it for 2h")
        assert (job.status, "nobody had used it" in job.diagnostics) == ("REMOVED", True)

    def test_it_starts_at_home_if_no_node_has_its_folder(self, pool, node):
        laptop = {"folder": "/Users/a", "origin": Origin("laptop"), "kept_at_home": ["TERM"]}
        env = {"TERM": "xterm", "PATH": "/opt/homebrew/bin"}
        asked = Submission(command=["sh"], interactive=True, env=env, **laptop)
        cluster, _, notices = submit(asked, pool.alice)
        spec = cluster.spec
        assert (spec.at_home, spec.folder, spec.env) == (True, None, {"TERM": "xterm"})
        assert "starts in your home" in notices[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"checkpoint": ["../x"]},
        {"checkpoint_exit_code": 0},
        {"warning_signal": "KILL"},
        {"warning_seconds": 60, "warning_signal": "USR1", "time_limit_seconds": 60},
        {"requeue_on_timeout": 1},
        {"idle_seconds": 60},
        {"interactive": True, "retries": 1},
    ],
)
def test_a_setting_that_could_not_work_is_refused(pool, fields):
    with pytest.raises(BadInput) as refusal:
        pool.submit(**fields)
    assert refusal.value.field == next(iter(fields))
