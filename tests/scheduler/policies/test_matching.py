"""Which nodes, and which of their GPUs, a job gets, and what it is told when it gets none."""

import pytest

from clustermgr.core.messages import OutsideUse
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.sharing import Origin, Sharing
from clustermgr.core.states import NodeState
from scheduler.policies.config import Kind
from scheduler.policies.matching import obstacle, why_never
from scheduler.policies.plans import Code
from tests.scheduler.policies.model import GIB, Model, node_view


def test_a_reason_counts_the_nodes_by_what_is_wrong_with_them():
    model = Model()
    model.add_nodes(9, 4, 32 * GIB)
    model.add_nodes(2, 4, 64 * GIB)
    model.add_node(4, 64 * GIB, state=NodeState.DECOMMISSIONING)
    group = model.submit(3, memory_mib=64 * GIB)

    model.schedule()

    assert model.why(group).text == (
        "needs 1 CPU, 64 GiB; 9 of 12 nodes are too small, 1 is draining, "
        "2 are full (not enough free memory)"
    )


@pytest.mark.parametrize(
    ("needs", "lacking"),
    [
        ({"cpus": 3}, "CPUs"),
        ({"memory_mib": 10 * GIB}, "memory"),
        ({"gpus": 1}, "GPUs"),
        ({"cpus": 4, "memory_mib": 16 * GIB, "gpus": 1}, "CPUs, memory or GPUs"),
    ],
)
def test_a_full_node_is_full_of_something(needs, lacking):
    model = Model()
    model.add_node(4, gpus=[GIB])
    group = model.submit(2, **needs)

    model.schedule()

    assert model.why(group).text.endswith(f"the only node is full (not enough free {lacking})")


def test_a_job_goes_only_where_it_can_run_and_names_the_nodes_to_upgrade():
    model = Model()
    model.add_nodes(2, 4)
    model.add_node(1)  # an upgrade would not help it
    group = model.submit(3, cpus=2, abilities=("literal_text",))
    model.schedule()
    assert model.why(group).text == (
        "needs 2 CPUs, 1 GiB; 1 of 3 nodes is too small, 2 cannot leave $$( in a job's text as it "
        "is (upgrade clustermgr on n1, n2 to 1.1 or later)"
    )

    model.change_node(2, facts=node_view(2, facts={"abilities": ["literal_text"]}).facts)
    model.schedule()

    assert group.nodes == [2, 2]
    assert "(upgrade clustermgr on n1 to 1.1 or later), 1 is full" in model.why(group).text


def test_a_job_waits_for_the_first_node_and_says_so():
    model = Model()
    group = model.submit()
    assert model.schedule().reasons[group.id].text.endswith("no node has joined yet")

    model.add_node()
    model.schedule()

    assert group.running == 1


def test_no_scheduler_places_nothing():
    model = Model(kind=Kind.NONE)
    model.add_node()
    group = model.submit()

    assert model.schedule().placements == []
    assert model.why(group).code is Code.NO_SCHEDULER


@pytest.mark.parametrize(
    ("node", "text"),
    [
        ({"state": NodeState.LOST}, "the only node is lost"),
        ({"state": NodeState.UNHEALTHY}, "the only node is unhealthy"),
        ({"paused": "set aside"}, "the only node is set aside"),
        ({"disk_free_mib": 100}, "the only node has less than 1 GiB of free disk"),
    ],
)
def test_a_node_that_cannot_take_work_now_takes_it_later(node, text):
    model = Model()
    number = model.add_node(**node)
    group = model.submit(disk_mib=GIB)
    model.schedule()
    assert model.why(group).code is Code.NODES_UNAVAILABLE
    assert model.why(group).text.endswith(text)

    model.change_node(number, state=NodeState.RUNNING, paused="", disk_free_mib=GIB)
    model.schedule()

    assert group.running == 1


@pytest.mark.parametrize(
    ("facts", "account", "runs"),
    [
        ({}, "ann", True),
        ({}, None, False),
        ({"account": "ann"}, "ann", True),
        ({"account": "ann"}, "bob", False),
        ({"account": "ann"}, None, False),
        ({"account": "lab", "shared_account": True}, "bob", True),
        ({"account": "lab", "shared_account": True}, None, True),
    ],
)
def test_a_job_runs_only_as_its_owner_or_a_shared_account(facts, account, runs):
    model = Model()
    model.add_node(facts=facts)
    group = model.submit(account=account)

    model.schedule()

    assert group.running == runs


@pytest.mark.parametrize(
    ("needs", "facts", "complaint"),
    [
        ({"host": "N2:0"}, {}, "is not N2:0"),
        ({"image": True}, {"runs_images": True}, "cannot run images"),
        (
            {"folder": "/data/a", "origin": Origin("laptop")},
            {"sharing": Sharing(paths=("/data",))},
            "does not share the folder /data/a",
        ),
        (
            {
                "requirements": "Cpus >= RequestCpus && Site == Wanted",
                "attributes": (("Wanted", '"b"'),),
            },
            {"attributes": {"site": "B"}},
            "does not meet Site == Wanted",
        ),
        ({"requirements": "Exotic"}, {"pool": True}, "does not meet Exotic"),
    ],
)
def test_a_job_waits_for_a_node_that_matches(needs, facts, complaint):
    model = Model()
    model.add_node()
    group = model.submit(**needs)
    model.schedule()
    assert model.why(group).code is Code.NO_MATCH
    assert model.why(group).text.endswith(f"the only node {complaint}")

    second = model.add_node(facts=facts)
    model.schedule()

    assert group.nodes == [second]


def test_requirements_that_read_the_time_come_true():
    model = Model()
    model.add_node()
    group = model.submit(requirements=f"time() > {int(model.now) + 100}")

    model.advance(90)
    assert not group.running
    model.advance(90)
    assert group.running


def test_an_expression_that_does_not_parse_stops_only_its_own_group():
    model = Model()
    model.add_node()
    broken, sound = model.submit(requirements="Memory >"), model.submit()

    model.schedule()

    assert (model.why(broken).code, sound.running) == (Code.NO_MATCH, 1)


def test_rank_chooses_between_nodes():
    model = Model()
    small, large, middle = (model.add_node(1, size * GIB) for size in (2, 8, 4))
    model.submit(3, rank="Memory")

    assert [each.nodes for each in model.schedule().placements] == [(large,), (middle,), (small,)]


def test_gpu_nodes_and_pools_are_used_last():
    model = Model()
    pool, with_gpu = model.add_node(1, facts={"pool": True}), model.add_node(1, gpus=[GIB])
    plain = model.add_node(1)
    model.submit(3)

    assert [each.nodes[0] for each in model.schedule().placements] == [plain, with_gpu, pool]


def test_a_pool_has_no_device_numbers_and_a_largest_container():
    model = Model()
    model.add_node(
        100, gpus=[0] * 4, facts={"pool": True, "gpus": [], "largest": Resources(8, 8 * GIB, 1)}
    )
    fitting, large = model.submit(5, gpus=1, gpu_memory_mib=GIB), model.submit(cpus=9)

    assert [each.gpus for each in model.schedule().placements] == [((),)] * 4
    assert model.why(fitting).code is Code.NO_ROOM
    assert model.why(large).text.endswith("is too small")


def test_a_job_gets_the_smallest_gpus_that_will_do():
    model = Model()
    model.add_node(8, gpus=[80 * GIB, 16 * GIB, 40 * GIB])
    model.submit(gpus=1, user="ann")
    large = model.submit(3, gpus=1, gpu_memory_mib=24 * GIB, user="bob")

    assert [each.gpus for each in model.schedule().placements] == [((1,),), ((2,),), ((0,),)]
    assert model.why(large).text == (
        "needs 1 CPU, 1 GiB, 1 GPU of 24 GiB; "
        "the only node is full (not enough free GPUs of that size)"
    )


def test_a_free_gpu_that_is_too_small_is_no_room():
    model = Model()
    model.add_node(8, gpus=[8 * GIB, 40 * GIB])
    group = model.submit(2, gpus=1, gpu_memory_mib=24 * GIB)
    model.schedule()
    assert (group.running, group.waiting) == (1, 1)

    model.end(group.runs[0])

    assert model.schedule().placements[0].gpus == ((1,),)


def test_what_is_in_outside_use_is_not_handed_out_and_its_holder_is_named():
    model = Model()
    use = OutsideUse(account="cy", program="python", memory_mib=12 * GIB, gpus=[0])
    node = model.add_node(8, 16 * GIB, gpus=[GIB, GIB], outside=[use])
    on_gpus, hungry = model.submit(2, gpus=1), model.submit(memory_mib=8 * GIB)

    assert [each.gpus for each in model.schedule().placements] == [((1,),)]
    for group in (on_gpus, hungry):
        assert model.why(group).code is Code.OUTSIDE_USE
        assert "on n1: cy's python holds GPU 0 and 12 GiB" in model.why(group).text

    model.change_node(node, outside=())
    model.schedule()
    assert (on_gpus.running, hungry.running) == (2, 1)


def test_a_multi_node_job_starts_on_distinct_nodes_or_not_at_all():
    model = Model()
    model.add_nodes(2, 8, gpus=[GIB, GIB])
    model.add_node(100, gpus=[GIB], facts={"pool": True})
    three, two = model.submit(nodes=3, gpus=1), model.submit(nodes=2, gpus=2)

    (placement,) = model.schedule().placements

    assert (placement.group, placement.nodes, placement.gpus) == (two.id, (1, 2), ((0, 1), (0, 1)))
    assert model.why(three).text == (
        "needs 1 CPU, 1 GiB, 1 GPU on each of 3 nodes; "
        "1 of 3 nodes cannot take part in a multi-node job, 2 could hold it"
    )


def test_a_refusal_names_the_largest_node():
    nodes = [node_view(1, 64, 128 * GIB), node_view(2, 8, 256 * GIB)]
    needs, request = Needs(), Resources(1, 512 * GIB)

    assert why_never(needs, request, "ann", nodes) == (
        "needs 1 CPU, 512 GiB; 2 of 2 nodes are too small; the largest, n2, has 8 CPUs, 256 GiB"
    )
    assert why_never(needs, Resources(1, 200 * GIB), "ann", nodes) is None
    assert obstacle(needs, Resources(1, 200 * GIB), "ann", nodes[0]) == "are too small"


def test_eval_reads_attributes_that_its_expression_does_not_name():
    model = Model()
    model.add_node(4, 8 * GIB)
    large = model.add_node(4, 64 * GIB)
    group = model.submit(
        requirements='eval(strcat("Mem", "ory")) > eval("Least")', attributes=(("Least", "9000"),)
    )

    model.schedule()

    assert group.nodes == [large]


def test_a_random_rank_spreads_jobs_over_nodes_that_are_alike():
    model = Model()
    model.add_nodes(20, 1)
    model.submit(20, rank="random(1000000)")

    order = [each.nodes[0] for each in model.schedule().placements]

    assert order != sorted(order) == list(model.nodes)
