"""The real scheduler, lifecycle and agent protocol keep their promises through random faults.

Replay a failing seed, or try more, with `SIMULATION_SEEDS=7,8,9 pytest tests/simulation`.
"""

import itertools
import os
from collections import defaultdict
from contextlib import suppress

import pytest
from django.utils import timezone

from clustermgr.control import actions, membership, why
from clustermgr.core.errors import Refused
from clustermgr.core.ids import JobRange
from clustermgr.core.states import Ending
from jobs import output
from jobs.models import Application, Container, JobCluster
from nodes.models import Node
from scheduler import queues
from scheduler.models import Queue, SchedulerSettings
from tests.pool import whole
from tests.simulation.world import World

SEEDS = [int(seed) for seed in os.environ.get("SIMULATION_SEEDS", "1,2,3").split(",")]
NODE_TIMEOUT_SECONDS = 30
STORM_SECONDS = 150


@pytest.fixture(params=SEEDS, ids="seed {}".format)
def world(request, pool, settings, monkeypatch):
    world = World(pool, request.param)
    settings.NODE_TIMEOUT_SECONDS = NODE_TIMEOUT_SECONDS
    monkeypatch.setattr(timezone, "now", world.wall_clock)
    Queue.objects.create(path="root.other", parent=queues.find("root"))
    stored = SchedulerSettings.load()
    stored.kind = ["capacity", "fair", "fifo"][request.param % 3]
    stored.preemption, stored.preemption_notice_seconds = True, 2
    stored.save()
    world.add_machine("n1", cpus=4, gpus=2)
    world.add_machine("n2", cpus=2)
    world.add_machine("n3", cpus=2)
    return world


def submit(world, seconds, failures=0.0, **fields):
    owner = world.pool.user(world.random.choice(["alice", "bob"]))
    queue = world.random.choice(["default", "other"])
    world.pool.submit("job", str(seconds), str(failures), owner=owner, queue=queue, **fields)
    world.changed()


def submit_something(world):
    kinds = [
        {"seconds": 8, "count": 4, "failures": 0.3, "retries": 2},
        {"seconds": 20, "count": 2, "gpus": 1},
        {"seconds": 6, "count": 2, "nodes": 2, "failures": 0.1},
        {"seconds": 25, "count": 2, "requeue": False},
        {"seconds": 3, "count": 3, "cpus": 2},
    ]
    with suppress(Refused):
        submit(world, **world.random.choice(kinds))


def meddle(world):
    live = JobCluster.objects.filter(ended_at=None).order_by("pk")
    if live:
        cluster = world.random.choice(live)
        first = world.random.randrange(cluster.size)
        act = world.random.choice([actions.remove, actions.hold, actions.hold, actions.release])
        act([JobRange(cluster.pk, first, cluster.size - 1)], world.pool.admin)
        world.changed()


def break_something(world):
    machine, admin = world.random.choice(world.machines), world.pool.admin
    match world.random.choice(
        ["partition"] * 3 + ["agent"] * 2 + ["reboot", "server", "drain", "scheduler"]
    ):
        case "partition":
            machine.cut_off_until = world.now + world.random.uniform(1, 2 * NODE_TIMEOUT_SECONDS)
        case "agent":
            machine.restart_agent()
        case "reboot":
            machine.reboot()
        case "server":
            world.server_down_until = world.now + world.random.uniform(1, 20)
        case "drain":
            node = Node.objects.get(name=machine.name)
            membership.drain(node, admin, deadline=world.wall_clock())
            world.after(10, membership.resume, node, admin)
        case "scheduler":
            world.restart_scheduler()


def calm_down(world):
    """With the faults over and nothing held, every job must end and every machine empty."""
    world.trouble = 0

    def is_over():
        for cluster in JobCluster.objects.filter(held_count__gt=0):
            actions.release(whole(cluster), world.pool.admin)
        busy = any(machine.running or machine.journal for machine in world.machines)
        return not busy and not JobCluster.objects.filter(ended_at=None).exists()

    world.run(400, until=is_over)
    assert is_over(), {job: why.explain(job) for job in Application.objects.filter(ended_at=None)}


def test_the_promises_hold(world):
    submit(world, 0.1, count=120)
    world.run(0.5)
    assert any(run.launch.standby for run in world.runs), "the faults should meet standbys"
    world.trouble = 0.1
    for second in (0.1, 0.3):
        world.after(second, break_something, world)
    for action, times in ((submit_something, 12), (meddle, 8), (break_something, 14)):
        for _ in range(times):
            world.after(world.random.uniform(1, STORM_SECONDS), action, world)
    world.run(STORM_SECONDS)
    calm_down(world)

    containers = Container.objects.select_related("attempt__application").in_bulk()
    ran = [run.launch.container for run in world.runs]
    assert len(ran) == len(set(ran)), "a container ran twice"
    assert set(ran) <= containers.keys(), "a run went unrecorded"
    runs_of = defaultdict(list)
    for run in world.runs:
        runs_of[containers[run.launch.container].attempt.application].append(run)

    for job in Application.objects.all():
        runs, attempts = runs_of[job], list(job.attempts.order_by("number"))
        assert [attempt.succeeded for attempt in attempts[:-1]].count(True) == 0
        assert all(attempt.diagnostics for attempt in attempts if not attempt.succeeded)
        assert job.retries_used <= job.spec.retries
        for earlier, later in itertools.combinations(runs, 2):
            if earlier.launch.attempt < later.launch.attempt and earlier.ended > later.started:
                assert containers[earlier.launch.container].ending == Ending.LOST
        if not job.spec.requeue:
            stops = [attempt for attempt in attempts[:-1] if attempt.ending == Ending.LOST]
            assert all(attempt.stop for attempt in stops), "it was requeued unasked"
        if job.state == "FINISHED":
            counted = [run for run in runs if run.launch.attempt == job.attempt_count]
            assert [run.exit_code for run in counted] == [0] * job.spec.nodes
            for run in counted:
                stored = output.read(containers[run.launch.container], "stdout")
                assert stored.data == run.launch.name.encode()
        if job.state == "FAILED" and job.spec.requeue:
            failed = {run.launch.attempt for run in runs if run.exit_code == 1}
            assert len(failed) > job.spec.retries, "a fault used up a retry"
