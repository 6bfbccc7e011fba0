"""A fault run proves nothing unless its checks can fail. Each test here breaks one promise."""

import subprocess
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.utils import timezone

from benchmarks.faults import checks, faults, parts, run, sabotage, trace
from benchmarks.faults.evidence import Evidence
from benchmarks.faults.lab import NODE_TIMEOUT_SECONDS
from benchmarks.faults.workload import SAVED, Order
from clustermgr.core.states import Ending
from clustermgr.notifications.models import Message
from clustermgr.schedules.models import Schedule
from jobs.models import Application, Attempt, Container, OutputChunk
from nodes.models import Node
from tests.waiting import wait_until

KEEPER_DIED = {"exit_code": None, "ending": Ending.LOST, "message": "its keeper died"}
WENT_SILENT = KEEPER_DIED | {"message": "n1 was silent for 12s"}


class Story:
    """Jobs on one pretend node, with the trace that they would have written."""

    def __init__(self, pool):
        self.pool, self.agent = pool, pool.add_node(cpus=2)
        self.orders, self.faults, self.lines, self.bookings = [], [], [], {}
        self.complaints, self.received = [], []

    def submit(self, kind="short", **fields):
        job = self.pool.submit_job(**fields)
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
        evidence = Evidence(
            self.orders, self.faults, runs, self.bookings, self.complaints, self.received
        )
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


def test_a_success_that_is_run_again(story):
    job = story.submit(success_exit_code=1, retries=1)  # as if the verdict had misread it
    story.run(job), story.run(job, 1)
    assert "no failure of attempt 1 on record" in story.breaches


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


@pytest.mark.parametrize("kind", ["capped", "licensed"])
def test_a_cap_that_is_passed(story, kind):
    for count in range(1, 4):
        story.run(story.submit(kind), span=(10, 20))
        story.bookings[15] = Container.objects.values_list("pk", flat=True)
        assert ("jobs ran under" in story.breaches) == (count == 3)
    assert "3 jobs were booked under" in story.breaches


def test_shares_that_outgrow_a_card(story):
    for count in range(1, 4):
        story.run(story.submit("sharing"), span=(10, 20), gpus="0")
        assert ("gave GPU 0 twice" in story.breaches) == (count == 3)


@pytest.mark.parametrize("found", [0, 1, 2])
def test_a_checkpoint_that_is_lost_or_from_nowhere(story, found):
    job = story.submit("saving", checkpoint_exit_code=SAVED)
    story.run(job, SAVED)
    story.run(job)
    story.lines.append(f"{job} 2 0 5 found {found}")
    assert (f"from checkpoint {found}, not 1" in story.breaches) == bool(story.breaches)
    assert bool(story.breaches) == (found != 1)


def test_a_dag_node_that_is_lost_doubled_or_early(story):
    story.orders.append(Order("1-dag", "dag", count=5, tenths=0, status=0))
    for node, span in (("A", (10, 12)), ("B", (11, 13)), ("C", (14, 15)), ("C", (16, 17))):
        story.run(story.pool.submit_job(name=f"1-dag {node}"), span=span)
    assert "Node B of 1-dag started before A had ended" in story.breaches
    assert "Node C of 1-dag started" not in story.breaches
    assert "Node C of 1-dag was submitted 2 times" in story.breaches
    assert "Node D of 1-dag was submitted 0 times" in story.breaches


def test_a_scheduled_time_that_is_missed_or_doubled(story):
    now, first = timezone.now(), story.pool.submit_job(name="scheduled")
    story.run(first)
    schedule = Schedule.objects.create(owner=story.pool.alice, submission={}, created_at=now)
    schedule.runs.create(due_at=now, outcome="submitted", cluster=first.cluster)
    schedule.runs.create(due_at=now + timedelta(minutes=1), outcome="skipped")
    assert not story.breaches
    schedule.runs.create(due_at=now + timedelta(minutes=3), outcome="skipped")
    story.run(story.pool.submit_job(name="scheduled"))
    assert "was followed by that at" in story.breaches
    assert "the schedule's record of its runs disagree" in story.breaches


def test_a_message_that_is_lost_or_doubled(story):
    story.orders[0].kind, subject = "told", f"Job cluster {story.job.cluster_id} succeeded"
    assert "has 0 messages" in story.breaches
    Message.objects.create(user=story.pool.alice, subject=subject, state="sent")
    assert "was never told of" in story.breaches
    story.received += [(time.time(), subject)] * 2
    assert "was told of twice" in story.breaches
    story.suffer(faults.kill_scheduler, node=None)
    assert not story.breaches


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("shell", "{job} 1 0\r\n", ""),
        ("calls", "{job} 1 0\n", "{job} 2 0\n"),
        ("batch", "{job.cluster_id}_2|COMPLETED\n", "{job.cluster_id}_2|RUNNING\n"),
    ],
)
def test_a_command_that_tells_another_story(story, kind, right, wrong):
    job, order = story.pool.submit_job(name="1"), Order("1", kind, count=1, tenths=0, status=0)
    story.orders.append(order)
    story.run(job)
    order.printed = right.format(job=job)
    assert not story.breaches
    order.printed = wrong.format(job=job)
    assert "1 printed" in story.breaches


def test_a_shells_output_may_be_missing_only_in_an_outage_and_if_it_says_so(story):
    job, order = story.pool.submit_job(name="1"), Order("1", "shell", count=1, tenths=0, status=0)
    story.orders.append(order)
    story.run(job)
    order.warned = "so its last output is missing"
    assert "1 printed" in story.breaches
    story.suffer(faults.kill_up, node=None)
    assert not story.breaches
    order.warned = ""
    assert "1 printed" in story.breaches


def test_a_node_that_is_unhealthy_for_no_fault(story):
    story.complaints.append((time.time(), "n1", "Upgrade the agent."))
    assert "n1 was unhealthy" in story.breaches
    story.suffer(faults.fill_state_disk)
    assert not story.breaches


def test_a_process_that_a_job_left():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"CLUSTERMGR_JOB_ID": "1.0"}) as left:
        named, lab = f"Process {left.pid} is left: cat", SimpleNamespace(machines={})
        wait_until(lambda: named in run.left_by_jobs(lab))
    assert named not in run.left_by_jobs(lab)


@pytest.mark.parametrize("indent", ["", "    "])
def test_a_traceback_in_a_log(tmp_path, indent):
    lines = ("Traceback (most recent call last):", '  File "a.py", line 1', "KeyError: 7")
    (tmp_path / "up.log").write_text("".join(f"{indent}{line}\n" for line in lines))
    assert list(run._tracebacks(SimpleNamespace(logs=tmp_path))) == ["up.log, 1 times: KeyError: 7"]


def test_each_deliberate_bug_still_fits_the_product():
    for name, text, _ in sabotage.BUGS.values():
        assert (sabotage.REPOSITORY / name).read_text().count(text) == 1, (name, text)


def test_a_long_run_is_parts_that_add_up(tmp_path, capsys):
    planned = list(parts.divide(seed=1, faults=120, jobs=1200, most=50))
    assert [each[:4] for each in planned] == [
        *((1, 50, 500, False), (2, 50, 500, True), (3, 20, 200, False))
    ]
    for part, broken in ((0, ["a promise"]), (1, ["another"]), (0, [])):
        parts.record(tmp_path / "tally", planned[part], {"kill": 50}, 500, broken)
    parts.report(parts.read(tmp_path / "tally"))
    assert capsys.readouterr().out.split("\n")[1:-1] == [
        *("In all: 1,000 jobs, 100 faults, parts: 2", "BROKEN with seed 2: another")
    ]
