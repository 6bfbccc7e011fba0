from datetime import timedelta

import pytest
from django.utils import timezone

from clustermgr.core.messages import GpuUse, NodeStatus, OutsideUse, PoolMachine
from clustermgr.core.resources import Resources
from nodes.models import Node
from nodes.views import load_map, pages
from scheduler.models import Lease, Queue, QueueSample, SchedulerSettings
from tests.pages.reading import listed, title, words


def test_an_empty_cluster_says_how_to_start_a_scheduler_and_an_agent(alice):
    Lease.objects.update(renewed_at=None)
    for url in ("/cluster", "/cluster/scheduler", "/cluster/nodes", "/cluster/cluster"):
        text = words(alice.get(url))
        assert "Start it with clustermgr scheduler" in text
        assert "clustermgr nodes add prints the clustermgr agent line" in text


def test_a_working_cluster_has_figures_and_no_warning(alice, work):
    text = words(alice.get("/cluster/cluster"))
    assert "is running" not in text
    assert "Running jobs 1 1 waiting Finished lately 0 1 failed" in text
    assert "CPUs booked 1 of 1 Memory booked 512 MiB of 16 GiB" in text
    assert "Database PostgreSQL 1" in text


@pytest.mark.parametrize(
    ("kind", "heading", "column"),
    [
        ("capacity", "Capacity Scheduler", "Guarantee"),
        ("fair", "Fair Scheduler", "Steady share"),
        ("fifo", "Default Scheduler", "Used Running"),
        ("none", "Capacity Scheduler", "No scheduler is chosen"),
    ],
)
def test_each_scheduler_has_its_own_view_of_the_live_jobs(alice, work, kind, heading, column):
    settings = SchedulerSettings.load()
    settings.kind = kind
    settings.save()
    response = alice.get("/cluster/scheduler")
    assert title(response) == heading
    assert column in words(response)
    assert listed(response) == [str(work.waiting), str(work.running)]
    assert alice.get("/cluster/queue/root").status_code == 200


def test_a_queue_shows_what_it_borrows_and_why_its_jobs_wait(pool, alice):
    pool.add_node(cpus=8)
    Queue.objects.create(path="root.ml", parent=pool.submit(hold=True).queue.parent, maximum="75%")
    pool.submit(count=10, queue="ml")
    pool.schedule()
    pool.schedule()
    response = alice.get("/cluster/queue/ml")
    (row,) = response.context["rows"]
    part = row.portions
    assert (part.promised_percent, row.borrowed_percent, part.maximum_percent) == (50, 25, 75)
    assert "4 Queue root.ml is at its maximum of 6 CPUs" in words(response)
    assert "alice 6 CPUs, 3 GiB" in words(response)


def test_usage_over_time_counts_the_idle_minutes_too(pool, alice):
    at, queue = timezone.now() - timedelta(seconds=10), pool.submit().queue
    QueueSample.objects.create(
        at=at, queue=queue, cpus=6, memory_mib=0, gpus=0, running=1, waiting=0
    )
    for span, mean in (("1h", 6), ("6h", 2)):
        slices = alice.get(f"/cluster?span={span}").context["history"]["chart"].slices
        assert slices[-1].endswith(f"default: {mean} ")
        assert "default" not in slices[-2]


def test_nodes_are_listed_by_state_and_label(pool, alice):
    pool.add_node("a")
    pool.add_node("b", cpus=8, label="big")
    pool.add_node("c").go_silent()
    for query, names in {
        "": "abc",
        "/LOST": "c",
        "?label=big": "b",
        "?node.label=": "ac",
        "?sort=-name": "cba",
    }.items():
        assert listed(alice.get(f"/cluster/nodes{query}")) == list(names)
    assert "big Exclusive · only jobs that ask for it 1 0 of 8" in words(
        alice.get("/cluster/nodelabels")
    )


def test_the_map_of_a_large_cluster_keeps_a_lost_node_in_sight(pool, alice, monkeypatch):
    monkeypatch.setattr(load_map, "MAX_CELLS", 3)
    monkeypatch.setattr(pages, "MAX_TILES", 2)
    agents = [pool.add_node(f"n{number}", cpus=1) for number in range(6)]
    agents[5].go_silent()
    pool.submit(host="n2")
    pool.schedule()
    response = alice.get("/cluster/nodes")
    cells = response.context["map"].cells
    assert [cell.css for cell in cells] == ["load-0", "load-2", "is-lost"]
    assert cells[2].words in response.text
    assert listed(alice.get(cells[2].url)) == ["n4", "n5"]


def test_a_nodes_page_shows_its_gpus_and_who_uses_it_outside(pool, alice, client, settings):
    agent = pool.add_node(gpus=2)
    job = pool.submit_job(gpus=1)
    pool.schedule()
    outside = OutsideUse("carol", "jupyter", 2048, [1])
    agent.sync(status=NodeStatus(gpus=[GpuUse(0, 97, 8192)], outside=[outside]))
    text = words(alice.get("/cluster/node/n1:0"))
    assert f"GPU 0 Test GPU job {job} of alice 97% busy 8 GiB of 16 GiB" in text
    assert "GPU 1 Test GPU used outside by carol" in text
    assert "Only CUDA_VISIBLE_DEVICES keeps a job to its own GPUs." in text
    assert "carol jupyter 2 GiB 1" in text
    settings.PUBLIC_READ = True
    assert "jupyter" not in client.get("/cluster/node/n1").text


def test_a_pools_page_lists_its_machines(pool, alice):
    machines = [PoolMachine(f"slot{n}", "Claimed", Resources(8, 1024)) for n in range(2)]
    pool.add_node("campus", pool=True).sync(status=NodeStatus(machines=machines))
    text = words(alice.get("/cluster/node/campus"))
    assert "The pool's machines 2 Claimed" in text
    assert "slot1 Claimed 8 CPUs, 1 GiB" in text


def test_with_a_label_the_tree_still_counts_running_and_waiting_jobs(pool, alice):
    pool.add_node("a", cpus=1)
    pool.add_node("b", cpus=2, gpus=2, label="big")
    pool.submit(count=5, gpus=1, label="big")
    pool.schedule()
    text = words(alice.get("/cluster/scheduler"))
    assert "Maximum Running Waiting root 100% of GPUs" in text
    assert "100% 2 3 Nodes with no label" in text


def test_what_runs_on_a_node_out_of_service_is_counted_apart(pool, alice):
    pool.add_node("a", cpus=8)
    sick = pool.add_node("b", cpus=2)
    pool.submit(count=10)
    pool.schedule()
    sick.sync(status=NodeStatus(problem="Its disk is full."))
    for url in ("/cluster", "/cluster/queue/default"):
        assert "CPUs booked 8 of 8 and 2 on nodes out of service" in words(alice.get(url))
    Node.objects.filter(name="a").update(cpus=4)
    assert "CPUs booked 8 over its limit of 4" in words(alice.get("/cluster/node/a"))


def test_the_nodes_tabs_count_what_the_filter_leaves(pool, alice):
    for name in ("gpu1", "cpu1", "cpu2"):
        pool.add_node(name)
    pool.add_node("gpu2").go_silent()
    assert "All Running 1 Lost 1 " in words(alice.get("/cluster/nodes/lost?name=gpu"))


def test_an_older_agent_is_marked_with_what_it_cannot_do(pool, alice):
    pool.add_node("new")
    pool.add_node("old", agent_version="1.0.0", abilities=[])
    assert words(alice.get("/cluster/nodes")).count("older: 1.0.0") == 1
    text = words(alice.get("/cluster/node/old"))
    assert "Its agent is version 1.0.0, so it cannot:" in text
    assert "bring back new subfolders" in text
    assert "cannot" not in words(alice.get("/cluster/node/new"))


def test_one_gpu_is_drained_and_resumed_and_a_faulty_one_says_why(pool, alice, admin):
    agent = pool.add_node(gpus=3)
    agent.sync(status=NodeStatus(gpus=[GpuUse(2, problem="It fell off the bus.")]))
    assert alice.post("/cluster/node/n1/drain?gpu=1").status_code == 403
    assert admin.post("/cluster/node/n1/drain?gpu=7").status_code == 404
    admin.post("/cluster/node/n1/drain?gpu=1", {"reason": "loud fan"})
    text = words(alice.get("/cluster/node/n1"))
    assert "GPU 0 Test GPU free" in text
    assert "GPU 1 Test GPU drained loud fan" in text
    assert "GPU 2 Test GPU faulty It fell off the bus." in text
    listing = alice.get("/cluster/nodes").text
    assert "<small>GPU 1 is drained</small><small>GPU 2 is faulty</small>" in listing
    assert "n1, GPU 1 Test GPU 16 GiB \N{EN DASH} drained" in words(alice.get("/cluster/nodes"))
    admin.post("/cluster/node/n1/resume?gpu=1")
    assert (agent.node.withheld_gpus, agent.node.state) == ({}, "RUNNING")


def test_shares_of_a_gpu_count_as_booked(pool, alice):
    pool.add_node(gpus=2)
    job = pool.submit_job(gpu_share_mib=4096, gpu_model="test")
    pool.schedule()
    for page in ("nodes", "node/n1"):
        text = words(alice.get(f"/cluster/{page}"))
        assert "GPUs booked 0 of 2 and 0.25 in shares" in text
        assert f"job {job} of alice, 4 GiB" in text
    assert "1 CPU, 512 MiB, 4 GiB of a GPU" in text
    assert "4 GiB of a GPU (test)" in words(alice.get(f"/cluster/app/{job}"))
