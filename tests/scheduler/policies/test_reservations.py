"""Large jobs are not starved, and the room kept for them is not wasted."""

import pytest

from scheduler.policies.amounts import Amount
from scheduler.policies.config import Kind
from scheduler.policies.plans import Code
from tests.scheduler.policies.model import GIB, START, Model, queue


def stagger(model, group, cpus):
    """Start its jobs a second apart, so that they never end together."""
    for node in model.nodes:
        for _ in range(cpus):
            model.start(group, (node,))
            model.now += 1


@pytest.mark.parametrize("kind", [Kind.CAPACITY, Kind.FAIR])
@pytest.mark.parametrize("nodes", [1, 2])
def test_a_large_job_starts_in_a_flood_of_small_ones(kind, nodes):
    model = Model(queue("a", 90), queue("b", 10), kind=kind)
    model.add_nodes(2, 4)
    flood = model.submit(10**6, "a", seconds=9)
    stagger(model, flood, 4)
    large = model.submit(1, "b", "bob", cpus=4, nodes=nodes)

    model.run_for(2)
    assert model.why(large).code is Code.RESERVING
    assert f"reserved for job cluster {large.id}" in model.why(flood).text

    model.run_for(8)
    assert large.running == 1


@pytest.mark.parametrize("needs", [{"gpus": 1}, {"host": "n3", "cpus": 4}])
def test_a_long_wait_for_one_node_does_not_keep_others_from_reserving(needs):
    model = Model()
    model.add_nodes(2, 4)
    flood = model.submit(10**6, seconds=8)
    stagger(model, flood, 4)
    model.start(model.submit(gpus=1), (model.add_node(4, gpus=[GIB]),), ((0,),))
    particular = model.submit(user="bob", **needs)
    model.advance()
    assert model.why(particular).code is Code.RESERVING

    large = model.submit(user="cy", cpus=4)
    model.run_for(20)

    assert large.running == 1


def test_a_large_job_starts_although_small_ones_keep_its_queue_at_the_maximum():
    model = Model(queue("default", 100, most=Amount.absolute(cpus=4)))
    model.add_node(16)
    flood = model.submit(10**6, seconds=5)
    stagger(model, flood, 4)
    large = model.submit(user="bob", cpus=4)

    model.run_for(2)
    assert model.why(flood).text.endswith(f"is kept for job cluster {large.id}")

    model.run_for(4)
    assert large.running == 1


def test_only_jobs_that_end_in_time_are_backfilled():
    model = Model(kind=Kind.FIFO)
    model.add_node(4)
    model.submit(cpus=2, time_limit_seconds=100, seconds=100)
    large = model.submit(cpus=4)
    endless, long = model.submit(), model.submit(time_limit_seconds=101)
    short = model.submit(99, time_limit_seconds=40, seconds=40)

    model.schedule()
    assert (endless.running, long.running, short.running) == (0, 0, 2)
    assert model.why(large).expected_start == START + 100
    assert model.why(long).code is Code.NO_ROOM

    model.run_for(100, step=5)
    assert (large.running, short.started) == (1, 4)


def test_what_the_reserved_job_will_not_need_is_handed_out():
    model = Model(kind=Kind.FIFO)
    model.add_node(16, gpus=[GIB])
    model.submit(gpus=1)
    next_on_gpu, plain = model.submit(cpus=4, gpus=1), model.submit(99)

    model.schedule()

    assert model.why(next_on_gpu).code is Code.RESERVING
    assert plain.running == 11


def test_a_group_does_not_reserve_what_only_its_own_jobs_hold():
    model = Model(kind=Kind.FIFO)
    model.add_node(8)
    model.submit(99, cpus=3)
    small = model.submit(99)

    model.schedule()

    assert small.running == 2


def test_like_jobs_make_no_reservations_and_their_reason_stays_the_same():
    model = Model()
    model.add_nodes(3, 4)
    groups = [model.submit(999, user=user, seconds=3 + len(user)) for user in ("al", "bob", "cleo")]
    reasons = set()

    for _ in range(30):
        assert not model.advance().memory.reservations
        reasons.update(map(model.why, groups))

    assert len(reasons) == 1


def test_the_next_job_in_line_is_told_when_it_will_start():
    model = Model(kind=Kind.FIFO)
    model.add_nodes(2, 1)
    for seconds in (500, 200):
        model.submit(time_limit_seconds=seconds)
    groups = [model.submit() for _ in range(3)]

    model.schedule()

    starts = [model.why(group).expected_start for group in groups]
    assert starts == [START + 200, START + 500, None]


def test_a_reservation_moves_when_its_node_goes():
    model = Model(kind=Kind.FIFO)
    first, second = model.add_nodes(2, 2)
    for node in (first, second):
        model.start(model.submit(), (node,))
    large = model.submit(cpus=2)
    small = model.submit(9, host="n1")
    model.schedule()
    assert "room on n1 " in model.why(large).text

    model.change_node(first, paused="set aside")
    model.schedule()

    assert "room on n2 " in model.why(large).text
    assert small.running == 0


def test_a_job_of_higher_priority_takes_reserved_room():
    model = Model()
    model.add_node(4)
    model.start(model.submit(), (1,))
    large = model.submit(cpus=4, priority=1)
    model.submit()
    model.schedule()
    assert model.why(large).code is Code.RESERVING

    urgent = model.submit(priority=2)
    model.schedule()

    assert urgent.running == 1
    assert model.why(large).code is Code.RESERVING
