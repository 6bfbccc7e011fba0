"""Preemptible jobs use idle room, and cost other jobs no more than their grace period."""

import random

import pytest

from scheduler.policies.amounts import Amount
from scheduler.policies.plans import Code
from tests.scheduler.policies.model import GIB, Model, queue
from tests.scheduler.policies.test_properties import KINDS, random_model, submit_random


@pytest.mark.parametrize("kind", KINDS)
def test_they_run_past_caps_and_maximums_and_count_against_neither(kind):
    most, caps = Amount.absolute(gpus=3), {"gpus": 2}
    model = Model(queue("default", 100, most=most, max_per_user=caps), kind=kind)
    model.add_node(16, gpus=[GIB] * 8)
    extra = model.submit(20, gpus=1, preemptible=True)
    model.schedule()
    assert (extra.running, model.why(extra).code) == (8, Code.IDLE_ROOM)

    ordinary = model.submit(5, gpus=1)
    model.run_for(2)

    assert (ordinary.running, extra.running, extra.preempted) == (2, 6, 2)


def test_users_share_the_idle_room():
    model = Model()
    model.add_node(8)
    groups = [model.submit(20, user=user, preemptible=True) for user in ("ann", "bob")]

    model.schedule()

    assert [group.running for group in groups] == [4, 4]


def test_an_idle_node_is_taken_before_any_is_stopped():
    model = Model()
    model.add_nodes(2, 2)
    extra = model.submit(2, preemptible=True)
    model.schedule()
    ordinary = model.submit(2)

    model.schedule()

    assert (ordinary.nodes, extra.preempted) == ([2, 2], 0)


def test_only_those_in_the_way_are_stopped():
    model = Model()
    model.add_node(8, gpus=[8 * GIB, 24 * GIB])
    small, large, plain = (model.submit(gpus=gpus, preemptible=True) for gpus in (1, 1, 0))
    model.schedule()
    ordinary = model.submit(gpus=1, gpu_memory_mib=16 * GIB)

    model.run_for(2)

    assert [group.preempted for group in (small, large, plain)] == [0, 1, 0]
    assert ordinary.runs[0].gpus == ((1,),)


def test_room_that_one_victim_frees_is_kept_until_all_have_ended():
    model = Model()
    model.add_node(4)
    model.grace_seconds = 10
    extra = model.submit(99, preemptible=True)
    model.schedule()
    large = model.submit(cpus=4)
    model.schedule()
    small = model.submit(9, user="bob", priority=5)

    model.end(extra.runs[0], requeue=True)
    model.advance()
    assert (extra.running, small.running) == (3, 0)
    assert model.why(large).text.endswith("as soon as preemptible jobs on n1 have stopped")

    model.advance(9)
    assert (large.running, extra.preempted) == (1, 4)


def test_a_job_does_not_wait_for_a_slow_victim_when_a_node_falls_idle():
    model = Model()
    model.add_node(1)
    model.grace_seconds = 3600
    model.submit(preemptible=True)
    model.schedule()
    ordinary = model.submit()
    model.schedule()

    second = model.add_node(1)
    model.advance()

    assert ordinary.nodes == [second]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(8))
def test_they_never_delay_another_job_by_more_than_their_grace_period(seed, kind):
    """Whatever a plan would start on a cluster without them runs a grace period later."""
    rng = random.Random(seed)
    model = random_model(rng, kind, preempts=False)
    model.grace_seconds = 3
    for _ in range(8):
        submit_random(rng, model, endless=True, preemptible=True)
    for _ in range(8):
        model.run_for(2)
        submit_random(rng, model, endless=True)
        twin = model.without_preemptible_jobs()
        twin.schedule()
        model.schedule()
        model.advance(model.grace_seconds)
        for number, group in twin.groups.items():
            assert model.groups[number].running >= group.running
    assert all(g.view.needs.preemptible for g in model.groups.values() if g.preempted)
