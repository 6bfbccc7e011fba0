"""Applying plans: leadership, stale plans, standby jobs, preemption and the cost of a pass."""

import time
from datetime import timedelta

import psycopg
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from clustermgr.control import actions, chores, membership, why
from clustermgr.core.messages import Report
from clustermgr.core.states import Ending
from jobs.lifecycle.ledger import open_ledger
from jobs.lifecycle.placement import Seat, Start, place
from jobs.models import Attempt, Container
from scheduler import queues
from scheduler.loop.leadership import Deposed, Leadership
from scheduler.models import Lease, Queue, QueueSample, SchedulerSettings
from scheduler.sampling import sample_queues
from tests.pool import only, whole


def expire_lease():
    Lease.objects.update(renewed_at=timezone.now() - timedelta(minutes=1))


def other_connection(**options):
    return psycopg.connect(**connection.get_connection_params() | options)


def test_a_deposed_leader_commits_nothing(pool):
    pool.add_node()
    job = pool.submit_job()
    successor = Leadership()
    assert not successor.take()
    expire_lease()
    assert successor.take()

    with pytest.raises(Deposed):
        pool.scheduler.run_pass()
    assert not job.attempts.exists()


@pytest.mark.django_db(transaction=True)
def test_a_deposed_leader_does_no_more_chores(pool):
    successors, term = [], chores.Chores(pool.leadership)

    def be_deposed():
        expire_lease()
        successors.append(Leadership().take())

    for _ in range(2):
        term.once(be_deposed).join()
    assert successors == [True]


@pytest.mark.django_db(transaction=True)
def test_a_successor_ends_a_frozen_leaders_locks(pool):
    expire_lease()
    with other_connection(application_name=pool.leadership.holder) as frozen:
        frozen.execute("SELECT 1 FROM scheduler_lease FOR SHARE")
        assert Leadership().take()
        with pytest.raises(psycopg.OperationalError):
            frozen.execute("SELECT 1")


@pytest.mark.django_db(transaction=True)
def test_a_job_cluster_that_stays_locked_does_not_hold_up_the_others(pool):
    pool.add_node(cpus=1)
    locked, other = pool.submit(), pool.submit()
    with other_connection() as slow:
        slow.execute(f"SELECT 1 FROM jobs_jobcluster WHERE id = {locked.pk} FOR UPDATE")
        now = time.time()
        pool.schedule(now)
        pool.schedule(now)
    assert (locked.jobs.get().state, other.jobs.get().state) == ("ACCEPTED", "RUNNING")


def test_a_stale_plan_neither_overbooks_nor_uses_a_draining_node(pool):
    small, draining = pool.add_node("small", cpus=2).node, pool.add_node("draining").node
    group = pool.submit(count=10).groups.get()
    membership.drain(draining, pool.admin)
    starts = [
        Start(group.cluster_id, group.pk, group.request, [Seat(node.pk)])
        for node in (small, small, small, draining)
    ]
    with open_ledger([group.cluster_id]) as ledger:
        assert place(ledger, starts) == 2


def test_a_pass_makes_the_same_queries_for_any_number_of_jobs(pool):
    pool.add_node(cpus=100, memory_mib=10**6)
    pool.schedule()
    counts = []
    for jobs in (2, 50):
        pool.submit(count=jobs)
        with CaptureQueriesContext(connection) as queries:
            pool.scheduler.run_pass()
        counts.append(len(queries))
    assert Container.objects.count() == 52
    assert counts[0] == counts[1]


def test_the_choice_of_scheduler_changes_between_passes(pool):
    pool.add_node()
    settings = SchedulerSettings.load()
    settings.kind = "none"
    settings.save()
    job = pool.submit_job()
    pool.schedule()
    assert why.explain(job).code == "no_scheduler"
    assert not job.attempts.exists()

    settings.kind = "fifo"
    settings.save()
    pool.schedule()
    assert job.attempts.exists()


def test_a_renamed_label_reaches_its_nodes(pool):
    label = pool.add_node(label="old").node.label
    pool.schedule()
    pool.schedule()
    label.name = "new"
    label.save()
    job = pool.submit_job(label="new")
    pool.schedule()
    assert job.attempts.exists()


def test_past_use_lets_a_colleague_go_first(pool):
    node = pool.add_node(cpus=1)
    sweep = pool.submit(count=5)
    pool.schedule()
    colleagues = pool.submit_job(owner=pool.user("bob"))
    Container.objects.update(started_at=timezone.now() - timedelta(hours=1))
    node.end(sweep.jobs.get(index=0))

    pool.scheduler.read_past_usage()
    pool.schedule()

    assert pool.scheduler.past_usage["root.default", "alice"][0] == pytest.approx(3600, rel=0.1)
    assert colleagues.attempts.exists()


def test_a_victim_gets_notice_and_is_requeued_without_using_a_retry(pool):
    node = pool.add_node(cpus=2)
    Queue.objects.create(path="root.ml", parent=queues.find("root"))
    settings = SchedulerSettings.load()
    settings.preemption = True
    settings.save()
    borrower = pool.submit(count=2, queue="default")
    pool.schedule()
    owner = pool.submit_job(queue="ml", owner=pool.user("bob"))

    now = time.time()
    pool.schedule(now + 5)
    victim = borrower.jobs.get(attempts__notice__contains="stopped and requeued")
    assert why.explain(victim).code == "under_notice"
    assert not any(each.stop for each in node.reply.desired)

    pool.schedule(now + 60)
    node.obey_stops()
    pool.schedule(now + 61)
    victim.refresh_from_db()
    assert (victim.state, victim.retries_used) == ("ACCEPTED", 0)
    assert Container.objects.get(attempt__application=victim).exit_status == -102
    assert owner.attempts.exists()


def test_busy_queues_are_sampled(pool):
    pool.add_node(cpus=4)
    pool.submit(count=5, cpus=2)
    pool.schedule()
    sample_queues()
    assert list(QueueSample.objects.values_list("cpus", "running", "waiting")) == [(4, 2, 3)]


class TestStandbys:
    @pytest.fixture
    def flood(self, pool):
        """A node of two slots whose jobs have been ending within a hundredth of a second."""
        node = pool.add_node(cpus=2)
        cluster = pool.submit(count=200)
        self.now = time.time()
        while not self.standbys(node):
            for container in list(node.launches):
                node.sync(reports=[Report(container, ending=Ending.EXITED, exit_code=0)])
            self.now += 0.01
            pool.schedule(self.now)
        return node, cluster

    def standbys(self, node):
        return [launch for launch in node.launches.values() if launch.standby]

    def test_a_standby_books_nothing_until_it_takes_a_siblings_slot(self, flood):
        node, cluster = flood
        sibling = next(each for each in node.launches.values() if not each.standby)
        standby = self.standbys(node)[0]
        assert (node.node.booked.cpus, cluster.jobs.get(index=standby.index).status) == (2, "IDLE")

        ended = Report(sibling.container, ending=Ending.EXITED, exit_code=0)
        node.sync(reports=[ended, Report(standby.container, started_at=time.time())])

        assert node.node.booked.cpus == 2
        assert cluster.jobs.get(index=standby.index).status == "RUNNING"

    def test_an_expired_standby_leaves_no_trace(self, flood):
        node, cluster = flood
        standby = self.standbys(node)[0]
        events = cluster.events.count()
        node.sync(reports=[Report(standby.container, ending=Ending.NEVER_STARTED)])
        job = cluster.jobs.get(index=standby.index)
        assert (job.state, job.standby, job.attempt_count) == ("ACCEPTED", False, 0)
        assert (job.attempts.count(), cluster.events.count()) == (0, events)

    def test_new_siblings_get_new_standbys_while_the_old_ones_expire(self, pool, flood):
        node, _ = flood
        doomed = len(self.standbys(node))
        siblings = [pk for pk, launch in node.launches.items() if not launch.standby]
        node.sync(reports=[Report(pk, ending=Ending.EXITED, exit_code=0) for pk in siblings])
        pool.schedule(self.now + 0.3)
        assert len(self.standbys(node)) > doomed

    def test_a_standby_is_removed_only_once_its_node_has_let_go(self, pool, flood):
        node, cluster = flood
        standby = self.standbys(node)[0]
        job = cluster.jobs.get(index=standby.index)
        assert actions.remove(only(job), pool.alice)[:3] == (1, 0, 0)
        node.end(job, None, Ending.NEVER_STARTED, started_at=None)
        assert (job.state, job.diagnostics) == ("KILLED", "Removed by alice.")

    def test_no_more_are_sent_while_a_colleague_waits(self, pool, flood):
        node, _ = flood
        pool.submit(owner=pool.user("bob"))
        expired = [
            Report(each.container, ending=Ending.NEVER_STARTED) for each in self.standbys(node)
        ]
        node.sync(reports=expired)
        pool.schedule(self.now + 0.01)
        assert not self.standbys(node)

    def test_a_lost_nodes_standbys_may_have_run_and_are_recorded(self, pool, flood):
        node, cluster = flood
        sent = len(node.launches)
        node.go_silent()
        assert Attempt.objects.filter(ending=Ending.LOST).count() == sent
        assert actions.remove(whole(cluster), pool.alice).stopping == 0
