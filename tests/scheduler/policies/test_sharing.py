"""How each scheduler divides a busy cluster, and the limits that it keeps."""

import math

import pytest

from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from scheduler.policies.amounts import Amount, Part, Unit
from scheduler.policies.config import Kind, Ordering
from scheduler.policies.plans import Code
from scheduler.policies.shares import queue_shares
from tests.scheduler.policies.model import GIB, Model, configured, queue


def running(*groups):
    return [group.running for group in groups]


def test_a_new_installation_gives_one_user_everything_and_two_a_half_each():
    model = Model()
    model.add_nodes(2, 4)
    sweeps = [model.submit(1000, seconds=5) for _ in range(3)]
    model.schedule()
    assert sum(running(*sweeps)) == 8

    colleague = model.submit(1000, user="bob", seconds=5)
    model.advance(5)

    assert (sum(running(*sweeps)), colleague.running) == (4, 4)


@pytest.mark.parametrize(("half_life", "first"), [(3600, "bob"), (0, "ann")])
def test_recent_use_decides_who_gets_a_lone_slot(half_life, first):
    model = Model(usage_half_life_seconds=half_life)
    model.add_node(1)
    groups = {"ann": model.submit(100_000), "bob": model.submit(user="bob")}
    model.past_usage = {("root.default", "ann"): (60, 60 * GIB, 0)}

    model.schedule()

    assert groups[first].running == 1


def test_a_long_past_costs_a_user_part_of_their_share_but_not_all():
    model = Model(usage_half_life_seconds=3600)
    model.add_node(100)
    heavy, light = model.submit(1000), model.submit(1000, user="bob")
    half_of_the_cluster = 50 * 3600 / math.log(2)
    model.past_usage = {("root.default", "ann"): (half_of_the_cluster, 0, 0)}

    model.schedule()

    assert running(heavy, light) == [25, 75]


def test_priority_orders_a_users_own_jobs_but_not_other_users():
    model = Model()
    model.add_node(4)
    plain, urgent = model.submit(9), model.submit(9, priority=5)
    other = model.submit(9, user="bob")

    model.schedule()

    assert running(plain, urgent, other) == [0, 2, 2]


@pytest.mark.parametrize("kind", [Kind.CAPACITY, Kind.FAIR, Kind.FIFO])
def test_fifo_serves_higher_priorities_and_then_older_job_clusters(kind):
    model = Model(queue("default", 100, ordering=Ordering.FIFO), kind=kind)
    model.add_node(4)
    groups = model.submit(2), model.submit(9, user="bob"), model.submit(user="cy", priority=1)

    model.schedule()

    assert running(*groups) == [2, 1, 1]


def test_the_default_scheduler_ignores_shares_and_limits():
    model = Model(queue("a", 10, most=10, max_running=0), queue("b", 90), kind=Kind.FIFO)
    model.add_node(10)
    groups = model.submit(20, "a"), model.submit(20, "b")

    model.schedule()

    assert running(*groups) == [10, 0]


def test_size_based_weight_favours_the_larger_job_cluster():
    model = Model(queue("default", 100, size_based_weight=True))
    model.add_node(50)
    small, large = model.submit(32), model.submit(1_000_000)

    model.schedule()

    assert running(small, large) == [17, 33]


def test_guarantees_divide_the_cluster_and_idle_ones_are_lent():
    model = Model(queue("a", 60, queue("x", 50), queue("y", 50)), queue("b", 20), queue("idle", 20))
    model.add_nodes(10, 8)
    groups = model.submit(99, "a.x"), model.submit(99, "a.y"), model.submit(99, "b")

    model.schedule()

    assert running(*groups) == [30, 30, 20]


def test_a_queue_with_no_guarantee_gets_only_what_is_left():
    model = Model(queue("a", 100), queue("spare", 0))
    model.add_node(8)
    groups = model.submit(9, "spare"), model.submit(5, "a")

    model.schedule()

    assert running(*groups) == [3, 5]


def test_a_queue_of_higher_priority_reaches_its_guarantee_first():
    queues = queue("a", 50), queue("b", 50, priority=1)
    model = Model(*queues, root={"ordering": Ordering.PRIORITY_UTILIZATION})
    model.add_node(4)
    a, b = model.submit(9, "a"), model.submit(9, "b")

    order = [each.group for each in model.schedule().placements]

    assert order == [b.id, b.id, a.id, a.id]


def test_absolute_amounts_come_off_first_then_percentages_then_weights():
    parts = {"a": Part(16 * GIB), "b": Part(75, Unit.PERCENT), "c": Part(1, Unit.WEIGHT)}
    queues = [queue(name, capacity={"": Amount(memory_mib=part)}) for name, part in parts.items()]

    def guarantees(gib):
        shares = queue_shares(configured(*queues), {"": Resources(8, gib * GIB)})
        return [shares[f"root.{name}"].guarantee.memory_mib / GIB for name in parts]

    assert guarantees(32) == [16, 12, 4]
    assert guarantees(8) == [8, 0, 0]


def test_fractions_are_products_down_the_tree_even_with_no_nodes():
    tree = queue("a", 40, queue("x", 25, most=50), queue("y", 75), most=80), queue("b", 60)

    share = queue_shares(configured(*tree), {})["root.a.x"]

    assert (share.fraction, share.maximum_fraction) == pytest.approx((0.1, 0.4))
    assert share.guarantee == share.maximum == Resources()


def test_fair_serves_minimums_first_and_then_weights():
    queues = queue("a", weight=3), queue("b"), queue("c", minimum=Resources(0, 8 * GIB))
    model = Model(*queues, queue("none", weight=0), kind=Kind.FAIR)
    model.add_node(20)
    groups = [model.submit(99, name) for name in ("a", "b", "c", "none")]

    model.schedule()

    assert running(*groups) == [9, 3, 8, 0]


@pytest.mark.parametrize("kind", [Kind.CAPACITY, Kind.FAIR])
def test_a_parents_maximum_of_gpus_stops_only_jobs_that_want_them(kind):
    ml = queue("ml", 100, queue("x", 50), queue("y", 50), most=Amount.absolute(gpus=2))
    model = Model(ml, kind=kind)
    model.add_node(8, gpus=[GIB] * 4)
    x, y = model.submit(9, "ml.x", gpus=1), model.submit(9, "ml.y", gpus=1)
    too_large, plain = model.submit(1, "ml.x", gpus=3), model.submit(4, "ml.x")

    model.schedule()

    assert running(x, y, too_large, plain) == [1, 1, 0, 4]
    assert model.why(x).text == "queue root.ml is at its maximum of 2 GPUs"
    assert model.why(too_large).text.endswith("but the maximum of queue root.ml is 2 GPUs")


def test_jobs_on_a_draining_node_do_not_keep_others_off_an_idle_one():
    model = Model(queue("default", 100, most=100, user_limit_factor=1))
    first = model.add_node(8)
    group = model.submit(99)
    model.schedule()

    model.change_node(first, state=NodeState.DECOMMISSIONING)
    model.add_node(4)
    model.schedule()

    assert group.running == 12


def test_a_user_limit_factor_stops_a_user_one_job_past_the_guarantee():
    model = Model(queue("a", 25, user_limit_factor=1), queue("b", 75))
    model.add_node(16)
    group = model.submit(99, "a")

    model.schedule()

    assert group.running == 5
    assert model.why(group).text == "user ann is over the limit of 4 CPUs in queue root.a"


@pytest.mark.parametrize("dominant", [True, False])
@pytest.mark.parametrize(
    ("each", "held", "why"),
    [
        (1, 4, "user ann has reached the limit of 4 GPUs"),
        (4, 4, "user ann has reached the limit of 4 GPUs"),
        (3, 3, "3 GPUs more would take user ann past the limit of 4 GPUs"),
        (6, 6, "user ann has reached the limit of 4 GPUs"),  # or such a job could never run
    ],
)
def test_no_job_takes_a_user_past_their_limit_of_gpus(dominant, each, held, why):
    model = Model(queue("a", 25, user_limit_factor=1), queue("b", 75), dominant_resource=dominant)
    model.add_node(64, gpus=[GIB] * 16)
    group, plain = model.submit(99, "a", gpus=each), model.submit(1, "a")

    model.schedule()

    assert (group.running * each, plain.running) == (held, 1)
    assert model.why(group).text == f"{why} in queue root.a"


@pytest.mark.parametrize("guarantee", [100, 10])
def test_user_limits_share_a_fifo_queue_and_leave_nothing_idle(guarantee):
    leaf = queue("a", guarantee, ordering=Ordering.FIFO, minimum_user_limit_percent=25)
    model = Model(leaf, queue("b", 100 - guarantee))
    model.add_node(120, 120 * GIB)
    groups = [model.submit(999, "a", user) for user in ("ann", "bob", "cy")]

    model.schedule()

    assert sum(running(*groups)) == 120
    assert running(*groups) == pytest.approx([40] * 3, abs=3)


def test_a_job_clusters_limit_covers_all_its_groups():
    model = Model()
    model.add_node(8)
    groups = [model.submit(2, cluster=7, max_running=3, memory_mib=size) for size in (100, 200)]

    model.schedule()

    assert running(*groups) == [2, 1]
    assert model.why(groups[1]).text == "its job cluster is at its limit of 3 running jobs"


def test_limits_on_running_job_clusters():
    lab = queue("lab", 50, queue("x", 50), queue("y", 50), max_running=1)
    model = Model(lab, queue("b", 50), user_max_running=1, max_running_by_user={"cy": 2})
    model.add_node(32)
    first, second = model.submit(3, "lab.x", seconds=1), model.submit(3, "lab.y", "dee")
    bobs = [model.submit(2, "b", "bob") for _ in range(2)]
    cys = [model.submit(2, "b", "cy") for _ in range(2)]

    model.schedule()
    assert running(first, second, *bobs, *cys) == [3, 0, 2, 0, 2, 2]
    assert model.why(second).text == "queue root.lab is at its limit of 1 running job cluster"
    assert model.why(bobs[1]).code is Code.USER_MAX_RUNNING

    model.advance()
    assert second.running == 3


@pytest.mark.parametrize("kind", [Kind.CAPACITY, Kind.FAIR, Kind.FIFO])
def test_labels_keep_or_lend_their_nodes(kind):
    model = Model(kind=kind, shared_labels=["lent"])
    plain = model.add_node(1)
    model.add_node(2, partition="kept")
    lent = model.add_node(2, partition="lent")
    anywhere, labelled = model.submit(9), model.submit(label="lent")
    nowhere = model.submit(label="fpga")

    model.schedule()

    assert (anywhere.nodes, labelled.nodes) == ([plain, lent], [lent])
    assert (
        "1 of 3 nodes is kept for jobs that ask for a label, 2 are full" in model.why(anywhere).text
    )
    assert model.why(nowhere).text.endswith("no node has the label fpga")


def test_each_label_has_its_own_guarantees():
    model = Model(
        queue("a", 75, capacity={"gpu": Amount.percent(25)}),
        queue("b", 25, capacity={"gpu": Amount.percent(75)}),
    )
    model.add_node(8)
    model.add_node(8, partition="gpu")
    groups = [model.submit(9, name, label=label) for label in (None, "gpu") for name in "ab"]

    model.schedule()

    assert running(*groups) == [6, 2, 2, 6]


def test_a_fair_maximum_holds_over_all_labels():
    model = Model(queue("a", most=Amount.absolute(cpus=6)), kind=Kind.FAIR)
    model.add_node(4)
    model.add_node(4, partition="gpu")
    groups = model.submit(9, "a"), model.submit(9, "a", label="gpu")

    model.schedule()

    assert sum(running(*groups)) == 6


@pytest.mark.parametrize("kind", [Kind.CAPACITY, Kind.FAIR, Kind.FIFO])
def test_jobs_still_run_in_a_queue_that_the_tree_does_not_have_as_a_leaf(kind):
    model = Model(queue("a", 100, queue("x", 100)), kind=kind)
    model.add_node(4)
    groups = [model.submit(1, path) for path in ("a", "a.x", "a.x.deeper", "new.leaf")]

    model.schedule()

    assert running(*groups) == [1, 1, 1, 1]


def test_a_full_plan_says_that_there_is_more():
    model = Model()
    model.add_node(8)
    group = model.submit(99)

    assert model.schedule(most=5).more
    assert model.why(group).code is Code.IN_TURN
    assert not model.schedule(most=5).more
    assert group.running == 8
