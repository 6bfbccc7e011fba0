"""A standby keeps a slot for its group, so it is allowed only where that hurts no one."""

import pytest

from scheduler.policies.config import Kind
from tests.scheduler.policies.model import GIB, Model, queue


def allowed(model, group):
    return [node for node in model.nodes if node in model.plan.standbys.get(group.id, ())]


@pytest.fixture
def model():
    model = Model()
    model.add_nodes(2, 4)
    return model


def flood(model, **fields):
    return model.submit(1000, wants_standbys=True, seconds=1, **fields)


def test_standbys_stop_while_another_user_is_short_of_their_share(model):
    first = flood(model)
    model.schedule()
    assert allowed(model, first) == [1, 2]

    second = flood(model, user="bob")
    model.schedule()
    assert allowed(model, first) == []

    model.advance()
    assert allowed(model, first) == allowed(model, second) == [1, 2]


def test_a_job_that_waits_for_one_node_stops_standbys_only_there(model):
    first = flood(model)
    model.schedule()
    model.submit(user="bob", host="n2")
    model.submit(user="cy", gpus=1)

    model.schedule()

    assert allowed(model, first) == [1]


def test_a_job_cluster_at_its_own_limit_neither_loses_nor_stops_standbys(model):
    limited, other = flood(model, max_running=2), flood(model, user="bob")

    model.schedule()

    assert allowed(model, limited) == allowed(model, other) == [1, 2]


def test_under_fifo_only_the_oldest_may_keep_its_slots():
    model = Model(kind=Kind.FIFO)
    model.add_node(4)
    older, younger = flood(model), flood(model)
    model.start(younger, (1,))

    model.schedule()

    assert (allowed(model, older), allowed(model, younger)) == ([1], [])


def test_no_standbys_on_a_pool(model):
    model.add_node(facts={"pool": True})
    group = flood(model)

    model.schedule()

    assert allowed(model, group) == [1, 2]


def test_no_standbys_above_a_maximum():
    model = Model(queue("default", 100, most=50))
    model.add_node(4)
    group = flood(model)
    for _ in range(3):
        model.start(group, (1,))
    model.schedule()
    assert allowed(model, group) == []

    model.end(group.runs[0])
    model.schedule()
    assert allowed(model, group) == [1]


def test_no_standbys_on_a_reserved_or_overbooked_node(model):
    group = flood(model)
    model.schedule()
    model.change_node(2, capacity=model.nodes[2].capacity - group.view.request)
    model.schedule()
    assert allowed(model, group) == [1]

    model.submit(user="bob", cpus=4)
    model.end(group.runs[0])
    model.schedule()
    assert model.plan.memory.reservations
    assert allowed(model, group) == []


@pytest.mark.parametrize("needs", [{"gpus": 1}, {"nodes": 2}])
def test_no_standbys_for_gpus_or_multi_node_jobs(needs):
    model = Model()
    model.add_nodes(2, 1, gpus=[GIB])
    group = flood(model, **needs)

    model.schedule()

    assert group.running
    assert allowed(model, group) == []
