"""A queue's limit on idle GPUs."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from clustermgr.control import idle_gpus
from clustermgr.core.states import State
from clustermgr.notifications import outbox
from clustermgr.samples import advice
from clustermgr.samples.models import Series
from tests.samples.feeding import feed, running

HOUR = 3600


class Story:
    def __init__(self, pool, monkeypatch):
        self.agent, self.told, self.only_warn = pool.add_node(gpus=2), [], False
        self.job = running(pool, gpus=2)
        monkeypatch.setattr(outbox, "tell", lambda _, subject, body: self.told.append(body))

    def passes(self, seconds, *loads, late=timedelta()):
        Series.objects.update(warned_at=F("warned_at") - timedelta(seconds=seconds))
        feed(self.job, seconds, gpus=loads)
        rules = {self.job.group.queue_id: (2 * HOUR, self.only_warn)}
        idle_gpus.apply(rules, timezone.now() + late)
        self.agent.obey_stops()
        self.job.refresh_from_db()
        return self.job.state


@pytest.fixture
def story(pool, monkeypatch):
    return Story(pool, monkeypatch)


def test_the_owner_is_told_once_at_half_time_and_the_job_is_then_stopped(story):
    assert (story.passes(HOUR - 10, 0, 1), story.told) == (State.RUNNING, [])
    assert story.passes(10, 0, 1) == story.passes(HOUR - 10, 2, 0) == State.RUNNING
    (told,) = story.told
    assert "GPU 0 of n1, GPU 1 of n1 have been idle" in told
    assert advice.for_jobs(story.job.cluster)["warning"] in told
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
    story.only_warn = True
    assert [story.passes(2 * HOUR, 0, 0) for _ in range(2)] == [State.RUNNING] * 2
    assert len(story.told) == 1
