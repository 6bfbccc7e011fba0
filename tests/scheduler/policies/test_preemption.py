"""Preemption takes what a waiting job needs and no more, after a notice, and never back."""

import math

import pytest
from msgspec.structs import replace

from clustermgr.core.resources import Resources
from scheduler.policies.amounts import Amount
from scheduler.policies.config import Kind, PreemptionSettings
from scheduler.policies.plans import Code
from tests.scheduler.policies.model import GIB, START, Model, configured, queue

ON = PreemptionSettings(enabled=True)


def halves(nodes=2, preemption=ON, kind=Kind.CAPACITY, **fields):
    """Two equal queues, of which `a` has borrowed all that `b` is owed."""
    model = Model(
        queue("a", 50, **fields), queue("b", 50, **fields), preemption=preemption, kind=kind
    )
    model.add_nodes(nodes, 4, 4 * GIB)
    borrower = model.submit(99, "a")
    model.schedule()
    model.memory = None
    return model, borrower


@pytest.mark.parametrize(
    "change",
    [{"preemption": PreemptionSettings()}, {"preemptable": False}, {"kind": Kind.FIFO}],
    ids=["by default", "from a protected queue", "under FIFO"],
)
def test_nothing_is_preempted(change):
    model, borrower = halves(**change)
    model.submit(9, "b")

    model.run_for(60)

    assert borrower.preempted == 0


def test_victims_get_a_notice_and_are_all_on_one_node():
    model, borrower = halves()
    large = model.submit(1, "b", cpus=4)

    notices = model.schedule().notices
    assert [notice.at for notice in notices] == [START + 15] * 4
    assert notices[0].reason == "queue root.b was below its share, and root.a above"
    assert (model.why(large).code, model.why(large).expected_start) == (Code.PREEMPTING, START + 15)
    assert model.plan.wake_at == START + 3

    model.run_for(14)
    assert borrower.preempted == 0
    model.run_for(2)
    assert (borrower.preempted, large.running) == (4, 1)


def test_a_guarantee_is_restored_and_then_nothing_more_happens():
    model, borrower = halves()
    owner = model.submit(99, "b")

    model.run_for(300)

    assert (borrower.running, owner.running) == (4, 4)
    assert (borrower.preempted, owner.preempted) == (4, 0)


def test_a_notice_lapses_when_room_turns_up():
    model, borrower = halves()
    owner = model.submit(1, "b")
    assert model.schedule().notices

    model.add_node(1)
    model.run_for(30)

    assert (owner.running, borrower.preempted, model.plan.notices) == (1, 0, [])


def test_no_more_is_taken_while_victims_are_stopping():
    model, borrower = halves()
    owner = model.submit(1, "b", cpus=2)
    warned = {notice.attempt for notice in model.schedule().notices}
    for number, node in model.nodes.items():
        containers = [replace(each, stopping=each.attempt in warned) for each in node.containers]
        model.change_node(number, containers=containers)

    for _ in range(60):
        plan = model.advance()
    assert (plan.notices, borrower.preempted) == ([], 0)

    for run in [run for run in borrower.runs if run.attempt in warned]:
        model.end(run, requeue=True)
        model.schedule()
    assert owner.running == 1


def test_a_job_larger_than_its_guarantee_preempts_nothing():
    model, borrower = halves(nodes=1)
    model.submit(1, "b", cpus=3)

    model.run_for(60)

    assert borrower.preempted == 0


def test_jobs_that_must_not_be_requeued_are_left_alone():
    model, borrower = halves()
    fixed = [replace(each, preemptable=False) for each in model.nodes[2].containers]
    model.change_node(2, containers=fixed)
    owner = model.submit(1, "b", cpus=4)

    model.run_for(20)

    assert (owner.nodes, borrower.nodes) == ([1], [2] * 4)


def test_the_newest_job_that_holds_what_is_missing_goes():
    model = Model(queue("a", 50), queue("b", 50), preemption=ON)
    model.add_node(16, gpus=[40 * GIB, 40 * GIB, 8 * GIB])
    groups = []
    for needs in ({"gpus": 1, "gpu_memory_mib": 9 * GIB},) * 2 + ({"gpus": 1}, {"cpus": 9}):
        groups.append(model.submit(1, "a", **needs))
        model.advance()
    owner = model.submit(1, "b", gpus=1, gpu_memory_mib=20 * GIB)

    model.run_for(25)

    assert [group.preempted for group in groups] == [0, 1, 0, 0]
    assert owner.running == 1


def test_a_multi_node_job_preempts_on_all_its_nodes_or_on_none():
    model, borrower = halves(nodes=4)
    too_wide = model.submit(1, "b", cpus=3, nodes=3)
    model.run_for(30)
    assert borrower.preempted == 0

    too_wide.waiting = 0
    wide = model.submit(1, "b", cpus=2, nodes=3)
    model.run_for(20)
    assert (borrower.preempted, wide.running) == (6, 1)


def test_a_sibling_that_fills_the_parents_maximum_is_preempted():
    lab = queue("lab", 50, queue("x", 50), queue("y", 50), most=50)
    model = Model(lab, queue("other", 50), preemption=ON)
    model.add_node(8)
    x = model.submit(99, "lab.x")
    model.schedule()
    y = model.submit(99, "lab.y")

    model.run_for(60)

    assert (x.running, y.running, x.preempted) == (2, 2, 2)


def test_borrowers_of_a_label_give_way_to_any_job_that_asks_for_it():
    model = Model(preemption=ON, shared_labels=["gpu"])
    model.add_node(2, partition="gpu")
    borrower = model.submit(9)
    model.schedule()
    labelled = model.submit(9, label="gpu")

    model.run_for(60)

    assert (labelled.running, borrower.preempted) == (2, 2)


@pytest.mark.parametrize(("between_users", "shares"), [(True, (4, 3)), (False, (7, 0))])
def test_users_of_one_queue_are_evened_out(between_users, shares):
    model = Model(preemption=replace(ON, between_users=between_users))
    model.add_node(7)
    first = model.submit(99)
    model.schedule()
    second = model.submit(99, user="bob")

    model.run_for(120)

    assert (first.running, second.running, second.preempted) == (*shares, 0)


def preempted_once_settled(model):
    model.run_for(300, step=3)
    before = sum(group.preempted for group in model.groups.values())
    model.run_for(600, step=3)
    return sum(group.preempted for group in model.groups.values()) - before


def test_preemption_does_not_fight_past_use():
    model = Model(preemption=ON)
    model.add_nodes(2, 8)
    model.past_usage = {("root.default", "ann"): (8 * 24 * 3600 / math.log(2), 0, 0)}
    ann, bob = model.submit(10**6, seconds=100), model.submit(10**6, user="bob", seconds=130)

    assert preempted_once_settled(model) == 0
    assert (ann.running, bob.running) == (4, 12)


@pytest.mark.parametrize(
    ("options", "first", "second"),
    [
        ({"dominant_resource": False}, {}, {"memory_mib": 8 * GIB}),
        ({"kind": Kind.FAIR}, {}, {"memory_mib": 8 * GIB}),
        ({}, {"cpus": 3}, {}),
    ],
    ids=["capacity by memory", "fair by memory", "a job across the guarantee"],
)
def test_room_that_would_go_to_the_victim_again_is_not_taken_again(options, first, second):
    queues = [queue(name, 50, fair_share_timeout_seconds=10) for name in "ab"]
    model = Model(*queues, preemption=ON, **options)
    model.add_nodes(2, 8, 64 * GIB)
    model.submit(10**6, "a", seconds=130, **first)
    model.submit(10**6, "b", seconds=100, **second)

    assert preempted_once_settled(model) == 0


def test_a_queue_that_waited_all_along_gets_a_guarantee_that_has_grown():
    model, borrower = halves()
    owner = model.submit(99, "b")
    model.run_for(100)
    for run in list(borrower.runs):
        model.end(run)
    model.schedule()

    model.configuration = configured(queue("a", 25), queue("b", 75), preemption=ON)
    model.run_for(100)

    assert (borrower.running, owner.running) == (2, 6)


def test_observing_says_what_would_happen():
    model, borrower = halves(preemption=replace(ON, observe_only=True))
    owner = model.submit(1, "b", cpus=2)

    model.run_for(31)

    assert (borrower.preempted, list(model.plan.notices)) == (0, [])
    assert model.why(owner).text.endswith("preemption would stop 2 jobs, but is only observing")


@pytest.mark.parametrize(
    ("fields", "gets"),
    [
        ({}, 0),
        ({"fair_share_timeout_seconds": 30}, 2),
        ({"fair_share_timeout_seconds": 30, "fair_share_threshold": 1}, 4),
        ({"min_share_timeout_seconds": 30, "minimum": Resources(3, 3 * GIB)}, 3),
    ],
)
def test_fair_preempts_for_a_queue_that_has_starved_for_its_time_out(fields, gets):
    model, borrower = halves(kind=Kind.FAIR, **fields)
    owner = model.submit(99, "b")

    model.run_for(44)
    assert borrower.preempted == 0
    model.run_for(100)
    assert owner.running == borrower.preempted == gets


def test_fair_does_not_preempt_on_a_cluster_that_is_mostly_idle():
    model, borrower = halves(kind=Kind.FAIR, fair_share_timeout_seconds=0, most=Amount.absolute(8))
    model.add_nodes(3, 1, 4 * GIB)
    model.submit(1, "b", cpus=2)

    model.run_for(60)

    assert borrower.preempted == 0
