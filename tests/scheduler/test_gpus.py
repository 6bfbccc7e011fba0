"""Shares, models and cards out of service, from a submission to the rows that hold them."""

from datetime import timedelta

import pytest
from django.utils import timezone

from clustermgr.control import actions, membership, why
from clustermgr.control.edits import Edit
from clustermgr.core.errors import Refused
from clustermgr.core.messages import Gpu, GpuUse, NodeStatus
from jobs.models import Application, Container
from scheduler import queue_report, queues
from scheduler.models import Queue, SchedulerSettings
from tests.pool import whole


def cards_in_use():
    live = Container.objects.filter(ended_at=None).order_by("pk")
    return [(*each.gpu_indexes, each.gpu_fraction) for each in live]


def test_shares_fill_one_card_and_count_as_their_fractions(pool):
    node = pool.add_node(gpus=2)
    pool.submit(count=2, gpu_share_mib=6144, memory_mib=1)
    pool.schedule()
    larger = pool.submit(count=2, gpus=1, memory_mib=1, cpus=1)
    pool.schedule()

    assert cards_in_use() == [(0, 0.375), (0, 0.375), (1, None)]
    assert "not enough free GPUs" in why.explain(larger.jobs.get(index=1)).text
    report = queue_report.report()
    assert (node.node.booked.gpus, report.root.used.gpus) == (1, 1)
    assert report.portions(report.root)[3:5] == ("GPUs", 87.5)
    Application.objects.update(state_since=timezone.now() - timedelta(hours=1))
    pool.scheduler.read_past_usage()
    cpus, _, gpus = pool.scheduler.past_usage["root.default", "alice"]
    assert gpus / cpus == pytest.approx(1.75 / 3, rel=0.01)


def test_a_drained_card_and_a_faulty_one_get_no_work_until_they_are_back(pool):
    node = pool.add_node(gpus=3)
    membership.drain_gpu(node.node, pool.admin, 0, "its fan")
    node.sync(status=NodeStatus(gpus=[GpuUse(1, problem="Unknown Error")]))
    cluster = pool.submit(count=3, gpus=1)

    pool.schedule()
    assert cards_in_use() == [(2, None)]
    assert why.explain(cluster.jobs.get(index=2)).text.endswith(
        "(on n1: GPU 0 is drained: its fan, GPU 1 is faulty: Unknown Error)."
    )

    node.sync(status=NodeStatus(gpus=[GpuUse(1)]))
    pool.schedule()
    membership.resume(node.node, pool.admin)
    pool.schedule()
    assert cards_in_use() == [(2, None), (1, None), (0, None)]


def test_a_model_is_found_among_mixed_cards_and_one_that_no_node_has_is_refused(pool):
    node = pool.add_node(gpus=2)
    node.facts.gpus[:] = [Gpu(0, model="Tesla T4"), Gpu(1, model="NVIDIA A100-PCIE-40GB")]
    node.sync(facts=node.facts)
    pool.submit(gpus=1, gpu_model="a100")
    pool.schedule()

    assert cards_in_use() == [(1, None)]
    with pytest.raises(Refused, match="the only node does not have 1 A10 GPU"):
        pool.submit(gpus=1, gpu_model="A10")


def test_room_is_kept_from_the_moment_that_it_is_set(pool):
    pool.add_node(cpus=4, gpus=1)
    pool.submit()
    pool.schedule()
    settings = SchedulerSettings.load()
    settings.keep_per_gpu = {"cpus": 2}
    settings.save()
    sweep = pool.submit(count=3)

    pool.schedule()

    assert [(jobs, each.code) for jobs, each in why.explain_cluster(sweep)] == [
        (2, "kept_for_gpus")
    ]


def test_running_shares_are_held_to_a_cap_when_they_are_moved(pool):
    pool.add_node(gpus=2)
    root = queues.find("root")
    Queue.objects.create(path="root.one", parent=root, max_per_user={"gpus": 1})
    Queue.objects.create(path="root.none", parent=root, max_per_user={"gpus": 0})
    first, second = (pool.submit(gpu_share_mib=12288, queue="default") for _ in range(2))
    pool.schedule()

    actions.edit(whole(first), pool.alice, Edit(queue="one"))
    with pytest.raises(Refused, match=r"would add 0\.75 GPUs to 0\.75 GPUs"):
        actions.edit(whole(second), pool.alice, Edit(queue="one"))
    with pytest.raises(Refused, match=r"is 0 GPUs in queue root\.none, but this job needs a share"):
        pool.submit(gpu_share_mib=1024, queue="none")
