"""Why a job is where it is, in the same words on every surface."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from django.db.models import Count

from clustermgr.core.states import NodeState, State
from clustermgr.core.units import plural
from jobs import summary
from jobs.models import Application, Container, JobCluster, JobGroup
from scheduler.models import Lease, SchedulerSettings

REASONS_SHOWN = 20


class Why(NamedTuple):
    code: str
    text: str
    expected_start: datetime | None = None
    notes: tuple[str, ...] = ()  # of its latest attempt


def explain(job: Application) -> Why:
    return _explain(job)._replace(notes=tuple(job.notes or ()))


def _explain(job: Application) -> Why:
    match job.state:
        case State.SUBMITTED if job.hold_code is not None:
            return _held(job.diagnostics, job.job_id)
        case State.SUBMITTED:
            return _blocked(job.cluster)
        case State.ACCEPTED if job.standby:
            return _STANDBY
        case State.ACCEPTED:
            return _outage() or _waiting(job.group)
        case State.RUNNING:
            live = Container.objects.filter(attempt__application=job, ended_at=None)
            return _running(list(live.select_related("node", "attempt").order_by("rank")))
        case State.FAILED:
            return Why("failed", f"{job.diagnostics} {summary.advice(job)}")
        case State.KILLED:
            return Why("removed", job.diagnostics)
    return Why("completed", "It has completed.")


def explain_cluster(cluster: JobCluster) -> list[tuple[int, Why]]:
    """Why its jobs that are not running wait, with a count each, the commonest reason first."""
    reasons: Counter[Why] = Counter()
    if cluster.held_count:
        held = summary.jobs_in(cluster, State.SUBMITTED).filter(hold_code__isnull=False)
        counted = held.values_list("diagnostics").annotate(jobs=Count("*")).order_by("-jobs")
        for reason, jobs in counted[:REASONS_SHOWN]:
            reasons[_held(reason, str(cluster.pk))] = jobs
    if blocked := cluster.submitted_count - cluster.held_count:
        reasons[_blocked(cluster)] = blocked
    if cluster.accepted_count:
        outage = _outage()
        for group in cluster.groups.all():
            reasons[outage or _waiting(group)] += group.waiting
            reasons[_STANDBY] += group.standby
    if cluster.running_count:
        # Jobs that we count as running may still be waiting in a pool, or for their files.
        unstarted = Container.objects.filter(
            attempt__application__in=summary.jobs_in(cluster, State.RUNNING),
            ended_at=None,
            started_at=None,
        ).exclude(message="")
        for node, message, jobs in unstarted.values_list("node__name", "message").annotate(
            jobs=Count("*")
        )[:REASONS_SHOWN]:
            reasons[_starting(node, message)] = jobs
    return [(jobs, why) for why, jobs in reasons.most_common(REASONS_SHOWN) if jobs]


_STANDBY = Why("standby", "Next in line: it starts as soon as one of its siblings ends.")


def _held(reason: str, ids: str) -> Why:
    return Why("held", f"{reason.rstrip('.')}. `clustermgr release {ids}` lets it run.")


def _blocked(cluster: JobCluster) -> Why:
    sentences = []
    for dependency in cluster.dependencies.select_related("on"):
        if dependency.is_met:
            continue
        other = dependency.on
        if dependency.obstacle:
            sentences.append(dependency.obstacle)
        elif not dependency.needs_success:
            left = plural(other.live_count, "job")
            sentences.append(f"Waiting for job cluster {other.pk} to end: {left} to go.")
        else:
            sentences.append(
                f"Waiting for job cluster {other.pk} to succeed: "
                f"{other.finished_count:,} of {plural(other.size, 'job')} completed."
            )
            if other.failed_count:
                sentences.append(
                    f"{other.failed_count:,} failed, and must first succeed in "
                    f"`clustermgr retry {other.pk}`."
                )
    return Why("dependency", " ".join(sentences) or "What it waited for has just ended.")


def _outage() -> Why | None:
    """Without a scheduler, the reasons that the last one left are out of date."""
    if SchedulerSettings.load().kind == SchedulerSettings.Kind.NONE:
        return Why("no_scheduler", "An administrator has turned scheduling off.")
    if not Lease.load().is_held:
        return Why(
            "scheduler_down",
            "No scheduler is running. Start one with `clustermgr up` or `clustermgr scheduler`.",
        )
    return None


def _waiting(group: JobGroup) -> Why:
    if not group.reason:
        return Why("new", "The scheduler is about to look at it.")
    sentence = f"{group.reason[0].upper()}{group.reason[1:]}."
    return Why(group.reason_code, sentence, group.expected_start)


def _starting(node: str, message: str) -> Why:
    return Why("starting", f"Sent to {node}: {message}" if message else f"Starting on {node}.")


def _running(containers: list[Container]) -> Why:
    for container in containers:
        node = container.node
        if node.state == NodeState.LOST:
            return Why(
                "node_lost",
                f"Its node {node.name} is LOST, and it may still be running there. It waits for "
                "the node to return; `clustermgr rm` or `hold` gives up on it.",
            )
        if container.attempt.stop:
            return Why("stopping", f"Stopping on {node.name}. {container.attempt.stop_reason}")
        if container.attempt.notice:
            return Why("under_notice", f"Running on {node.name}. {container.attempt.notice}")
        if container.started_at is None:
            return _starting(node.name, container.message)
    places = ", ".join(container.machine or container.node.name for container in containers)
    return Why("running", f"Running on {places}." if places else "It has just ended.")
