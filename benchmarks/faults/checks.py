"""The promises, judged from the database and the jobs' own trace. Each check yields its breaches.

Import this only once Django is set up.
"""

import hashlib
import traceback
from collections import Counter, defaultdict
from itertools import pairwise

from benchmarks.faults import feature_checks
from benchmarks.faults.evidence import name_of, was_cut_off
from benchmarks.faults.lab import NODE_TIMEOUT_SECONDS
from benchmarks.faults.machines import CARD_MIB
from benchmarks.faults.workload import COMMANDS, MIX, SAVED, SHARE_MIB
from clustermgr.core.states import Ending, EventType, State, Stream
from jobs import files, output
from jobs.models import Event
from tests.pool import check_invariants

# A node's silence is timed from its last recorded heartbeat, which came before the fault.
SILENCE_THAT_MAY_LOSE_A_NODE = 0.65 * NODE_TIMEOUT_SECONDS
REPORTS_FAIL = "Its agent's reports do not arrive."
# Another program runs job.sh for these, and needs room on the node's disk.
WRAPPED = ("calls", "batch")


def nothing_is_lost_or_stuck(evidence):
    for order in evidence.orders:
        count = len(evidence.jobs_of(order))
        if count > order.count:
            yield f"{order.key} has {count} jobs: a repeat made a second job cluster"
        elif count < order.count and (order.cluster_id or order.kind in COMMANDS):
            yield f"{order.key} was acknowledged, and is not all there"
    for pk in evidence.clusters.keys() - evidence.order_of.keys():
        yield f"Job cluster {pk} was never acknowledged: a repeat made a second one"
    for job in evidence.jobs:
        expected = State.FAILED if _must_fail(job, evidence) else State.FINISHED
        if job.state != expected:
            why = job.diagnostics or job.group.reason
            yield f"{job} is {job.state}, not {expected}. {why}"
        elif job.state == State.FAILED and not job.diagnostics:
            yield f"{job} failed, and does not say how"


def _must_fail(job, evidence):
    """A shell is not run again, and a batch job has no retry for a full disk to use."""
    kind, last = evidence.kind_of(job), evidence.last_container(job)
    if kind == "shell" and last:
        return last.ending == Ending.LOST
    if kind == "batch" and last and last.exit_code:
        return evidence.met_a_full_disk(last, on_head=False)
    return kind == "doomed"


def every_run_is_on_record(evidence):
    for key, run in evidence.runs.items():
        container = evidence.containers.get(key)
        if len(run.starts) > 1:
            yield f"{name_of(key)} started {len(run.starts)} times"
        elif container is None or container.ending in (Ending.NEVER_STARTED, Ending.NODE_FAULT):
            yield f"{name_of(key)} ran, but the database says that it did not"
    for key, container in evidence.containers.items():
        written = evidence.runs[key].exit_code if key in evidence.runs else None
        if container.ending != Ending.EXITED or container.exit_code == written:
            continue
        is_wrapped = evidence.kind_of(key[0]) in WRAPPED and container.exit_code
        if not (is_wrapped and evidence.met_a_full_disk(container, on_head=False)):
            stored = container.exit_code
            yield f"{name_of(key)} wrote exit code {written}, but has {stored} on record"


def nothing_runs_again_without_cause(evidence):
    for job, attempts in evidence.attempts.items():
        for earlier, later in pairwise(attempts):
            is_late = (
                evidence.true_times(earlier.ended_at)[0] > evidence.true_times(later.placed_at)[1]
            )
            first = evidence.containers[job, earlier.number, 0]
            succeeded = earlier.succeeded or (earlier.ending, first.exit_code) == (Ending.EXITED, 0)
            if succeeded or not earlier.diagnostics or is_late:
                yield f"{job} ran again, with no failure of attempt {earlier.number} on record"
            old, new = (evidence.runs.get((job, each.number, 0)) for each in (earlier, later))
            overlap = old and new and old.last_seen_at > new.starts[0]
            if overlap and not was_cut_off(first):
                yield f"{job} ran twice at once, though attempt {earlier.number} was not cut off"
    for key, container in evidence.containers.items():
        if container.ended_at and not _is_explained(container, evidence):
            ended = f"{container.ending} on {container.node.name} ({container.message})"
            yield f"{name_of(key)} ended as {ended}, and no fault accounts for that"


def _is_explained(container, evidence):
    """No fault of the server, the scheduler or PostgreSQL may cost a job anything."""
    faults = evidence.faults_during(container)
    match container.ending:
        case Ending.EXITED | Ending.NEVER_STARTED:
            return True
        case Ending.STOPPED:
            return container.attempt.containers.exclude(ending=Ending.STOPPED).exists()
        case Ending.NODE_FAULT:
            return evidence.met_a_full_disk(container, on_head=False)
        case Ending.TRANSFER_FAILED:
            return any(evidence.met_a_full_disk(container, on_head=on) for on in (False, True))
        case Ending.LOST if was_cut_off(container):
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
        attempts, kind = evidence.attempts[job.job_id], evidence.kind_of(job)
        if job.state not in (State.FINISHED, State.FAILED) or not attempts:  # a DAG has none
            continue
        if ends[job.cluster_id, job.index] != 1:
            yield f"{job} ended {ends[job.cluster_id, job.index]} times"
        earlier = (evidence.containers[job.job_id, each.number, 0] for each in attempts[:-1])
        failures = sum(
            each.attempt.ending == Ending.TRANSFER_FAILED
            or (each.attempt.ending == Ending.EXITED and each.exit_code != SAVED)
            for each in earlier
        )
        if job.retries_used != failures:
            yield f"{job} used {job.retries_used} retries for {failures} failures of its own"
        container, signature = evidence.last_container(job), evidence.signature(job).encode()
        printed = output.read(container, Stream.STDOUT).data
        # A command gets its job's output itself. On a full disk, the head marks what it cut.
        is_cut = b"clustermgr" in printed and evidence.met_a_full_disk(container, on_head=True)
        if printed != signature and kind not in ("shell", *WRAPPED) and not is_cut:
            yield f"{job} has the output {printed}, not {signature}"
        wants_file = kind == "files" and job.state == State.FINISHED
        if wants_file and not _returned(
            container, evidence.order_of[job.cluster_id].input + signature
        ):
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
                booked[evidence.containers[key].node].append(name_of(key))
        for node, names in booked.items():
            if len(names) > node.cpus:
                yield f"{node.name} had {len(names)} of {node.cpus} CPUs booked at {at}: {names}"


def _is_sending_results(evidence, key, at):
    """Its end waits for its files, so the standby that took its slot may be heard of first."""
    run = evidence.runs.get(key)
    has_exited = run and run.exit_code is not None and run.last_seen_at < at
    kind = evidence.kind_of(key[0])
    return has_exited and (kind == "calls" or (kind in MIX and "transfer" in MIX[kind].asks))


def no_node_runs_more_than_it_has(evidence):
    """By the jobs' own clocks, which are one clock."""
    changes = defaultdict(list)
    for key, run in evidence.runs.items():
        if container := evidence.containers.get(key):
            mib = SHARE_MIB if evidence.kind_of(key[0]) == "sharing" else CARD_MIB
            changes[container.node] += [
                (run.starts[0], False, run.gpus, mib),
                (run.last_seen_at, True, run.gpus, mib),
            ]
    for node, moments in changes.items():
        running, given_mib = 0, Counter()
        for at, leaves, gpus, mib in sorted(moments):
            running += -1 if leaves else 1
            given_mib[gpus] += -mib if leaves else mib
            if not leaves and running > node.cpus:
                yield f"{node.name} ran {running} jobs on {node.cpus} CPUs at {at}"
            if not leaves and gpus and given_mib[gpus] > CARD_MIB:
                yield f"{node.name} gave GPU {gpus} twice at {at}"


def no_node_is_unhealthy_without_cause(evidence):
    for at, node, complaint in evidence.complaints:
        near = evidence.faults_between(at - NODE_TIMEOUT_SECONDS, at)
        if complaint.startswith(REPORTS_FAIL) and "Upgrade" not in complaint:  # the agent says so
            causes = [fault for fault in near if fault.node in (None, node)]
        else:
            own = (fault for fault in near if fault.node == node)
            causes = [fault for fault in own if fault.kind.fills_disk or fault.kind.kills_jobs]
        if not causes:
            yield f"{node} was unhealthy at {at}, and no fault accounts for that: {complaint}"


def the_books_agree(evidence):
    try:
        check_invariants()
    except AssertionError as error:
        yield f"{traceback.extract_tb(error.__traceback__)[-1].line} {error}"


CHECKS = (
    nothing_is_lost_or_stuck,
    every_run_is_on_record,
    nothing_runs_again_without_cause,
    one_result_counts,
    no_node_is_overbooked,
    no_node_runs_more_than_it_has,
    no_node_is_unhealthy_without_cause,
    the_books_agree,
    *feature_checks.CHECKS,
)
