"""The charts and the advice show what the nodes measured."""

from datetime import timedelta

import pytest
from django.utils import timezone

from clustermgr.core.messages import NodeStatus
from clustermgr.core.samples import GpuReading, Sample
from jobs.models import Container
from tests.pages.reading import words


@pytest.fixture
def job(pool):
    """Twenty minutes of it: two CPUs busy, one spike of memory, and a GPU that stops answering."""
    agent, job = pool.add_node(gpus=1), pool.submit_job(cpus=4, gpus=1, memory_mib=8192)
    pool.schedule()
    Container.objects.update(started_at=timezone.now() - timedelta(seconds=1300))
    samples = [
        Sample(
            agent.container_of(job),
            second=10 * number,
            seconds=10,
            cpus=2,
            memory_mib=3072 if number == 31 else 1024,
            gpus=[GpuReading(0, 75, 512) if number <= 60 else GpuReading(0)],
        )
        for number in range(1, 121)
    ]
    agent.sync(status=NodeStatus(samples=samples))
    return job


def readings(response):
    """What the pointer shows at each step of each chart, without the time."""
    return {
        title: [each.splitlines()[1:] for each in chart.slices]
        for title, chart in response.context["charts"].items()
    }


def test_a_jobs_charts_keep_a_spike_and_leave_a_gap_where_nothing_was_read(alice, job):
    shown = readings(alice.get(f"/cluster/app/{job}"))
    assert shown["CPUs"] == [["Used: 2 ", "Booked: 4 "]] * 120
    assert shown["Memory"][30] == ["Used: 3 GiB", "Booked: 8 GiB"]
    assert shown["Memory"][40] == ["Used: 1 GiB", "Booked: 8 GiB"]
    assert shown["GPU load"][59:61] == [["GPU 0: 75 %", "Booked: 100 %"], ["Booked: 100 %"]]
    assert shown["GPU memory"][0] == ["GPU 0: 0.5 GiB", "Booked: 16 GiB"]


def test_a_node_charts_its_jobs_for_those_who_are_logged_in(alice, client, settings, job):
    assert readings(alice.get("/cluster/node/n1"))["CPUs"][60] == ["Used: 2 ", "Booked: 4 "]
    settings.PUBLIC_READ = True
    assert "Used over time" not in words(client.get("/cluster/node/n1"))


def test_after_its_end_the_charts_stay_and_the_advice_is_the_apis(pool, alice, job):
    pool.finish(job, peak_memory_mib=3072, cpu_seconds=2600)
    options = alice.get(f"/api/v1/figures/advice/{job}/").json()["options"]
    assert "--memory 4G" in options
    assert "Used over time" in words(alice.get(f"/cluster/app/{job}"))
    for url in (f"/cluster/app/{job}", f"/cluster/job-clusters/{job.cluster_id}"):
        text = words(alice.get(url))
        assert "Memory 3 GiB · booked: 8 GiB" in text
        assert f"Next time, ask for {options}" in text
    usage = words(alice.get("/cluster/usage"))
    assert "used, 37.5%" in usage  # of its memory
    assert "used, 75%" in usage  # of its GPU, while there were readings
