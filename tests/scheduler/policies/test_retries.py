"""Where a job goes that has failed on some nodes."""

import pytest

from clustermgr.core.messages import OutsideUse
from clustermgr.core.states import NodeState
from tests.scheduler.policies.model import GIB, Model


def test_the_nodes_on_which_it_failed_come_last_and_the_latest_last_of_all():
    model = Model()
    model.add_nodes(3, 1)
    model.submit(3, failed_on=(2, 1))

    assert [each.nodes for each in model.schedule().placements] == [(3,), (2,), (1,)]


def test_it_waits_for_a_busy_node_and_holds_up_nobody():
    model = Model()
    bad, good = model.add_nodes(2, 1)
    model.start(model.submit(seconds=5), (good,))
    fresh = model.submit(9, cluster=7)
    retry = model.submit(cluster=7, failed_on=(bad,), waits_for_another_node=True)

    model.schedule()
    assert fresh.nodes == [bad]
    assert model.why(retry).text.endswith(
        "1 of 2 nodes is passed over because it failed there, 1 is full (not enough free CPUs)"
    )

    model.advance(5)
    assert retry.nodes == [good]


@pytest.mark.parametrize(
    "other",
    [
        {"cpus": 1},
        {"state": NodeState.LOST},
        {"paused": "silent"},
        {"partition": "kept"},
        {"disk_free_mib": 1},
        {"outside": [OutsideUse("dee", memory_mib=16 * GIB)]},
    ],
    ids=lambda other: next(iter(other)),
)
def test_it_goes_back_if_no_other_node_could_take_it(other):
    model = Model()
    failed = model.add_node()
    model.add_node(**other)
    retry = model.submit(cpus=2, disk_mib=9, failed_on=(failed,), waits_for_another_node=True)

    model.schedule()

    assert retry.nodes == [failed]


def test_a_multi_node_job_avoids_as_many_as_it_can_do_without():
    model = Model()
    model.add_nodes(3)
    retry = model.submit(nodes=2, failed_on=(2, 1), waits_for_another_node=True)

    model.schedule()

    assert retry.nodes == [2, 3]


def test_none_is_sent_ahead_to_a_node_on_which_it_failed():
    model = Model()
    model.add_nodes(2, 1)
    retries = model.submit(9, failed_on=(1,), wants_standbys=True)

    allowed = model.schedule().standbys[retries.id]

    assert (1 in allowed, 2 in allowed) == (False, True)
