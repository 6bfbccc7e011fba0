"""The promises about caps, checkpoints, DAGs, schedules, messages and commands."""

import re
from collections import Counter, defaultdict
from datetime import timedelta
from itertools import pairwise

from benchmarks.faults.commands import ARRAY_INDEXES, PARENTS
from benchmarks.faults.evidence import name_of, was_cut_off
from benchmarks.faults.workload import CAP, COMMANDS, SAVED, SCHEDULED
from clustermgr.core.states import Ending, State
from clustermgr.notifications.models import Message
from clustermgr.schedules import firing
from clustermgr.schedules.models import Schedule

MINUTE = timedelta(minutes=1)
SENDING_SECONDS = 5


def no_cap_is_passed(evidence):
    """By the bookings, and by the jobs' own clocks but for attempts that were cut off."""

    def cap_on(key):
        kind = evidence.kind_of(key[0])
        if kind == "throttled":
            return f"job cluster {key[0].partition('.')[0]}"
        return {"capped": "the queue's cap", "licensed": "the shared limit"}.get(kind)

    caps = {each.pk: cap_on(key) for key, each in evidence.containers.items()}
    for at, ids in evidence.bookings.items():
        for cap, count in Counter(filter(None, map(caps.get, ids))).items():
            if count > CAP:
                yield f"{count} jobs were booked under {cap} at {at}"
    changes = defaultdict(list)
    for key, run in evidence.runs.items():
        container = evidence.containers.get(key)
        if container and caps[container.pk] and not was_cut_off(container):
            changes[caps[container.pk]] += [(run.starts[0], 1), (run.last_seen_at, -1)]
    for cap, moments in changes.items():
        running = 0
        for at, change in sorted(moments):
            if (running := running + change) > CAP and change > 0:
                yield f"{running} jobs ran under {cap} at {at}"


def no_checkpoint_is_lost(evidence):
    for job, attempts in evidence.attempts.items():
        saves = 0
        for attempt in attempts if evidence.kind_of(job) == "saving" else ():
            key = job, attempt.number, 0
            found = evidence.runs[key].found if key in evidence.runs else None
            if found not in (None, saves):
                yield f"{name_of(key)} started from checkpoint {found}, not {saves}"
            container = evidence.containers[key]
            saves += container.ending == Ending.EXITED and container.exit_code == SAVED


def dag_nodes_run_once_and_in_order(evidence):
    for order in (order for order in evidence.orders if order.kind == "dag"):
        nodes = defaultdict(list)
        for job in evidence.jobs_of(order):
            nodes[evidence.clusters[job.cluster_id].name.partition(" ")[2]].append(job)
        for node, parents in PARENTS.items():
            if len(nodes[node]) != 1:
                yield f"Node {node} of {order.key} was submitted {len(nodes[node])} times"
            runs = [run for job in nodes[node] for run in _runs_of(job, evidence)]
            for parent in parents:
                ends = [
                    run.last_seen_at
                    for job in nodes[parent]
                    for run in _runs_of(job, evidence)[-1:]
                ]
                if runs and not (ends and max(ends) < runs[0].starts[0]):
                    yield f"Node {node} of {order.key} started before {parent} had ended"


def _runs_of(job, evidence):
    keys = ((job.job_id, attempt.number, 0) for attempt in evidence.attempts[job.job_id])
    return [evidence.runs[key] for key in keys if key in evidence.runs]


def each_scheduled_time_fires_once(evidence):
    submitted = set()
    for schedule in Schedule.objects.all():
        runs = list(schedule.runs.order_by("due_at"))
        submitted |= {run.cluster_id for run in runs if run.cluster_id}
        yield from (f"{run} was refused. {run.detail}" for run in runs if run.outcome == "refused")
        # A run that comes a minute late stands for the times since, and says so.
        for due, run in zip([run.due_at for run in runs[1:]], runs, strict=False):
            if due - run.due_at != MINUTE and "late" not in run.detail:
                yield f"{run} was followed by that at {due}"
        first = runs[0].due_at if runs else schedule.next_at
        if first and first - schedule.created_at > MINUTE and len(runs) < firing.RUNS_KEPT:
            yield f"{schedule} missed its first time"
    made = {pk for pk, order in evidence.order_of.items() if order.kind == SCHEDULED}
    for pk in sorted(made ^ submitted):
        yield f"Job cluster {pk} and the schedule's record of its runs disagree"


def no_message_is_lost(evidence):
    """One may come twice, if the head had a fault as it was sent."""
    for order in (order for order in evidence.orders if order.kind == "told" and order.cluster_id):
        subject = f"Job cluster {order.cluster_id} "
        stored = list(Message.objects.filter(subject__startswith=subject))
        arrivals = [at for at, text in evidence.received if subject in text]
        if len(stored) != 1:
            yield f"{subject}has {len(stored)} messages"
        elif not arrivals and "at most" not in stored[0].problem:  # past the hourly rate, it waits
            yield f"{subject}was never told of: {stored[0].state} {stored[0].problem}"
        for earlier, _ in pairwise(arrivals):
            near = evidence.faults_between(earlier - SENDING_SECONDS, earlier + SENDING_SECONDS)
            if not any(fault.kind.target == "head" for fault in near):
                yield f"{subject}was told of twice, and no fault accounts for that"


def commands_say_what_happened(evidence):
    for order in (order for order in evidence.orders if order.kind in COMMANDS):
        jobs = evidence.jobs_of(order)
        succeeded = all(job.state == State.FINISHED for job in jobs)
        if order.kind != "batch" and (order.status == 0) != succeeded:
            yield f"{order.key} exited with {order.status}: {[job.state for job in jobs]}"
        elif order.kind == "batch":
            tasks = zip(jobs, ARRAY_INDEXES, strict=False)
            ended = (f"{job.cluster_id}_{task}\\|{_SLURM.get(job.state)}\n" for job, task in tasks)
            if not re.fullmatch("".join(ended), order.printed):
                yield f"{order.key} printed {order.printed!r}: {[job.state for job in jobs]}"
        elif order.kind != "dag" and succeeded and not _was_out_of_reach(order, evidence):
            signatures = "".join(map(evidence.signature, jobs))
            if signatures not in order.printed.replace("\r", ""):
                yield f"{order.key} printed {order.printed!r}, not {signatures!r}"


def _was_out_of_reach(order, evidence):
    """A shell's output is only on its node, so one that ends in an outage can only say so."""
    if "its last output is missing" not in order.warned:
        return False
    faults = evidence.faults_during(evidence.last_container(evidence.jobs_of(order)[0]))
    return any(fault.kind.target == "head" or fault.kind.silences_node for fault in faults)


_SLURM = {State.FINISHED: "COMPLETED", State.FAILED: "FAILED"}
CHECKS = (
    no_cap_is_passed,
    no_checkpoint_is_lost,
    dag_nodes_run_once_and_in_order,
    each_scheduled_time_fires_once,
    no_message_is_lost,
    commands_say_what_happened,
)
