"""Giving more to jobs that ran out, shares of a GPU, and use beside what was booked."""

from datetime import timedelta

import pytest
from django.db.models import F

from clustermgr.control import why
from clustermgr.core.resources import Resources
from clustermgr.core.samples import GpuReading, Sample
from clustermgr.core.states import Ending
from clustermgr.samples import recording
from jobs.lifecycle.ledger import open_ledger
from jobs.lifecycle.placement import Seat, Start, place
from jobs.models import Application, Container, GpuLease
from scheduler import queues
from tests.jobs.advice import follow

CARD_MIB = 16384


@pytest.fixture
def node(pool):
    return pool.add_node(memory_mib=1000, gpus=1)


def run_out(pool, job, ending=Ending.OUT_OF_MEMORY, **fields):
    pool.schedule()
    pool.agent_of(job).end(job, None, ending, **fields)
    return Application.objects.get(pk=job.pk)


def started_an_hour_ago():
    Container.objects.update(started_at=F("started_at") - timedelta(hours=1))


def test_a_job_grows_by_its_factor_up_to_what_its_queue_allows(pool, node):
    queue = queues.find("default")
    queue.largest_container = "[memory=700Mi]"
    queue.save()
    job = pool.submit_job(memory_mib=100, retry_memory_factor=2.5)
    runs = [run_out(pool, job) for _ in range(4)]
    assert [run.group.memory_mib for run in runs] == [250, 625, 700, 700]
    assert [run.status for run in runs] == ["IDLE", "IDLE", "IDLE", "FAILED"]


def test_auto_doubles_only_those_that_ran_out_as_far_as_a_node_allows(pool, node, alice):
    cluster = pool.submit(count=2, memory_mib=300)
    hungry, broken = cluster.jobs.order_by("index")
    run_out(pool, broken, Ending.CANNOT_START)
    auto = {"ids": [str(cluster.pk)], "grow_memory": True}
    for expected in (600, 1000):
        run_out(pool, hungry)
        alice.post("applications/retry/", auto)
        assert alice.rows("applications/", "memory_mib") == [300, expected]
        alice.post("applications/remove/", {"ids": [broken.job_id]})
        node.obey_stops()
    run_out(pool, hungry)
    assert "the most that the nodes and queue" in alice.post("applications/retry/", auto).text


def test_the_advice_after_running_out_of_disk_gives_more(pool, node, alice):
    job = run_out(pool, pool.submit_job(disk_mib=1024), Ending.OUT_OF_DISK, message="it held 2 GiB")
    assert job.diagnostics == "Ran out of disk: it held 2 GiB."
    follow(alice, why.explain(job).text.replace("SIZE", "3G"), "retry")
    assert Application.objects.get().spec.disk_mib == 3072


def start_on_the_card(node, job):
    needs = job.group.needs
    seats = [Seat(node.node.pk, (0,), CARD_MIB)]
    start = Start(
        job.cluster_id, job.group_id, Resources(1, 1, needs.gpus), seats, False, needs.gpu_share_mib
    )
    with open_ledger([job.cluster_id]) as ledger:
        return place(ledger, [start])


def test_a_card_holds_shares_that_fit_or_one_whole_job(pool, node):
    half, quarter, more, whole = (
        pool.submit_job(memory_mib=1, **asked)
        for asked in (
            {"gpu_share_mib": 8192},
            {"gpu_share_mib": 4096},
            {"gpu_share_mib": 4097},
            {"gpus": 1},
        )
    )
    assert [start_on_the_card(node, job) for job in (half, quarter, more, whole)] == [1, 1, 0, 0]
    for job in (half, quarter):
        node.end(job)
    assert not GpuLease.objects.exists()
    assert [start_on_the_card(node, job) for job in (whole, more)] == [1, 0]


@pytest.mark.parametrize(("peak", "then"), [(5000, (0, 7168)), (15000, (1, None))])
def test_a_share_is_billed_as_its_fraction_and_can_grow(pool, node, alice, peak, then):
    job = pool.submit_job(memory_mib=1, gpu_share_mib=4096)
    start_on_the_card(node, job)
    node.start_all()
    started_an_hour_ago()
    assert alice.rows("usage/", "gpu_hours") == pytest.approx([0.25], abs=0.01)
    node.end(job, None, Ending.OUT_OF_GPU_MEMORY, peak_gpu_memory_mib=peak)
    assert alice.rows("usage/", "gpu_hours") == pytest.approx([0.25], abs=0.01)
    assert "it asked for 4 GiB of its GPU and reached" in job.diagnostics

    follow(alice, why.explain(job).text, "retry")
    needs = Application.objects.get().group.needs
    assert (needs.gpus, needs.gpu_share_mib) == then
    assert bool(needs.abilities) == bool(needs.gpu_share_mib)


def test_a_gpus_use_is_its_sampled_load(pool, node, alice):
    job = pool.submit_job(gpus=1, memory_mib=100)
    pool.schedule()
    started_an_hour_ago()
    readings = [Sample(node.container_of(job), 60, 60, 1, 50, [GpuReading(0, 40, 100)])]
    recording.record(node.node.pk, readings)
    node.end(job, peak_memory_mib=50)
    assert alice.rows("usage/", "gpu_efficiency") == pytest.approx([0.4])


def test_efficiency_is_of_the_runs_whose_use_is_known(pool, node, alice):
    measured, unknown = pool.submit(count=2, cpus=2, memory_mib=400).jobs.all()
    pool.schedule()
    started_an_hour_ago()
    assert alice.rows("usage/", "cpu_efficiency") == [None]
    node.end(measured, cpu_seconds=1800, peak_memory_mib=300)
    node.end(unknown, None, Ending.LOST)
    (row,) = alice.read("usage/")["results"]
    names = ("cpu_hours", "used_cpu_hours", "cpu_efficiency", "memory_efficiency", "gpu_efficiency")
    assert [row[name] for name in names] == pytest.approx([4, 0.5, 0.25, 0.75, None], abs=0.01)
