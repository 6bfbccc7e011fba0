"""Caps, run times and shared limits at admission, and in the real pass."""

from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.utils import timezone

from clustermgr.control import why
from clustermgr.core.errors import BadInput, Forbidden, Refused
from clustermgr.core.needs import Needs
from scheduler import caps
from scheduler.admission import Admission
from scheduler.models import CapException, SchedulerSettings
from scheduler.queues import find
from tests.scheduler.queues.test_admission import add_queue, change

HOUR = 3600


def admitted(pool, queue=None, **needs):
    admission = Admission(pool.alice)
    return admission.admit(queue, None, Needs(**needs)).needs, admission.notices


def running(cluster):
    return cluster.jobs.filter(state="RUNNING").count()


def test_a_job_that_could_never_fit_its_cap_is_refused_unless_preemptible(pool):
    pool.add_node(gpus=4)
    pool.add_node("n2", gpus=4)
    change(find("root"), max_per_user={"gpus": 2})

    for needs in ({"gpus": 3}, {"gpus": 2, "nodes": 2}):
        with pytest.raises(Refused, match=r"cap of alice is 2 GPUs, but this job needs . GPUs"):
            pool.submit(**needs)
    assert pool.submit(gpus=3, preemptible=True)


def test_an_exception_lets_one_user_past_until_its_date(pool):
    pool.add_node(cpus=16, gpus=8)
    change(find("root"), max_per_user={"gpus": 2})
    sweep, bobs = pool.submit(count=6, gpus=1), pool.submit(count=6, gpus=1, owner=pool.user("bob"))
    until = timezone.now() + timedelta(days=1)

    (said,) = caps.set_exception(pool.alice, pool.admin, {"gpus": 4}, until)
    pool.schedule()

    assert said.startswith("alice may have 4 GPUs")
    assert (running(sweep), running(bobs)) == (4, 2)
    assert why.explain(bobs.jobs.get(index=2)).text.startswith(
        f"User bob is at the cap of 2 GPUs, with 2 jobs of job cluster {bobs.pk}."
    )
    assert "own caps: none → gpus=4" in LogEntry.objects.latest("pk").change_message

    pool.finish(sweep.jobs.get(index=0))
    pool.schedule(until.timestamp() + 1)
    assert running(sweep) == 3
    caps.set_exception(pool.alice, pool.admin, None)
    assert not CapException.objects.exists()


def test_a_wrong_exception_is_refused(pool):
    with pytest.raises(Forbidden):
        caps.set_exception(pool.alice, pool.alice, {"gpus": 4})
    for given, until in (({"disks": 1}, None), ({"gpus": -1}, None), ({"gpus": 1}, timezone.now())):
        with pytest.raises(BadInput):
            caps.set_exception(pool.alice, pool.admin, given, until)


def test_a_preemptible_job_gives_way_with_preemption_off_and_uses_no_retry(pool):
    node = pool.add_node(gpus=2)
    extra = pool.submit(count=2, gpus=1, preemptible=True)
    pool.schedule()
    job = pool.submit_job(gpus=2, owner=pool.user("bob"))

    pool.schedule()
    assert why.explain(job).code == "preempting"
    node.obey_stops()
    pool.schedule()

    assert job.attempts.exists()
    assert list(extra.jobs.values_list("state", "retries_used")) == [("ACCEPTED", 0)] * 2
    assert (
        f"idle room, which job cluster {job.cluster_id} now needs" in extra.jobs.first().diagnostics
    )


@pytest.mark.parametrize(
    "needs", [{"requeue": False}, {"interactive": True}, {"uses": (("a", 1),)}]
)
def test_what_cannot_give_way_cannot_be_preemptible(pool, needs):
    with pytest.raises(BadInput, match="cannot be preemptible"):
        admitted(pool, preemptible=True, **needs)


def test_run_times_come_from_the_whole_lineage(pool):
    pool.add_node()
    change(find("root"), max_time_seconds=48 * HOUR, max_interactive_time_seconds=2 * HOUR)
    add_queue("root.short", max_time_seconds=8 * HOUR, default_time_seconds=4 * HOUR)

    assert admitted(pool)[0].time_limit_seconds == 48 * HOUR
    needs, notices = admitted(pool, "short")
    assert needs.time_limit_seconds == 4 * HOUR
    assert notices == ["The time limit is 4h, as set for queue root.short. --time gives up to 8h."]
    assert admitted(pool, "short", interactive=True)[0].time_limit_seconds == 2 * HOUR
    with pytest.raises(Refused, match="lets a job run for 8h at most, but this one asks for 9h"):
        admitted(pool, "short", time_limit_seconds=9 * HOUR)
    with pytest.raises(Refused, match="lets a shell run for 2h at most"):
        admitted(pool, time_limit_seconds=3 * HOUR, interactive=True)


def test_a_shared_limit_refuses_what_could_never_run_and_names_what_it_does_not_know(pool):
    pool.add_node()
    change(SchedulerSettings.load(), shared_limits={"matlab": 2})
    sweep = pool.submit(count=3, uses={"MATLAB": 1})
    pool.schedule()

    assert (running(sweep), why.explain(sweep.jobs.get(index=2)).code) == (2, "shared_limit")
    with pytest.raises(Refused, match="limit on matlab is 2, but this job needs 3"):
        pool.submit(uses={"matlab": 3})
    assert 'no limit on "matlb"' in admitted(pool, uses=(("matlb", 1),))[1][0]


def test_a_default_queue_goes_by_name_then_by_group(pool):
    add_queue("root.vision", default_for_groups=["vision"])
    add_queue("root.own", default_for_users=["bob"])
    pool.user("bob").groups.add(pool.alice.groups.create(name="vision"))

    assert pool.submit().queue.path == "root.vision"
    assert pool.submit(owner=pool.user("bob")).queue.path == "root.own"
    assert pool.submit(queue="default").queue.path == "root.default"
    assert pool.submit(owner=pool.admin).queue.path == "root.default"
