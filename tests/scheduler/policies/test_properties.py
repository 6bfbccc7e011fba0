"""What holds for any queue tree, nodes and workload. The model checks each placement as well."""

import math
import random
from collections import Counter
from dataclasses import replace as with_fields

import pytest
from msgspec.structs import replace

from clustermgr.core.messages import OutsideUse
from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from scheduler.policies.amounts import Amount
from scheduler.policies.config import Kind, Ordering, PreemptionSettings
from scheduler.policies.memory import Cache
from scheduler.policies.node_sets import Levels, members
from scheduler.policies.planner import plan
from scheduler.policies.plans import Code
from scheduler.policies.shares import fair_shares, lineage, queue_shares
from scheduler.policies.vectors import MEMORY
from tests.scheduler.policies.model import GIB, Model, queue

SEEDS = range(30)
KINDS = [Kind.CAPACITY, Kind.FAIR, Kind.FIFO]
USERS = ["ann", "bob", "cy"]
LABELS = ["", "", "", "kept", "lent"]


def random_queues(rng, depth=2, limits=True):
    weights = [rng.randint(1, 5) for _ in range(rng.randint(1, 3))]
    queues = []
    for name, weight in zip("abc", weights, strict=False):
        children = random_queues(rng, depth - 1, limits) if depth > 1 and rng.random() < 0.5 else []
        percent = Amount.percent(100 * weight / sum(weights))
        fields = {"weight": weight, "capacity": dict.fromkeys(LABELS, percent)}
        if limits:
            fields |= {
                "ordering": rng.choice(list(Ordering)),
                "maximum": {"": Amount.percent(rng.choice([100, 100, 70, 40]))},
                "minimum": Resources(1, GIB) * rng.choice([0, 0, 2]),
                "max_running": rng.choice([None, None, None, 2]),
                "user_limit_factor": rng.choice([None, None, 1, 2]),
                "minimum_user_limit_percent": rng.choice([100, 100, 30]),
                "fair_share_timeout_seconds": rng.choice([None, 0, 4]),
                "min_share_timeout_seconds": rng.choice([None, 2]),
            }
        queues.append(queue(name, None, *children, **fields))
    return queues


def leaves(model):
    return [each.path for each in model.configuration.root.walk() if not each.children]


def add_random_node(rng, model):
    gpus = rng.choice([[], [], [8 * GIB, 24 * GIB], [24 * GIB] * 4])
    outside = [OutsideUse(account="dee", memory_mib=GIB, gpus=[0] if gpus else [])]
    model.add_node(
        rng.choice([2, 4, 8]),
        rng.choice([8, 16]) * GIB,
        gpus,
        partition=rng.choice(LABELS),
        outside=rng.choice([[], [], [], outside]),
    )


def submit_random(rng, model, endless=False, timed=False, **more):
    seconds, gpus = rng.randint(1, 8), rng.choice([0, 0, 0, 1, 2])
    model.submit(
        rng.choice([1, 1, 3, 12]),
        rng.choice(leaves(model)).removeprefix("root."),
        rng.choice(USERS),
        seconds=math.inf if endless else seconds,
        time_limit_seconds=None
        if endless
        else rng.choice([seconds if timed else None, seconds, seconds + 5]),
        cpus=rng.choice([1, 1, 2, 4]),
        memory_mib=rng.choice([300, GIB, 5 * GIB]),
        gpus=gpus,
        gpu_memory_mib=rng.choice([None, 16 * GIB]) if gpus else None,
        nodes=rng.choice([1, 1, 1, 1, 2]),
        label=rng.choice(LABELS) or None,
        priority=rng.choice([0, 0, 1]),
        max_running=rng.choice([None, None, 2]),
        wants_standbys=True,
        **more,
    )


def random_model(rng, kind, preempts):
    model = Model(
        *random_queues(rng),
        kind=kind,
        shared_labels=["lent"],
        dominant_resource=rng.random() < 0.7,
        user_max_running=rng.choice([None, None, 3]),
        preemption=PreemptionSettings(
            enabled=preempts, interval_seconds=1, notice_seconds=2, utilization_threshold=0.2
        ),
    )
    for _ in range(rng.randint(2, 7)):
        add_random_node(rng, model)
    return model


def totals(model):
    found = {}
    for node in model.nodes.values():
        size = node.capacity if node.state == NodeState.RUNNING else node.booked
        found[node.partition] = found.get(node.partition, Resources()) + size
    return found


def passed_maximums(model):
    """Each (queue, partition, resource) that is above its maximum."""
    used, sizes = Counter(), totals(model)
    is_fair = model.configuration.settings.kind is Kind.FAIR
    for group in (each for each in model.groups.values() if not each.view.needs.preemptible):
        for partition, amounts in model.used(group).items():
            for path in lineage(group.view.queue):
                for r, amount in enumerate(amounts):
                    used[path, "" if is_fair else partition, r] += amount
    shares = {name: queue_shares(model.configuration, sizes, name) for name in set(LABELS)}
    return [key for key, amount in used.items() if amount > shares[key[1]][key[0]].limit[key[2]]]


def check_running_limits(model):
    settings, running = model.configuration.settings, [g for g in model.groups.values() if g.runs]
    assert all(group.running <= (group.view.max_running or math.inf) for group in running)
    if settings.kind is not Kind.FIFO:
        for each in model.configuration.root.walk():
            below = sum(each.path in lineage(group.view.queue) for group in running)
            assert below <= (each.max_running or math.inf)
        by_user = Counter(group.view.user for group in running)
        assert max(by_user.values(), default=0) <= (settings.user_max_running or math.inf)


def check_nothing_waits_without_cause(model):
    reserved = {node for each in model.memory.reservations for node in each.nodes}
    reserved |= {node for each in model.memory.awaited for node in each.nodes}
    limited = {Code.QUEUE_MAXIMUM, Code.USER_LIMIT, Code.PREEMPTING}
    limited |= {Code.USER_CAP, Code.SHARED_LIMIT}
    limited |= {Code.QUEUE_MAX_RUNNING, Code.USER_MAX_RUNNING, Code.CLUSTER_MAX_RUNNING}
    for number, reason in model.plan.reasons.items():
        view = model.groups[number].view
        assert reason.code is not Code.IN_TURN
        with_room = Counter(
            node.partition
            for node in model.nodes.values()
            if node.id not in reserved and model.may_use(view, node) and model.has_room(view, node)
        )
        if max(with_room.values(), default=0) >= view.needs.nodes:
            assert reason.code in limited, reason


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_limits_hold_nothing_idles_and_every_job_that_can_starts(seed, kind):
    rng = random.Random(seed)
    model = random_model(rng, kind, preempts=seed % 2 == 1)
    for second in range(1500):
        if second < 25 and rng.random() < 0.7:
            submit_random(rng, model)
        model.past_usage = {(rng.choice(leaves(model)), "ann"): (rng.random() * 1e5, 0, 0)}
        if model.advance().more:  # as the loop does, at once
            assert not model.schedule().more
        assert not passed_maximums(model)
        check_running_limits(model)
        if not model.plan.preemptions:
            check_nothing_waits_without_cause(model)
        if second >= 25 and not model.runs and not model.plan.preemptions:
            break
    assert not model.runs
    for reason in model.plan.reasons.values():
        never = (Code.NO_NODES, Code.NO_MATCH, Code.OUTSIDE_USE)
        assert reason.code in never or "but the maximum of" in reason.text, reason


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS[:8])
def test_caches_change_no_plan_while_nodes_come_and_go(seed, kind):
    rng = random.Random(seed)
    model = random_model(rng, kind, preempts=True)
    model.schedule()
    for _ in range(30):
        submit_random(rng, model)
        number = rng.choice(list(model.nodes))
        match rng.randrange(8):
            case 0:
                add_random_node(rng, model)
            case 1 if len(model.nodes) > 1:
                model.remove_node(number)
            case 2:
                model.change_node(number, state=rng.choice([NodeState.RUNNING, NodeState.LOST]))
            case 3:
                model.change_node(number, partition=rng.choice(LABELS))
            case 4:
                model.configuration = replace(model.configuration, shared_labels=frozenset())
            case 5:
                plan(model.snapshot(), model.memory)  # a plan that is never applied
        before = model.memory
        model.now += 1
        for run in rng.sample(model.runs, len(model.runs) // 4):
            model.end(run)
        cold = plan(model.snapshot(), with_fields(before, cache=Cache()))
        warm = model.schedule()
        assert replace(cold, standbys={}) == replace(warm, standbys={})


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("seed", [*SEEDS[:20], 54])
def test_preemption_comes_to_rest(seed, kind):
    rng = random.Random(seed)
    model = random_model(rng, kind, preempts=True)
    for _ in range(14):
        submit_random(rng, model, endless=True)
        model.advance()
    model.run_for(120, step=2)

    assert not any(model.advance(2).notices or model.plan.preemptions for _ in range(10))


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("seed", SEEDS[:6])
def test_shares_converge_whoever_came_first_and_whatever_the_size_of_their_jobs(seed, kind):
    rng = random.Random(seed)
    model = Model(*random_queues(rng, limits=False), kind=kind)
    model.add_nodes(12, 8, 8 * GIB)
    groups = {}
    for path in leaves(model):
        cpus, seconds = rng.choice([1, 2, 4]), rng.randint(4, 9)
        name = path.removeprefix("root.")
        groups[path] = model.submit(10**6, name, cpus=cpus, memory_mib=cpus * GIB, seconds=seconds)
        model.advance()
    model.run_for(40)
    held = Counter()
    for _ in range(20):
        model.advance()
        held.update({path: g.running * g.view.request.cpus / 20 for path, g in groups.items()})

    shares = fair_shares(model.configuration, totals(model))
    assert held == pytest.approx({path: shares[path][MEMORY] / GIB for path in groups}, abs=5)


@pytest.mark.parametrize("kind", KINDS[:2])
@pytest.mark.parametrize("seed", SEEDS[:6])
def test_no_job_starves_in_an_endless_flood(seed, kind):
    rng = random.Random(seed)
    model = Model(*random_queues(rng, limits=False), kind=kind)
    model.add_nodes(3, 4)
    paths = [path.removeprefix("root.") for path in leaves(model)]
    for path in paths:
        model.submit(10**6, path, seconds=rng.randint(2, 7))
        model.advance()
    singles = [
        model.submit(
            1, rng.choice(paths), user, cpus=rng.randint(1, 4), nodes=rng.randint(1, 3), seconds=2
        )
        for user in ("bob", "cy", "dee")
    ]

    for _ in range(150):
        model.advance()
        for run in model.runs:
            key = run.group.view.queue, run.group.view.user
            cpus = model.past_usage.get(key, (0,))[0] + run.group.view.request.cpus
            model.past_usage[key] = cpus, 0, 0

    assert [group.started for group in singles] == [1, 1, 1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS[:8])
def test_a_job_starts_by_the_time_that_it_was_told(seed, kind):
    """Unless new work arrives, which none does here."""
    rng = random.Random(seed)
    model = random_model(rng, kind, preempts=False)
    for _ in range(14):
        submit_random(rng, model, timed=True)
        model.advance()
    promises = set()
    while model.runs:
        for number, reason in model.plan.reasons.items():
            if reason.expected_start:
                promises.add((reason.expected_start, number, model.groups[number].started))
        model.advance()
        for time, number, started in promises:
            assert model.now < time or model.groups[number].started > started


def test_levels_agree_with_comparing_each_node():
    rng, levels, amounts = random.Random(0), Levels(), {}
    for _ in range(500):
        node, least = rng.randrange(70), rng.randrange(1, 80)
        amounts[node] = rng.randrange(-5, 70)
        levels.set(node, amounts[node])
        expected = sorted(node for node, amount in amounts.items() if amount >= least)
        assert list(members(levels.at_least(least))) == expected
