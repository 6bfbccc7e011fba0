import pytest

from clustermgr.control import membership
from clustermgr.core.messages import NodeStatus
from clustermgr.core.resources import Resources
from clustermgr.site.overview import overview
from clustermgr.yarn.serializers.cluster import cluster_metrics
from nodes.models import NodeLabel
from scheduler.queue_report import report
from scheduler.serializers import QueueSerializer
from tests.scheduler.queues.files import TWO_QUEUES, import_capacity, import_fair


def test_use_adds_up_the_tree_and_by_user(pool):
    pool.add_node(cpus=10, memory_mib=10240)
    import_capacity(pool, TWO_QUEUES + "root.ml.user-limit-factor = -1")
    pool.submit(queue="ml", count=8, cpus=2)
    pool.schedule()
    pool.submit(count=2, owner=pool.admin)
    pool.submit(hold=True)

    root, default, ml = report().queues.values()

    assert (ml.guarantee, ml.used, ml.pending) == (
        Resources(6, 6144),
        Resources(10, 2560),
        Resources(6, 1536),
    )
    assert (root.running, root.waiting, default.waiting) == (5, 5, 2)
    assert (list(ml.users), list(default.users)) == (["alice"], ["admin"])
    assert sum(ml.reasons.values()) == 3


def test_borrowed_room_counts_in_the_partition_that_lends_it(pool):
    pool.add_node("plain", cpus=1)
    pool.add_node("lender", cpus=2, label="ssd")
    NodeLabel.objects.update_or_create(name="ssd", defaults={"exclusive": False})
    pool.submit(count=4)
    pool.schedule()

    queue = report().queues["root.default"]

    assert (queue.use_in("").containers, queue.use_in("ssd").containers) == (1, 2)
    assert (queue.use_in("").pending_containers, queue.maximum.cpus) == (1, 3)


def test_fair_shares_count_only_queues_with_work(pool):
    pool.add_node(cpus=8, memory_mib=8192)
    import_fair(pool, '<queue name="a"><weight>3</weight></queue><queue name="b"/>')
    pool.submit(queue="b")

    _, a, b = report().queues.values()

    assert (a.fair_share, a.steady_fair_share) == (Resources(), Resources(6, 6144))
    assert (b.fair_share, b.steady_fair_share) == (Resources(8, 8192), Resources(2, 2048))


@pytest.mark.parametrize(
    ("weights", "percents", "cpus"),
    [((1, 1), [50, 50], [5, 5]), ((1, 1, 2), [25, 25, 50], [2, 2, 5])],
)
def test_shares_of_what_cannot_be_divided_still_add_up(pool, weights, percents, cpus):
    pool.add_node(cpus=10, gpus=1)
    queue = '<queue name="q{}"><weight>{}</weight></queue>'
    import_fair(pool, "".join(queue.format(*each) for each in enumerate(weights)))
    for number in range(len(weights)):
        pool.submit(queue=f"q{number}")

    found = report()

    rows = [found.portions(queue) for queue in found.root.children]
    assert (
        [row.promised_percent for row in rows] == [row.steady_percent for row in rows] == percents
    )
    assert [row.promised.cpus for row in rows] == cpus
    shown = QueueSerializer(
        found.root.children, many=True, context={"report": found, "default": None}
    ).data
    assert [100 * row["fair_fraction"] for row in shown] == pytest.approx(percents)


@pytest.mark.parametrize(
    ("mishap", "out_of_service"),
    [
        (lambda pool, agent: agent.sync(status=NodeStatus(problem="Disk full")), 2),
        (lambda pool, agent: agent.sync(leaving=True), 2),
        (lambda pool, agent: agent.go_silent(), 2),
        (lambda pool, agent: membership.drain(agent.node, pool.admin), 0),
        (lambda pool, agent: membership.resize(agent.node, pool.admin, Resources(1, 1024)), 0),
    ],
    ids=["unhealthy", "stopped", "lost", "draining", "shrunk"],
)
def test_what_is_booked_never_passes_the_total(pool, mishap, out_of_service):
    pool.add_node("well", cpus=8)
    ill = pool.add_node("ill", cpus=3)
    pool.submit(count=10, requeue=False)
    pool.schedule()

    mishap(pool, ill)

    top, queues, yarn = overview(), report(), cluster_metrics(report())
    working = 10 - out_of_service
    assert (top.booked.cpus, top.capacity.cpus) == (working, working)
    assert top.booked_out_of_service.cpus == out_of_service
    assert (queues.root.used, queues.total, queues.root.maximum) == (
        top.booked,
        *[top.capacity] * 2,
    )
    assert (yarn["allocatedVirtualCores"], yarn["totalVirtualCores"]) == (working, working)
    assert queues.root.out_of_service == top.booked_out_of_service
    assert queues.portions(queues.root).used_percent == 100


def test_a_user_is_shown_only_the_limits_that_hold_and_as_what_they_are(pool):
    pool.add_node(cpus=10, memory_mib=10240, gpus=10)
    import_capacity(pool, TWO_QUEUES + "root.ml.user-limit-factor = -1")
    pool.submit(queue="ml")
    pool.submit(queue="default", count=9, gpus=2)
    pool.schedule()

    _, default, ml = report().queues.values()

    assert (ml.users["alice"].limit, ml.users["alice"].limit_text) == (ml.maximum, None)
    assert ml.user_rule == "Up to the queue's maximum."
    alice = default.users["alice"]
    assert (alice.used.gpus, alice.limit) == (4, Resources(10, 4096, 4))
    assert alice.limit_text == (
        "starts no more jobs once above 4 GiB; holds at most 4 GPUs, or one larger job"
    )
