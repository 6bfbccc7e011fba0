"""Shared cards, models, cards out of service, and the room that is kept beside free ones."""

import math
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from clustermgr.core.messages import OutsideUse
from clustermgr.core.resources import Resources
from scheduler.policies.amounts import Amount
from scheduler.policies.config import Kind, PreemptionSettings
from scheduler.policies.plans import Code
from scheduler.policies.vectors import GPUS
from tests.scheduler.policies.model import GIB, Model, queue
from tests.scheduler.policies.test_properties import (
    KINDS,
    USERS,
    check_nothing_waits_without_cause,
    leaves,
    passed_maximums,
    random_queues,
)

A100, A10 = (80 * GIB, "NVIDIA A100-SXM4-80GB"), (24 * GIB, "NVIDIA A10")
KEEP = Resources(2, 2 * GIB)


def cards_of(group):
    return sorted((run.nodes[0], *run.gpus[0]) for run in group.runs)


@pytest.mark.parametrize("kind", KINDS)
def test_shares_are_packed_so_that_whole_cards_stay_free(kind):
    model = Model(kind=kind)
    model.add_nodes(2, 16, gpus=[A100] * 2)
    whole = model.submit(2, gpus=1)
    model.schedule()
    large = model.submit(2, gpu_share_mib=50 * GIB)
    model.schedule()
    for run in list(whole.runs):
        model.end(run)
    small = model.submit(7, gpu_share_mib=10 * GIB)

    model.schedule()

    assert cards_of(large) == [(2, 0), (2, 1)]
    assert cards_of(small) == [(1, 0), *[(2, 0)] * 3, *[(2, 1)] * 3]


def test_a_share_and_a_whole_job_wait_for_each_other_and_say_so():
    model = Model()
    model.add_node(16, gpus=[A10] * 2)
    model.submit(gpus=1)
    shares = model.submit(3, gpu_share_mib=10 * GIB)
    model.schedule()
    whole, huge = model.submit(gpus=1), model.submit(gpu_share_mib=25 * GIB)

    model.schedule()

    assert [model.why(group).text for group in (shares, whole, huge)] == [
        "needs 1 CPU, 1 GiB, 10 GiB of 1 GPU; the only node is full (not enough free GPU memory)",
        "needs 1 CPU, 1 GiB, 1 GPU; the only node is full (not enough free GPUs)",
        "needs 1 CPU, 1 GiB, 25 GiB of 1 GPU; the only node does not have 1 GPU of 25 GiB",
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("wanted", [{"gpus": 1}, {"gpus": 2}, {"gpu_share_mib": 79 * GIB}])
def test_a_trickle_of_shares_starves_no_job_that_needs_a_card(kind, wanted):
    model = Model(kind=kind)
    model.add_node(64, gpus=[A100] * 2)
    for second in range(14):
        model.submit(3, gpu_share_mib=10 * GIB, seconds=5)
        if second == 8:
            large = model.submit(user="bob", **wanted)
        model.advance()

    assert large.running == 1


def test_a_job_that_waits_for_one_model_leaves_the_nodes_other_cards_open():
    model = Model(kind=Kind.FIFO)
    model.add_node(16, gpus=[A100, A10, A10])
    model.submit(gpus=1, gpu_model="a100")
    waiting = model.submit(gpu_share_mib=GIB, gpu_model="A100")
    others = model.submit(3, gpus=1, gpu_model="A10")

    model.schedule()

    assert cards_of(others) == [(1, 1), (1, 2)]
    assert model.why(waiting).code is Code.RESERVING
    assert model.why(others).text == (
        "needs 1 CPU, 1 GiB, 1 A10 GPU; the only node is full (not enough free GPUs of that model)"
    )


def test_a_model_is_asked_of_no_pool():
    model = Model()
    model.add_node(gpus=[A10])
    model.add_node(gpus=[A100], facts={"pool": True, "gpus": []})
    group = model.submit(gpus=1, gpu_model="A100")

    model.schedule()

    assert model.why(group).text.endswith(
        "1 of 2 nodes cannot choose a GPU by --gpu-model, 1 does not have 1 A100 GPU"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_share_counts_as_its_fraction_against_a_cap(kind):
    model = Model(kind=kind, root={"max_per_user": {"gpus": 1}})
    model.add_node(16, gpus=[A10] * 3)
    thirds = model.submit(4, gpu_share_mib=8 * GIB)
    model.schedule()
    assert model.why(thirds).text == (
        "user ann is at the cap of 1 GPU, with 3 jobs of job cluster 1"
    )

    thirds.waiting = 0
    model.end(thirds.runs[0])
    half = model.submit(gpu_share_mib=12 * GIB)
    model.schedule()
    assert model.why(half).text == (
        "0.5 GPUs more would take user ann past the cap of 1 GPU, "
        "beside 0.667 GPUs for 2 jobs of job cluster 1"
    )


def test_queues_divide_cards_by_the_fractions_that_they_hold():
    model = Model(queue("a", 75), queue("b", 25))
    model.add_node(1000, gpus=[A100] * 4)
    eighths = model.submit(99, "a", gpu_share_mib=10 * GIB)
    quarters = model.submit(99, "b", gpu_share_mib=20 * GIB)

    model.schedule()

    assert (eighths.running, quarters.running) == (24, 4)


def test_preemption_clears_one_shared_card_for_a_whole_job():
    preemption = PreemptionSettings(enabled=True, notice_seconds=0)
    model = Model(queue("a", 50), queue("b", 50), preemption=preemption)
    model.add_node(64, gpus=[A100] * 2)
    shares = model.submit(8, "a", gpu_share_mib=20 * GIB)
    for turn in range(8):  # so that the newest are on both cards
        model.start(shares, (1,), ((turn % 2,),))
    whole = model.submit(1, "b", gpus=1)

    model.run_for(5)

    assert (whole.running, shares.running, shares.preempted) == (1, 4, 4)


def test_preemptible_shares_give_up_only_the_memory_that_is_needed():
    model = Model()
    model.add_node(16, gpus=[A100])
    lent = model.submit(8, gpu_share_mib=10 * GIB, preemptible=True)
    model.schedule()
    share = model.submit(gpu_share_mib=15 * GIB)

    model.run_for(2)

    assert (share.running, lent.running, lent.preempted) == (1, 6, 2)


@pytest.mark.parametrize("wanted", [{"gpus": 1}, {"gpu_share_mib": 20 * GIB}])
def test_a_card_that_is_out_of_service_is_named_and_the_others_are_used(wanted):
    model = Model()
    node = model.add_node(gpus=[A10] * 3, closed_gpus={0: "drained: its fan", 2: "faulty: lost"})
    group = model.submit(3, **wanted)

    model.schedule()
    assert cards_of(group) == [(1, 1)]
    assert model.why(group).text.endswith(
        "has GPUs out of service (on n1: GPU 0 is drained: its fan, GPU 2 is faulty: lost)"
    )

    model.change_node(node, closed_gpus={})
    model.schedule()
    assert group.running == 3


@pytest.mark.parametrize("kind", KINDS)
def test_room_is_kept_beside_free_gpus_and_lent_to_preemptible_jobs(kind):
    model = Model(kind=kind, keep_per_gpu=KEEP)
    model.add_node(8, gpus=[A10] * 2)
    sweep, lent = model.submit(99), model.submit(99, preemptible=True)
    model.schedule()
    assert (sweep.running, lent.running, model.why(sweep).code) == (4, 4, Code.KEPT_FOR_GPUS)
    assert model.why(sweep).text.endswith("ones (2 CPUs and 2 GiB kept for each free GPU)")

    training = model.submit(2, user="bob", cpus=2, gpus=1)
    model.run_for(2)
    assert (sweep.running, lent.running, training.running) == (4, 0, 2)


def test_a_node_that_is_reserved_for_cpus_still_takes_jobs_for_its_free_gpus():
    model = Model(kind=Kind.FIFO, keep_per_gpu=KEEP)
    model.add_node(8, gpus=[A10] * 2)
    model.submit(2)
    large, small = model.submit(cpus=4), model.submit(9)
    model.schedule()
    training = model.submit(2, cpus=2, gpus=1)

    model.schedule()

    assert (model.why(large).code, small.running, training.running) == (Code.RESERVING, 0, 2)


def test_keeping_room_is_suggested_to_a_gpu_job_that_waits_for_cpus_alone():
    model = Model()
    model.add_node(4, gpus=[A10])
    sweep = model.submit(4)
    model.schedule()
    training = model.submit(2, cpus=2, memory_mib=3000, gpus=1)
    model.schedule()
    assert model.why(training).text.endswith("settings --keep-per-gpu cpus=2,memory=3G`")

    for run in sweep.runs[:2]:
        model.end(run)
    model.schedule()
    assert model.why(training).text.endswith("(not enough free CPUs or GPUs)")


def gpu_model(rng, kind, *, limits, preempts=False):
    preemption = PreemptionSettings(
        enabled=preempts, interval_seconds=1, notice_seconds=2, utilization_threshold=0.2
    )
    root = {"max_per_user": {"gpus": 2}} if limits else {}
    queues = random_queues(rng, limits=limits)
    if limits:
        queues[0] = replace(queues[0], maximum={"": Amount.absolute(gpus=3)})
    keep = rng.choice([Resources(), KEEP])
    model = Model(*queues, kind=kind, root=root, preemption=preemption, keep_per_gpu=keep)
    model.add_node(16, gpus=[A100, A100, A10])
    for _ in range(rng.randint(0, 2)):
        model.add_node(
            rng.choice([6, 16]),
            gpus=rng.choice([[A100] * 2, [A10, A100]]),
            closed_gpus=rng.choice([{}, {1: "faulty: lost"}]),
            outside=rng.choice([[], [], [OutsideUse(account="dee", gpus=[0])]]),
        )
    return model


def submit_for_gpus(rng, model, **more):
    wanted = rng.choice(
        [{}, {"gpus": 1}, {"gpus": 2}, *({"gpu_share_mib": gib * GIB} for gib in (3, 8, 20, 50))]
    )
    seconds = rng.randint(1, 8)
    fields = {
        "seconds": seconds,
        "time_limit_seconds": rng.choice([None, seconds]),
        "cpus": rng.choice([1, 1, 3]),
        "gpu_model": rng.choice([None, None, "a100"]) if wanted else None,
        "nodes": rng.choice([1, 1, 1, 1, 2]),
        "user": rng.choice(USERS),
    }
    path = rng.choice(leaves(model)).removeprefix("root.")
    return model.submit(rng.choice([1, 2, 6]), path, **fields | wanted | more)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(10))
def test_no_card_is_overbooked_no_limit_is_passed_and_every_job_that_can_starts(seed, kind):
    """The model checks each placement against the cards."""
    rng = random.Random(seed)
    model = gpu_model(rng, kind, limits=True, preempts=seed % 2 == 1)
    model.grace_seconds = 2
    for second in range(1000):
        if second < 20:
            submit_for_gpus(rng, model, preemptible=rng.random() < 0.25)
        model.advance()
        while model.plan.more:
            model.schedule()
        held = Counter()
        for group in (g for g in model.groups.values() if not g.view.needs.preemptible):
            held[group.view.user] += sum(used[GPUS] for used in model.used(group).values())
        assert max(held.values(), default=0) <= 2
        assert not passed_maximums(model)
        if not model.plan.preemptions:
            check_nothing_waits_without_cause(model)
        if second >= 20 and not model.runs:
            break
    assert not model.runs
    for number, reason in model.plan.reasons.items():
        is_wide = model.groups[number].view.needs.nodes > 1
        assert is_wide or "but the maximum of" in reason.text, reason


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_nobody_starves_in_a_flood_of_shares_and_whole_jobs(seed, kind):
    rng = random.Random(seed)
    model = gpu_model(rng, kind, limits=False)
    flooded = rng.choice(leaves(model)).removeprefix("root.")
    singles = []
    for second in range(200):
        if sum(group.waiting for group in model.groups.values()) < 20:
            wanted = rng.choice([{}, {"gpus": 1}, *[{"gpu_share_mib": 8 * GIB}] * 3])
            model.submit(3, flooded, seconds=rng.randint(2, 7), **wanted)
        if second in (6, 7, 8):
            singles.append(submit_for_gpus(rng, model, user=f"u{second}", nodes=1, seconds=2))
            singles[-1].waiting = 1
        model.advance()
        if len(singles) == 3 and all(group.started for group in singles):
            break

    assert [group.started for group in singles] == [1, 1, 1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_preemptible_shares_delay_no_job_by_more_than_their_grace_period(seed, kind):
    rng = random.Random(seed)
    model = gpu_model(rng, kind, limits=False)
    model.grace_seconds = 3
    endless = {"seconds": math.inf, "time_limit_seconds": None}
    for _ in range(6):
        submit_for_gpus(rng, model, preemptible=True, **endless)
    for _ in range(6):
        model.run_for(2)
        submit_for_gpus(rng, model, **endless)
        twin = model.without_preemptible_jobs()
        twin.schedule()
        model.schedule()
        model.advance(model.grace_seconds)
        for number, group in twin.groups.items():
            assert model.groups[number].running >= group.running
