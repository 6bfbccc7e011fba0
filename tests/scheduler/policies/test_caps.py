"""Caps per user and shared limits are never passed, and hold up nobody else."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from scheduler.policies.caps import KEYS, job_size
from scheduler.policies.config import Exemption, Kind
from scheduler.policies.plans import Code
from scheduler.policies.shares import lineage
from tests.scheduler.policies.model import GIB, START, Model, queue
from tests.scheduler.policies.test_properties import (
    KINDS,
    check_nothing_waits_without_cause,
    random_model,
    submit_random,
)

TWO_GPUS = {"max_per_user": {"gpus": 2}}


@pytest.mark.parametrize("kind", KINDS)
def test_a_cap_holds_over_the_queues_below_and_blocks_nobody_else(kind):
    model = Model(queue("a", 50), queue("b", 50), kind=kind, root=TWO_GPUS)
    model.add_node(16, gpus=[GIB] * 8)
    first, second = model.submit(1, "a", gpus=1), model.submit(5, "b", gpus=1)
    plain, colleagues = model.submit(3, "a"), model.submit(9, "b", "bob", gpus=1)

    model.schedule()

    assert [g.running for g in (first, second, plain, colleagues)] == [1, 1, 3, 2]
    assert model.why(second).text == (
        "user ann is at the cap of 2 GPUs, with 1 job of job cluster 1, 1 job of job cluster 2"
    )
    assert not model.memory.reservations


def test_a_multi_node_job_counts_on_all_its_nodes():
    model = Model(queue("a", 100, max_per_user={"cpus": 5}))
    model.add_nodes(4)
    group = model.submit(2, "a", cpus=2, nodes=2)

    model.schedule()

    assert model.why(group).text == (
        "4 CPUs more would take user ann past the cap of 5 CPUs in queue root.a, "
        "beside 4 CPUs for 1 job of job cluster 1"
    )


def test_an_exemption_replaces_each_cap_of_its_kind_until_it_runs_out():
    exemptions = {"ann": Exemption({"gpus": 6}, START + 10)}
    model = Model(queue("a", 100, max_per_user={"gpus": 1}), root=TWO_GPUS, exemptions=exemptions)
    model.add_node(16, gpus=[GIB] * 8)
    group = model.submit(20, "a", gpus=1, seconds=10)

    model.schedule()
    assert group.running == 6
    model.advance(10)
    assert group.running == 1


def test_a_shared_limit_counts_everyones_jobs():
    model = Model(shared_limits={"matlab": 4})
    model.add_node(16)
    model.submit(1, uses=(("matlab", 3),))
    bobs = model.submit(3, user="bob", uses=(("matlab", 1), ("unlimited", 9)))

    model.schedule()

    assert (bobs.running, model.why(bobs).code) == (1, Code.SHARED_LIMIT)
    assert "1 of the limit matlab, and 4 of 4 are in use by 1 job of job" in model.why(bobs).text


def test_short_jobs_keep_no_slot_that_their_owners_other_jobs_wait_for():
    model = Model(root={"max_per_user": {"running": 2}}, kind=Kind.FIFO)
    model.add_node(8)
    flood = model.submit(99, wants_standbys=True)
    model.submit(99, user="bob", priority=1)  # ahead of it, but at his own cap
    assert flood.id in model.schedule().standbys

    model.submit(priority=1)
    assert flood.id not in model.schedule().standbys


def with_random_caps(rng, config):
    choices = {"cpus": [3, 6], "memory_mib": [6 * GIB], "gpus": [1, 2], "running": [1, 3]}
    caps = {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.3}
    children = tuple(with_random_caps(rng, child) for child in config.children)
    return replace(config, max_per_user=caps, children=children)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(8))
def test_no_cap_is_ever_passed(seed, kind):
    rng = random.Random(seed)
    model = random_model(rng, kind, preempts=seed % 2 == 1)
    settings = replace(model.configuration.settings, shared_limits={"matlab": 3})
    root = with_random_caps(rng, model.configuration.root)
    model.configuration = replace(model.configuration, root=root, settings=settings)
    model.grace_seconds = 2
    caps = {each.path: each.max_per_user for each in root.walk()}
    for _ in range(50):
        extras = [{}, {}, {"preemptible": True}, {"uses": (("matlab", rng.randint(1, 2)),)}]
        submit_random(rng, model, **rng.choice(extras))
        if model.advance().more:
            model.schedule()
        held = Counter()
        for view in (run.group.view for run in model.runs if not run.group.view.needs.preemptible):
            held.update(dict(view.needs.uses))
            for path in lineage(view.queue):
                held.update(
                    {
                        (path, view.user, k): n
                        for k, n in zip(KEYS, job_size(view.needs, view.request), strict=True)
                    }
                )
        assert held.pop("matlab", 0) <= 3
        assert all(count <= caps[path].get(key, count) for (path, _, key), count in held.items())
        check_nothing_waits_without_cause(model)
