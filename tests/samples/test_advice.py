"""What to ask for next time."""

import time

import pytest

from clustermgr.core.messages import Gpu
from clustermgr.core.specs import JobSpec
from clustermgr.core.states import Ending
from clustermgr.samples import advice
from tests.samples.feeding import feed, running

TRAIN = ("python3", "-u", "train.py")


@pytest.fixture
def node(pool):
    agent = pool.add_node(cpus=16, memory_mib=256 * 1024, gpus=2)
    agent.facts.gpus = [Gpu(index, memory_mib=80 * 1024) for index in range(2)]
    agent.sync(facts=agent.facts)
    return agent


def ran(pool, *, peak_mib, seconds=1500, ending=Ending.EXITED, loads=(30,), gpu_mib=None, **spec):
    job = running(pool, *TRAIN, **spec)
    feed(job, seconds, cpus=1.9, gpus=loads, gpu_memory_mib=gpu_mib)
    now = time.time()
    times = {"started_at": now - seconds, "ended_at": now, "cpu_seconds": seconds}
    pool.finish(job, ending=ending, peak_memory_mib=peak_mib, **times)
    job.cluster.refresh_from_db()
    return job


def test_waste_is_named_with_the_options_to_use(pool, node, alice):
    spec = {"cpus": 8, "memory_mib": 65536, "time_limit_seconds": 86400, "gpus": 1}
    job = ran(pool, peak_mib=3000, gpu_mib=4500, **spec)
    said = alice.read(f"figures/advice/{job.cluster_id}/")
    assert [tuple(row.values()) for row in said["rows"]] == [
        ("CPUs", "1.9", "8"),
        ("Memory", "2.9 GiB", "64 GiB"),
        ("Time", "25m", "1d"),
        ("GPU load", "30% on average", "1 GPU"),
        ("GPU memory", "4.4 GiB", "80 GiB"),
    ]
    assert said["options"] == "--cpus 2 --memory 4G --time 40m --gpu-share 6G"


def test_a_fair_request_gets_no_advice(pool, node):
    job = ran(pool, peak_mib=3000, cpus=2, memory_mib=4096, time_limit_seconds=3600)
    assert advice.for_jobs(job.cluster)["options"] == ""


def test_advice_waits_for_a_sweeps_last_job_and_covers_its_largest(pool, node):
    cluster = pool.submit(count=2, memory_mib=65536)
    pool.schedule()
    node.start_all()
    small, large = cluster.jobs.order_by("index")
    pool.finish(small, peak_memory_mib=100)
    assert advice.for_jobs(cluster)["options"] == ""
    pool.finish(large, peak_memory_mib=8000)
    cluster.refresh_from_db()
    assert advice.for_jobs(cluster)["options"] == "--memory 10G"
    assert advice.for_jobs(cluster, small)["options"] == "--memory 128M"


@pytest.mark.parametrize(
    ("ending", "options"),
    [(Ending.OUT_OF_MEMORY, "--memory 4G"), (Ending.OUT_OF_TIME, "--time 50m")],
)
def test_a_job_that_was_cut_short_is_told_only_to_ask_for_more(pool, node, ending, options):
    job = ran(pool, peak_mib=300, ending=ending, cpus=8, memory_mib=2048, time_limit_seconds=1500)
    assert advice.for_jobs(job.cluster)["options"] == options


def test_a_submission_is_told_of_its_owners_recent_runs_of_that_program(pool, node):
    owner = ran(pool, peak_mib=3000, memory_mib=65536).cluster.owner_id

    def notice(*command, user=owner, **spec):
        return advice.notice(user, JobSpec(command=list(command), **spec))

    assert notice("/venv/bin/python3", "train.py", "--lr=1", memory_mib=65536) == (
        "Your recent runs of train.py used 2.9 GiB at most, and this asks for 64 GiB. "
        "--memory 4G may start sooner."
    )
    assert "--time 40m" in notice(*TRAIN, time_limit_seconds=86400)
    assert notice(*TRAIN, memory_mib=8192) is notice("python3", "test.py", memory_mib=65536) is None
    assert notice(*TRAIN, user=pool.user("bob").pk, memory_mib=65536) is None

    ran(pool, peak_mib=2048, memory_mib=2048, ending=Ending.OUT_OF_MEMORY)
    assert "ran out of memory with 2 GiB. Consider --memory 4G" in notice(*TRAIN, memory_mib=2048)


@pytest.mark.parametrize(
    ("loads", "seconds", "option"),
    [
        ((0,), 1500, "--gpus 0"),
        ((0, 60), 1500, "--gpus 1"),
        ((0,), 50, "--gpu-share 6G"),
        ((None, 60), 1500, ""),
        ((95,), 1500, ""),
    ],
)
def test_gpus_are_given_up_only_if_they_were_seen_to_be_spare(pool, node, loads, seconds, option):
    fair = {"cpus": 2, "memory_mib": 4096, "time_limit_seconds": seconds + 100, "gpus": len(loads)}
    job = ran(pool, peak_mib=3000, seconds=seconds, loads=loads, gpu_mib=4500, **fair)
    assert advice.for_jobs(job.cluster)["options"] == option
    said = advice.notice(job.cluster.owner_id, JobSpec(command=list(TRAIN), **fair))
    assert f". {option} may start sooner." in said if option else said is None


def test_a_job_that_had_to_grow_is_told_what_to_start_with(pool, node):
    job = running(pool, *TRAIN, memory_mib=2048, retry_memory_factor=2)
    pool.finish(job, ending=Ending.OUT_OF_MEMORY, peak_memory_mib=2048)
    pool.schedule()
    pool.finish(job, peak_memory_mib=3000)
    job.cluster.refresh_from_db()
    assert advice.for_jobs(job.cluster)["options"] == "--memory 4G"
    said = advice.notice(job.cluster.owner_id, JobSpec(command=list(TRAIN), memory_mib=2048))
    assert said.endswith("ran out of memory with 2 GiB. Consider --memory 4G.")


def test_more_than_any_node_has_is_never_advised(pool, node):
    for had_gib, options in ((200, "--memory 256G"), (256, "")):
        job = ran(pool, peak_mib=1, memory_mib=had_gib * 1024, ending=Ending.OUT_OF_MEMORY)
        assert advice.for_jobs(job.cluster)["options"] == options


@pytest.mark.parametrize(
    ("ending", "option"),
    [(Ending.EXITED, "--gpu-share 6G"), (Ending.OUT_OF_GPU_MEMORY, "--gpu-share 41G")],
)
def test_a_share_of_a_gpu_is_lowered_or_raised(pool, node, ending, option):
    fair = {"cpus": 2, "memory_mib": 4096, "time_limit_seconds": 3600, "gpu_share_mib": 32768}
    job = ran(pool, peak_mib=3000, ending=ending, loads=[99], gpu_mib=4500, **fair)
    assert advice.for_jobs(job.cluster)["options"] == option
    assert option in advice.notice(job.cluster.owner_id, JobSpec(command=list(TRAIN), **fair))
