"""A fault run proves nothing unless its checks can fail. Each test here breaks one promise."""

import time

import pytest

from benchmarks.faults import checks, faults, trace
from benchmarks.faults.evidence import Evidence
from benchmarks.faults.lab import NODE_TIMEOUT_SECONDS
from benchmarks.faults.workload import Order
from clustermgr.core.states import Ending
from jobs.models import Application, Attempt, Container, OutputChunk
from nodes.models import Node

KEEPER_DIED = {"exit_code": None, "ending": Ending.LOST, "message": "its keeper died"}
WENT_SILENT = KEEPER_DIED | {"message": "n1 was silent for 12s"}


class Story:
    """Jobs on one pretend node, with the trace that they would have written."""

    def __init__(self, pool):
        self.pool, self.agent = pool, pool.add_node(cpus=2)
        self.orders, self.faults, self.lines, self.bookings = [], [], [], {}

    def submit(self, kind="short"):
        job = self.pool.submit_job()
        self.orders.append(Order("key", kind, count=1, tenths=0, cluster_id=job.cluster_id))
        return job

    def run(self, job, exit_code=0, span=None, gpus="", **ending):
        self.pool.schedule()
        job.refresh_from_db()
        start, end = span or (len(self.lines), len(self.lines) + 1)
        run = f"{job} {job.attempt_count} 0"
        last = "alive" if exit_code is None else f"end {exit_code}"
        self.lines += [f"{run} {start} start {gpus}", f"{run} {end} {last}"]
        self.agent.write(job, f"{run}\n".encode())
        self.agent.end(job, exit_code, **ending)

    def suffer(self, inflict, seconds=1, node="n1"):
        kind = next(kind for kind in faults.KINDS if kind.inflict is inflict)
        now = time.time()
        self.faults.append(faults.Fault(kind, node, began_at=now - seconds, over_at=now))

    @property
    def breaches(self):
        runs = trace.read("\n".join(self.lines))
        evidence = Evidence(self.orders, self.faults, runs, self.bookings)
        return "\n".join(breach for check in checks.CHECKS for breach in check(evidence))


@pytest.fixture
def story(pool):
    story = Story(pool)
    story.job = story.submit()
    story.run(story.job)
    assert not story.breaches
    return story


def test_a_lost_or_doubled_submission(story):
    story.orders[0].cluster_id += 1
    assert "was acknowledged, and is not all there" in story.breaches
    assert "a repeat made a second one" in story.breaches


def test_a_stuck_job(story):
    assert f"{story.submit()} is ACCEPTED, not FINISHED" in story.breaches


@pytest.mark.parametrize(
    ("line", "breach"),
    [
        ("1 0 5 start", "started 2 times"),
        ("2 0 5 start", "the database says that it did not"),
        ("1 0 5 end 7", "wrote exit code 7, but has 0 on record"),
    ],
)
def test_a_run_that_is_not_on_record(story, line, breach):
    story.lines.append(f"{story.job} {line}")
    assert breach in story.breaches


@pytest.mark.parametrize(
    ("ending", "fault", "is_breach"),
    [
        (KEEPER_DIED, (faults.kill_keeper,), False),
        (KEEPER_DIED, (faults.kill_keeper, 1, "another node"), True),
        (KEEPER_DIED, (faults.kill_agent,), True),
        (WENT_SILENT, (faults.long_partition, NODE_TIMEOUT_SECONDS), False),
        (WENT_SILENT, (faults.short_partition,), True),
        (WENT_SILENT, (faults.kill_server, NODE_TIMEOUT_SECONDS, None), True),
    ],
)
def test_a_loss_needs_a_fault_that_can_cause_it(story, ending, fault, is_breach):
    job = story.submit()
    story.run(job, **ending)
    story.suffer(*fault)
    story.run(job)
    assert ("no fault accounts for that" in story.breaches) == bool(story.breaches) == is_breach


@pytest.mark.parametrize(("gap", "is_breach"), [(0, False), (NODE_TIMEOUT_SECONDS, True)])
def test_short_silences_add_up_only_if_one_follows_the_other(story, gap, is_breach):
    job, half = story.submit(), NODE_TIMEOUT_SECONDS / 2
    story.run(job, **WENT_SILENT)
    story.suffer(faults.short_partition, half)
    story.suffer(faults.kill_agent, half)
    story.faults[0].began_at -= half + gap
    story.faults[0].over_at -= half + gap
    story.run(job)
    assert bool(story.breaches) == is_breach


def test_a_second_attempt_that_overlaps_has_no_cause_or_costs_a_retry(story):
    job = story.submit()
    story.run(job, span=(10, 20), **KEEPER_DIED)
    story.run(job, span=(15, 16))
    Attempt.objects.update(diagnostics="")
    Application.objects.update(retries_used=1)
    assert "ran twice at once" in story.breaches
    assert "no failure of attempt 1 on record" in story.breaches
    assert "used 1 retries for 0 failures" in story.breaches


def test_wrong_output_or_a_missing_file(story):
    OutputChunk.objects.update(data=b"?" * len(OutputChunk.objects.get().data))
    story.orders[0].kind = "files"
    assert "has the output" in story.breaches
    assert "did not return the file" in story.breaches


def test_an_overbooked_node(story):
    for gpus in ("0", "0", ""):
        story.run(story.submit(), span=(10, 20), gpus=gpus)
    story.bookings[15] = Container.objects.values_list("pk", flat=True)
    assert "had 4 of 2 CPUs booked" in story.breaches
    assert "ran 3 jobs on 2 CPUs" in story.breaches
    assert "gave GPU 0 twice" in story.breaches


def test_a_booking_that_outlives_its_container(story):
    Node.objects.update(booked_cpus=1)
    assert "node.booked" in story.breaches
    Node.objects.update(booked_cpus=0)
