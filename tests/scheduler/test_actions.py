import pytest

from clustermgr.control import actions, why
from clustermgr.control.actions import Edit
from clustermgr.core.errors import Forbidden, NotFound, Refused
from clustermgr.core.ids import JobRange
from jobs.models import Container
from scheduler import queues
from scheduler.models import Queue
from tests.pool import only, whole


def test_a_change_to_a_range_is_one_event(pool):
    cluster = pool.submit(count=100)
    overlapping = [JobRange(cluster.pk, 10, 19), JobRange(cluster.pk, 15, 29)]
    assert actions.hold(overlapping, pool.alice)[:3] == (20, 0, 0)
    assert actions.release(whole(cluster), pool.alice)[:3] == (20, 0, 80)
    events = cluster.events.order_by("number").values_list("type", "first", "last")
    assert list(events)[1:] == [("JOB_HELD", 10, 29), ("JOB_RELEASED", 10, 29)]


def test_an_action_touches_all_job_clusters_or_none(pool):
    mine, theirs = pool.submit(), pool.submit(owner=pool.user("bob"))
    with pytest.raises(Forbidden, match="bob's"):
        actions.remove(whole(mine) + whole(theirs), pool.alice)
    assert mine.jobs.get().state == "ACCEPTED"
    assert actions.remove(whole(mine) + whole(theirs), pool.admin).changed == 2


def test_a_job_that_does_not_exist_is_named(pool):
    cluster = pool.submit(count=3)
    with pytest.raises(NotFound, match=rf"no job {cluster.pk}\.3"):
        actions.remove([JobRange(cluster.pk, 0, 3)], pool.alice)


def test_retry_reruns_only_the_failures_on_the_new_terms(pool):
    node = pool.add_node()
    cluster = pool.submit(count=2, memory_mib=100)
    pool.schedule()
    good, bad = cluster.jobs.order_by("index")
    node.end(good, 0)
    node.end(bad, 1)

    assert actions.retry(whole(cluster), pool.alice, Edit(memory_mib=8192))[:3] == (1, 0, 1)
    pool.schedule()

    (launch,) = node.launches.values()
    assert (launch.index, launch.attempt, launch.booked.memory_mib) == (1, 2, 8192)
    assert launch.changes == {"memory_mib": 8192}


def test_a_running_job_takes_more_time_but_not_more_memory(pool):
    node = pool.add_node()
    job = pool.submit_job(time_limit_seconds=60)
    pool.schedule()
    assert actions.edit(only(job), pool.alice, Edit(memory_mib=999))[:3] == (0, 0, 1)
    assert actions.edit(only(job), pool.alice, Edit(time_limit_seconds=600))[:3] == (1, 0, 0)
    version = node.version
    assert node.sync().desired[0].time_limit_seconds == 600
    assert node.version > version


def test_a_job_pinned_to_a_lost_node_can_be_freed(pool):
    pool.add_node("n1")
    pool.add_node("n2").go_silent()
    job = pool.submit_job(host="n2")
    actions.edit(only(job), pool.alice, Edit(host=""))
    pool.schedule()
    assert pool.agent_of(job).name == "n1"


def test_an_edit_counts_each_job_once(pool):
    cluster = pool.submit(count=10, memory_mib=100)
    actions.edit([JobRange(cluster.pk, 5, 9)], pool.alice, Edit(memory_mib=200))
    assert actions.edit(whole(cluster), pool.alice, Edit(memory_mib=200))[:3] == (10, 0, 0)


def test_an_edit_must_pass_admission(pool):
    pool.add_node(cpus=4)
    job = pool.submit_job(hold=True)
    with pytest.raises(Refused, match="4 CPUs"):
        actions.edit(only(job), pool.alice, Edit(cpus=64))


def test_jobs_move_between_queues_while_they_run(pool):
    pool.add_node(cpus=1)
    Queue.objects.create(path="root.ml", parent=queues.find("root"))
    cluster = pool.submit(count=2, queue="default")
    pool.schedule()
    assert actions.edit(whole(cluster), pool.alice, Edit(queue="ml")).changed == 2
    pool.schedule()
    assert {job.group.queue.path for job in cluster.jobs.all()} == {"root.ml"}


def test_max_running_can_be_raised(pool):
    node = pool.add_node(cpus=8)
    cluster = pool.submit(count=8, max_running=2)
    pool.schedule()
    assert len(node.launches) == 2
    actions.edit(whole(cluster), pool.alice, Edit(max_running=5))
    pool.schedule()
    assert len(node.launches) == 5


def test_a_signal_reaches_the_node(pool):
    node = pool.add_node()
    pool.submit()
    pool.schedule()
    actions.signal(Container.objects.get(), pool.alice, 3)
    assert node.sync().desired[0].signals == [3]


def test_a_job_cluster_says_why_each_part_of_it_waits(pool):
    pool.add_node(cpus=1)
    cluster = pool.submit(count=6)
    actions.hold([JobRange(cluster.pk, 4, 5)], pool.alice)
    pool.schedule()
    cluster.refresh_from_db()
    assert [(jobs, reason.code) for jobs, reason in why.explain_cluster(cluster)] == [
        (3, "no_room"),
        (2, "held"),
    ]
    pool.leadership.give_up()
    assert why.explain(cluster.jobs.get(index=1)).code == "scheduler_down"
