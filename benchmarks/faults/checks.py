"""The promises, judged from the database and the jobs' own trace. Each check yields its breaches.

Import this only once Django is set up.
"""

import hashlib
import traceback
from collections import Counter, defaultdict
from itertools import pairwise

from benchmarks.faults.lab import NODE_TIMEOUT_SECONDS
from clustermgr.core.states import Ending, EventType, State, Stream
from jobs import files, output
from jobs.models import Application, Container, Event, JobCluster
from tests.pool import check_invariants

# A node's silence is timed from its last recorded heartbeat, which came before the fault.
SILENCE_THAT_MAY_LOSE_A_NODE = 0.65 * NODE_TIMEOUT_SECONDS


class Evidence:
    def __init__(self, orders, faults, runs, bookings):
        self.orders, self.faults, self.runs = orders, faults, runs
        self.bookings = bookings  # by moment, the ids of the containers that booked room
        self.order_of = {order.cluster_id: order for order in orders}
        self.jobs = list(Application.objects.order_by("pk"))
        self.containers = {}  # with the same keys as the runs
        self.attempts = defaultdict(list)  # by job id, in order
        rows = Container.objects.select_related("node", "attempt__application")
        for container in rows.order_by("attempt__number"):
            attempt = container.attempt
            self.containers[attempt.application.job_id, attempt.number, container.rank] = container
            if container.rank == 0:
                self.attempts[attempt.application.job_id].append(attempt)

    def faults_during(self, container):
        began, ended = container.attempt.placed_at.timestamp(), container.ended_at.timestamp()
        return [
            fault
            for fault in self.faults
            if fault.node == container.node.name
            and fault.began_at is not None
            and fault.began_at <= ended
            and began <= fault.over_at
        ]

    def silence_since(self, fault):
        """With that of the faults which it overlaps or follows."""
        began = fault.began_at
        alike = [
            other
            for other in self.faults
            if other.node == fault.node and other.kind.silences_node and other.began_at
        ]
        for other in sorted(alike, key=lambda other: -other.over_at):
            if other.over_at + 1 >= began:
                began = min(began, other.began_at)
        return fault.over_at - began


def nothing_is_lost_or_stuck(evidence):
    stored = {cluster.pk: cluster for cluster in JobCluster.objects.all()}
    for order in evidence.orders:
        cluster = stored.pop(order.cluster_id, None)
        if order.cluster_id and not (cluster and cluster.jobs.count() == order.count):
            yield f"Job cluster {order.cluster_id} was acknowledged, and is not all there"
    for cluster in stored.values():
        yield f"Job cluster {cluster.pk} was never acknowledged: a repeat made a second one"
    for job in evidence.jobs:
        order = evidence.order_of.get(job.cluster_id)
        expected = State.FAILED if order and order.kind == "doomed" else State.FINISHED
        if job.state != expected:
            why = job.diagnostics or job.group.reason
            yield f"{job} is {job.state}, not {expected}. {why}"
        elif job.state == State.FAILED and not job.diagnostics:
            yield f"{job} failed, and does not say how"


def every_run_is_on_record(evidence):
    for key, run in evidence.runs.items():
        container = evidence.containers.get(key)
        if len(run.starts) > 1:
            yield f"{_name(key)} started {len(run.starts)} times"
        elif container is None or container.ending in (Ending.NEVER_STARTED, Ending.NODE_FAULT):
            yield f"{_name(key)} ran, but the database says that it did not"
    for key, container in evidence.containers.items():
        written = evidence.runs[key].exit_code if key in evidence.runs else None
        if container.ending == Ending.EXITED and container.exit_code != written:
            yield f"{_name(key)} wrote exit code {written}, but has {container.exit_code} on record"


def nothing_runs_again_without_cause(evidence):
    for job, attempts in evidence.attempts.items():
        for earlier, later in pairwise(attempts):
            if earlier.succeeded or not earlier.diagnostics or earlier.ended_at > later.placed_at:
                yield f"{job} ran again, with no failure of attempt {earlier.number} on record"
            old, new = (evidence.runs.get((job, each.number, 0)) for each in (earlier, later))
            overlap = old and new and old.last_seen_at > new.starts[0]
            if overlap and "was silent" not in evidence.containers[job, earlier.number, 0].message:
                yield f"{job} ran twice at once, though attempt {earlier.number} was not cut off"
    for key, container in evidence.containers.items():
        if container.ended_at and not _is_explained(container, evidence):
            ended = f"{container.ending} on {container.node.name} ({container.message})"
            yield f"{_name(key)} ended as {ended}, and no fault accounts for that"


def _is_explained(container, evidence):
    """No fault of the server, the scheduler or PostgreSQL may cost a job anything."""
    faults = evidence.faults_during(container)
    match container.ending:
        case Ending.EXITED | Ending.NEVER_STARTED:
            return True
        case Ending.STOPPED:
            return container.attempt.containers.exclude(ending=Ending.STOPPED).exists()
        case Ending.NODE_FAULT:
            return any(fault.kind.target == "disk" for fault in faults)
        case Ending.LOST if "was silent" in container.message:
            return any(
                evidence.silence_since(fault) > SILENCE_THAT_MAY_LOSE_A_NODE
                for fault in faults
                if fault.kind.silences_node
            )
        case Ending.LOST:
            return any(fault.kind.kills_jobs for fault in faults)
    return False


def one_result_counts(evidence):
    ends = Counter(
        Event.objects.filter(type=EventType.JOB_TERMINATED).values_list("cluster", "first")
    )
    for job in evidence.jobs:
        if job.state not in (State.FINISHED, State.FAILED):
            continue
        attempts = evidence.attempts[job.job_id]
        if ends[job.cluster_id, job.index] != 1:
            yield f"{job} ended {ends[job.cluster_id, job.index]} times"
        failures = sum(each.ending == Ending.EXITED for each in attempts[:-1])
        if job.retries_used != failures:
            yield f"{job} used {job.retries_used} retries for {failures} failures of its own"
        container = evidence.containers[job.job_id, attempts[-1].number, 0]
        signature = f"{job} {attempts[-1].number} 0\n".encode()
        if (printed := output.read(container, Stream.STDOUT).data) != signature:
            yield f"{job} has the output {printed}, not {signature}"
        order = evidence.order_of.get(job.cluster_id)
        wants_file = order and order.kind == "files" and job.state == State.FINISHED
        if wants_file and not _returned(container, order.input + signature):
            yield f"{job} did not return the file that its last attempt made"


def _returned(container, content):
    digest = hashlib.sha256(content).hexdigest()
    if not container.results.filter(path="result", file=digest).exists():
        return False
    with files.open_file(digest) as stored:
        return stored.read() == content


def no_node_is_overbooked(evidence):
    keys = {container.pk: key for key, container in evidence.containers.items()}
    for at, ids in evidence.bookings.items():
        booked = defaultdict(list)
        for key in map(keys.get, ids):
            if not _is_sending_results(evidence, key, at):
                booked[evidence.containers[key].node].append(_name(key))
        for node, names in booked.items():
            if len(names) > node.cpus:
                yield f"{node.name} had {len(names)} of {node.cpus} CPUs booked at {at}: {names}"


def _is_sending_results(evidence, key, at):
    """Its end waits for its files, so the standby that took its slot may be heard of first."""
    run = evidence.runs.get(key)
    order = evidence.order_of.get(evidence.containers[key].attempt.application.cluster_id)
    has_exited = run and run.exit_code is not None and run.last_seen_at < at
    return has_exited and order and order.kind == "files"


def no_node_runs_more_than_it_has(evidence):
    """By the jobs' own clocks, which are one clock."""
    changes = defaultdict(list)
    for key, run in evidence.runs.items():
        if container := evidence.containers.get(key):
            changes[container.node] += [
                (run.starts[0], False, run.gpus),
                (run.last_seen_at, True, run.gpus),
            ]
    for node, moments in changes.items():
        running = Counter()
        for at, leaves, gpus in sorted(moments):
            running[gpus] += -1 if leaves else 1
            if not leaves and running.total() > node.cpus:
                yield f"{node.name} ran {running.total()} jobs on {node.cpus} CPUs at {at}"
            if not leaves and gpus and running[gpus] > 1:
                yield f"{node.name} gave GPU {gpus} twice at {at}"


def the_books_agree(evidence):
    try:
        check_invariants()
    except AssertionError as error:
        yield f"{traceback.extract_tb(error.__traceback__)[-1].line} {error}"


def _name(key):
    return "{} attempt {} rank {}".format(*key)


CHECKS = (
    nothing_is_lost_or_stuck,
    every_run_is_on_record,
    nothing_runs_again_without_cause,
    one_result_counts,
    no_node_is_overbooked,
    no_node_runs_more_than_it_has,
    the_books_agree,
)
