"""A queue's limit on idle GPUs."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from clustermgr.control import idle_gpus, why
from clustermgr.core.states import State
from clustermgr.notifications.models import Address, Message
from clustermgr.samples import advice
from clustermgr.samples.models import Series
from scheduler import queues
from tests.samples.feeding import feed, running

HOUR = 3600


class Story:
    def __init__(self, pool):
        self.agent = pool.add_node(gpus=2)
        self.job = running(pool, gpus=2)
        Address.objects.create(user=pool.alice, url="mailto:alice@example.org")
        self.set_rule(idle_gpu_time_seconds=2 * HOUR)

    def set_rule(self, **fields):
        root = queues.find("root")
        vars(root).update(fields)
        root.save()

    @property
    def told(self):
        return list(Message.objects.values_list("body", flat=True))

    def passes(self, seconds, *loads, late=timedelta()):
        Series.objects.update(warned_at=F("warned_at") - timedelta(seconds=seconds))
        feed(self.job, seconds, gpus=loads)
        idle_gpus.warn_and_stop(timezone.now() + late)
        self.agent.obey_stops()
        self.job.refresh_from_db()
        return self.job.state


@pytest.fixture
def story(pool):
    return Story(pool)


def test_the_owner_is_told_once_at_half_time_and_the_job_is_then_stopped(story):
    assert (story.passes(HOUR - 10, 0, 1), story.told) == (State.RUNNING, [])
    assert story.passes(10, 0, 1) == story.passes(HOUR - 10, 2, 0) == State.RUNNING
    (told,) = story.told
    assert f"Job {story.job} has left GPU 0 of n1, GPU 1 of n1 idle" in told
    assert advice.for_jobs(story.job.cluster)["warning"] == told
    assert told in why.explain(story.job).notes
    assert story.passes(10, 100, 0) == State.KILLED  # a blip does not start the count again
    assert "GPUs were idle, under 5% load on average, for 2h" in story.job.diagnostics


def test_work_takes_the_warning_back(story):
    story.passes(HOUR, 0, 0)
    story.passes(600, 90, 90)
    assert advice.for_jobs(story.job.cluster)["warning"] == ""
    assert story.passes(HOUR, 0, 0) == State.RUNNING


def test_a_job_that_has_long_been_idle_still_gets_its_notice(story):
    assert story.passes(5 * HOUR, 0, 0) == story.passes(60, 0, 0) == State.RUNNING


@pytest.mark.parametrize(("loads", "told"), [((0, 80), 1), ((0, None), 1), ((None, None), 0)])
def test_one_gpu_that_works_or_has_no_reading_keeps_the_job(story, loads, told):
    assert [story.passes(2 * HOUR, *loads) for _ in range(2)] == [State.RUNNING] * 2
    assert ["Ask for fewer" in each for each in story.told] == [True] * told


def test_a_node_that_has_stopped_sampling_is_not_idle(story):
    story.passes(HOUR, 0, 0)
    assert story.passes(HOUR, 0, 0, late=timedelta(minutes=10)) == State.RUNNING


def test_a_queue_may_only_warn(story):
    story.set_rule(idle_gpu_action="warn")
    assert [story.passes(2 * HOUR, 0, 0) for _ in range(2)] == [State.RUNNING] * 2
    assert len(story.told) == 1


def test_the_warning_goes_with_the_rule(story):
    story.passes(HOUR, 0, 0)
    story.set_rule(idle_gpu_time_seconds=None)
    assert story.passes(5 * HOUR, 0, 0) == State.RUNNING
    assert advice.for_jobs(story.job.cluster)["warning"] == ""
