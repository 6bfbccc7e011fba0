from clustermgr.core.resources import Resources
from nodes.models import NodeLabel
from scheduler.queue_report import report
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
