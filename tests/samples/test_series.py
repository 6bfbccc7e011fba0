"""Storing samples, thinning them, and what the API says of them."""

import random

import pytest
from msgspec.structs import replace

from clustermgr.core.messages import NodeStatus
from clustermgr.core.samples import GpuReading, Sample
from clustermgr.samples import points, recording
from clustermgr.samples.models import Series
from tests.api.test_usage import scrape
from tests.samples.feeding import feed, running

MONTH = 30 * 86400


def test_a_month_stays_small_and_keeps_its_means_and_peaks():
    chance, older, samples = random.Random(5), "", []
    for first in range(0, MONTH, 43200):
        batch = [
            Sample(1, second + 60, 60, chance.randrange(400) / 100, chance.randrange(10**5), gpus)
            for second in range(first, first + 43200, 60)
            for gpus in [[GpuReading(0, chance.choice([None, 0, 97]), chance.randrange(80_000))]]
        ]
        samples += batch
        older = points.as_lines(points.thinned(points.read(older, points.as_lines(batch))))
    kept = points.read(older, "")
    assert (len(kept) < 350, len(older) < 25_000) == (True, True)
    assert kept[-1].seconds == 60
    whole, read = points.merged(kept), [s.gpus[0] for s in samples if s.gpus[0].percent is not None]
    assert (whole.seconds, whole.memory_mib) == (MONTH, max(each.memory_mib for each in samples))
    assert whole.peak_cpus == max(each.cpus for each in samples)
    assert whole.cpus == pytest.approx(sum(each.cpus for each in samples) / len(samples), abs=0.01)
    mean_load = sum(each.percent for each in read) / len(read)
    assert whole.gpus[0].percent == pytest.approx(mean_load, abs=0.05)


def test_samples_ride_on_a_sync_and_count_once(pool):
    agent = pool.add_node(gpus=1)
    job = running(pool, gpus=1)
    sample = Sample(agent.container_of(job), 10, 10, 1.5, 300, [GpuReading(0, 50, 900)])
    for _ in range(2):
        agent.sync(status=NodeStatus(samples=[sample]))
    series = Series.objects.get()
    assert (len(points.read(series.older, series.recent)), series.gpu_busy_seconds) == (1, 5)


def test_a_stored_series_is_thinned_as_it_grows_and_loses_nothing(pool):
    agent = pool.add_node()
    container = agent.container_of(running(pool))
    samples = [Sample(container, second, 10, 1.0, second % 997) for second in range(10, 20_001, 10)]
    for first in range(0, len(samples), 30):
        agent.sync(status=NodeStatus(samples=samples[first : first + 30]))
    series = Series.objects.get()
    kept = points.read(series.older, series.recent)
    whole = points.merged(kept)
    assert len(kept) < 250
    assert (whole.seconds, whole.memory_mib) == (20_000, max(each.memory_mib for each in samples))


def test_a_node_cannot_store_anothers_samples_or_impossible_ones(pool):
    agent = pool.add_node()
    good = Sample(agent.container_of(running(pool)), 10, 10, 1, 1)
    recording.record(pool.add_node("n2").node.pk, [good])
    flaws = [{"container": 2**70}, {"seconds": 0}, {"second": 2**40}, {"memory_mib": -1}]
    flaws += [{"gpus": [GpuReading(0, 101)]}, {"gpus": [GpuReading(0)] * 1001}]
    recording.record(agent.node.pk, [replace(good, **flaw) for flaw in flaws])
    assert not Series.objects.exists()


def test_a_jobs_series_stays_after_it_ends(pool, alice):
    pool.add_node(gpus=2)
    job = running(pool, cpus=2, gpus=2, memory_mib=4096)
    feed(job, 3600, cpus=0.5, gpus=[80, None])
    feed(job, 20, cpus=2, memory_mib=700, gpus=[10, None], gpu_memory_mib=50)
    assert {name: value for name, value in scrape(alice).items() if "measured" in name[0]} == {
        ("measured_containers",): 1,
        ("measured_cpus", "used"): 2,
        ("measured_cpus", "booked"): 2,
        ("measured_memory_bytes", "used"): 700 * 2**20,
        ("measured_memory_bytes", "booked"): 4096 * 2**20,
        ("measured_gpus", "used"): 0.1,
        ("measured_gpus", "booked"): 1,
        ("measured_gpu_memory_bytes",): 100 * 2**20,
    }
    (row,) = alice.read("figures/", node="n1")["results"]
    assert (row["job"], row["owner"], row["latest"]["cpus"]) == (job.job_id, "alice", 2)

    pool.finish(job)
    (container,) = alice.read(f"figures/{job.job_id}/")["containers"]
    first, *_, last = container["points"]
    assert container["booked"] == {"cpus": 2, "memory_mib": 4096, "gpus": 2, "gpu_share_mib": None}
    assert sum(point["seconds"] for point in container["points"]) == 3620
    assert (first["seconds"] > last["seconds"], first["cpus"], last["memory_mib"]) == (
        True,
        0.5,
        700,
    )
    assert [gpu["percent"] for gpu in first["gpus"]] == [80, None]
    assert alice.read("figures/")["results"] == []


def test_a_nodes_series_is_the_sum_of_its_jobs(pool, alice):
    pool.add_node(gpus=1)
    feed(running(pool, cpus=2, gpus=1), 7200, cpus=1.5, gpus=[40])
    feed(running(pool), 1800, cpus=1, memory_mib=50)
    first, *_, last = alice.read("figures/nodes/n1/", hours=1)["points"]
    assert (first["cpus"], first["booked_cpus"], first["memory_mib"]) == (1.5, 2, 100)
    assert (last["cpus"], last["booked_cpus"], last["memory_mib"]) == (2.5, 3, 150)
    assert last["gpus"] == [{"index": 0, "percent": 40, "memory_mib": None}]


@pytest.mark.parametrize(
    "path", ["999999/", "{job}/?attempt=2", "nodes/nowhere/", "?node=nowhere", "advice/99999/"]
)
def test_what_does_not_exist_is_not_found(pool, alice, path):
    pool.add_node()
    path = path.format(job=running(pool).job_id)
    assert alice.get(f"figures/{path}").status_code == 404
