from itertools import product
from random import Random

import pytest

from clustermgr.core.dags import Step
from clustermgr.dags.models import Dag, DagNode
from clustermgr.web import graphs
from jobs.models import JobCluster
from tests.pages.reading import link, words


def boxes(response):
    return [(box.name, box.words) for box in response.context["boxes"]]


def test_a_chain_is_the_same_picture_from_each_of_its_steps(pool, alice):
    pool.add_node(cpus=1)
    fetch = pool.submit(name="fetch")
    left, right = (pool.submit(name=name, count=2, after=[fetch.pk]) for name in ("left", "right"))
    merge = pool.submit(name="merge", after=[left.pk, right.pk])
    alone = pool.submit(hold=True)
    pool.schedule()
    pool.finish(fetch.jobs.get(), 1)
    for cluster in (fetch, right, merge):
        url = f"/cluster/job-clusters/{cluster.pk}"
        assert f"{url}/pipeline" in alice.get(url).text
        picture = alice.get(f"{url}/pipeline")
        assert boxes(picture) == [
            (f"{fetch.pk} · fetch", "failed"),
            (f"{left.pk} · left", "2 of 2 idle"),
            (f"{right.pk} · right", "2 of 2 idle"),
            (f"{merge.pk} · merge", "idle"),
        ]
        assert picture.context["links"] == [((0,), (1, 2)), ((1,), (3,)), ((2,), (3,))]
    assert "Pipeline" not in words(alice.get(f"/cluster/job-clusters/{alone.pk}"))


def test_a_wide_dag_is_folded_and_its_one_failure_stays_in_sight(pool, alice, bob):
    cluster, wide = pool.submit(hold=True), list(range(1, 2001))
    JobCluster.objects.update(is_dag=True)
    dag = Dag.objects.create(cluster=cluster, links=[[[0], wide], [wide, [2001]]])
    names = ["split", *(f"secret_{number}" for number in wide), "merge"]
    DagNode.objects.bulk_create(
        DagNode(dag=dag, number=number, name=name, state=Step.DONE)
        for number, name in enumerate(names)
    )
    dag.nodes.filter(number=1500).update(state=Step.FAILED, reason="Its secret script failed.")
    dag.nodes.filter(number=2001).update(state=Step.WAITING)
    url = f"/cluster/job-clusters/{cluster.pk}/pipeline"
    assert boxes(alice.get(url)) == [
        ("split", "done"),
        ("secret_# (2,000)", "1 failed, 1,999 completed"),
        ("merge", "waiting"),
    ]
    opened = alice.get(f"{url}?box=1")
    assert "Note secret_1500 failed Its secret script failed. secret_1 done" in words(opened)
    assert "101 to 200 of 2,000" in words(alice.get(link(opened, "next")))
    assert "secret" not in bob.get(f"{url}?box=1").text


@pytest.mark.parametrize(("size", "reach"), list(product([1, 30, 400, 3000], [1, 10, 300])))
def test_any_folding_is_small_keeps_each_step_once_and_points_only_forward(size, reach):
    random = Random(size + reach)
    links = [
        ([random.randrange(max(child - reach, 0), child) for _ in range(2)], [child])
        for child in range(1, size)
    ]
    folded = graphs.fold([random.choice("abc") + str(step) for step in range(size)], links)
    assert sorted(step for box in folded.boxes for step in box) == list(range(size))
    assert len(folded.boxes) <= graphs.MAX_BOXES
    assert sum(len(side) for each in folded.links for side in each) <= graphs.MAX_ARROWS
    assert all(parent < child for each in folded.links for parent, child in product(*each))
