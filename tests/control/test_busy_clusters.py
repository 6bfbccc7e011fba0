"""While one job cluster's row stays locked, all else that agents say gets through."""

import time
from contextlib import contextmanager

import msgspec
import psycopg
import pytest
from django.db import connection

from clustermgr.control.sync import busy_clusters
from clustermgr.core.messages import NodeStatus, OutputPiece, Report
from clustermgr.core.samples import Sample
from clustermgr.core.states import Ending, Stream
from clustermgr.samples.models import Series
from jobs import output
from tests.api.callers import client_with

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _nothing_remembered(monkeypatch):
    monkeypatch.setattr(busy_clusters, "_busy_until", {})


@pytest.fixture
def node(pool):
    return pool.add_node()


@pytest.fixture
def jobs(pool, node):
    jobs = pool.submit_job(), pool.submit_job()
    pool.schedule()
    return jobs


@contextmanager
def locked(job):
    with psycopg.connect(**connection.get_connection_params()) as other:
        other.execute("SELECT FROM jobs_jobcluster WHERE id = %s FOR UPDATE", [job.cluster_id])
        yield


def ending(container):
    return Report(container, time.time(), time.time(), Ending.EXITED, exit_code=0)


def states(jobs):
    for job in jobs:
        job.refresh_from_db()
    return [job.state for job in jobs]


def test_output_heartbeats_and_other_reports_flow_and_the_rest_is_asked_for_again(node, jobs):
    busy, free = map(node.container_of, jobs)
    with locked(jobs[0]):
        node.write(jobs[0], b"one ")
        reply = node.sync(
            reports=[ending(busy), ending(free)],
            output=[OutputPiece(busy, Stream.STDOUT, 4, b"two")],
            status=NodeStatus(cpus_used=3),
        )
        assert (reply.unrecorded, states(jobs)) == ([busy], ["RUNNING", "FINISHED"])
        assert output.read(output.latest_container(jobs[0]), Stream.STDOUT).data == b"one two"
        assert node.node.status.cpus_used == 3
    assert node.sync(reports=[ending(busy)]).unrecorded == []
    assert states(jobs) == ["FINISHED", "FINISHED"]


def test_only_the_first_sync_waits_to_find_it_busy(node, jobs, monkeypatch):
    busy = node.container_of(jobs[0])
    with locked(jobs[0]):
        node.sync(reports=[ending(busy)])
        monkeypatch.setattr(busy_clusters, "PATIENCE", "1h")
        monkeypatch.setitem(busy_clusters._busy_until, jobs[0].cluster_id, float("inf"))
        assert node.sync(reports=[ending(busy)]).unrecorded == [busy]


def test_an_agent_that_would_not_resend_part_is_told_to_resend_all(node, jobs):
    request = node.request(reports=[ending(node.container_of(job)) for job in jobs], resends=False)
    body, agent = msgspec.json.encode(request), client_with(node.token)
    with locked(jobs[0]):
        assert agent.post("/agent/sync", body, content_type="application/json").status_code == 503
        assert states(jobs) == ["RUNNING", "FINISHED"]
    assert agent.post("/agent/sync", body, content_type="application/json").status_code == 200
    assert states(jobs) == ["FINISHED", "FINISHED"]


def test_a_container_that_its_node_forgot_is_lost_once_its_job_cluster_is_free(node, jobs):
    node.launches.clear()
    with locked(jobs[0]):
        reply = node.sync()
        assert (reply.desired, reply.launches) == ([], [])
        assert states(jobs) == ["RUNNING", "ACCEPTED"]
    node.sync()
    assert states(jobs) == ["ACCEPTED", "ACCEPTED"]


def test_samples_are_stored_meanwhile(node, jobs):
    with locked(jobs[0]):
        node.sync(status=NodeStatus(samples=[Sample(node.container_of(jobs[0]), 10, 10, 1, 50)]))
        assert Series.objects.get().last_second == 10
