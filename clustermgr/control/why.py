"""Why a job is where it is, in the same words on every surface."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from django.db.models import Count, F, Min, QuerySet
from django.db.models.lookups import GreaterThan
from django.utils import timezone

from clustermgr.control import dependencies, gpu_outsiders, why_blocked, wishes
from clustermgr.core.states import NodeState, State
from clustermgr.core.units import format_duration, plural
from clustermgr.dags import progress
from clustermgr.samples import figures
from jobs import chains, summary
from jobs.lifecycle.stages import Stage
from jobs.models import Application, Container, JobCluster, JobGroup
from scheduler.models import Lease, SchedulerSettings

REASONS_SHOWN = 20


class Why(NamedTuple):
    code: str
    text: str
    expected_start: datetime | None = None
    notes: tuple[str, ...] = ()  # what its owner should know besides


def explain(job: Application) -> Why:
    notes = list(job.notes or ())
    if job.state == State.RUNNING:
        notes += wishes.notes(job)
        if job.group.needs.gpus or job.group.needs.gpu_share_mib:
            notes += gpu_outsiders.warnings_for(job)
            notes += filter(None, [figures.idle_warning(Application.objects.filter(pk=job.pk))])
    if job.cluster.set_aside and job.state in (State.ACCEPTED, State.RUNNING):
        notes.append(_set_aside(job.cluster).text)
    return _explain(job)._replace(notes=tuple(notes))


def _explain(job: Application) -> Why:
    match job.state:
        case State.SUBMITTED if job.hold_code is not None:
            return _held(job.diagnostics, job.job_id, chains.obstacle(job.cluster, job.index))
        case State.SUBMITTED if job.not_before:
            return _deferred(job.not_before, job.diagnostics, has_run=job.attempt_count > 0)
        case State.SUBMITTED:
            return _blocked(job.cluster, job.index)
        case State.ACCEPTED if job.standby:
            return _STANDBY
        case State.ACCEPTED:
            return _outage() or _in_line(job)
        case State.RUNNING:
            live = Container.objects.filter(attempt__application=job, ended_at=None)
            return _running(list(live.select_related("node", "attempt").order_by("rank")))
        case State.FAILED:
            return Why("failed", f"{job.diagnostics} {summary.advice(job)}")
        case State.KILLED:
            return Why("removed", job.diagnostics)
    return Why("completed", "It has completed.")


def explain_cluster(cluster: JobCluster) -> list[tuple[int, Why]]:
    """Why its jobs wait, are held or were removed, with a count each, the commonest first."""
    reasons: Counter[Why] = Counter()
    if cluster.held_count:
        held = summary.jobs_in(cluster, State.SUBMITTED).filter(hold_code__isnull=False)
        obstacle, doomed = chains.obstacle(cluster), chains.doomed(cluster)
        reasons[Why("held", dependencies.DOOMED)] = held.filter(doomed).count()
        for reason, jobs in _commonest(held.exclude(doomed)):
            reasons[_held(reason, str(cluster.pk), obstacle)] += jobs
    if blocked := cluster.submitted_count - cluster.held_count:
        deferred = cluster.jobs.filter(Stage.BLOCKED.condition, not_before__isnull=False)
        kinds = deferred.values_list("diagnostics", GreaterThan(F("attempt_count"), 0))
        for text, has_run, first, jobs in kinds.annotate(Min("not_before"), Count("pk")):
            reasons[_deferred(first, text, has_run=has_run)] += jobs
            blocked -= jobs
        if blocked > 0:
            reasons[_blocked(cluster)] = blocked
    if cluster.killed_count:
        for reason, jobs in _commonest(summary.jobs_in(cluster, State.KILLED)):
            reasons[Why("removed", reason)] = jobs
    if cluster.set_aside:
        reasons[_set_aside(cluster)] = cluster.accepted_count + cluster.running_count
    if cluster.accepted_count:
        outage = _outage()
        for group in cluster.groups.all():
            why = outage or _waiting(group)
            # The scheduler's forecast is of the group's next job alone.
            reasons[why] += min(group.waiting, 1)
            reasons[why._replace(expected_start=None)] += max(group.waiting - 1, 0)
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


def _commonest(jobs: QuerySet[Application]) -> list[tuple[str, int]]:
    counted = jobs.values_list("diagnostics").annotate(jobs=Count("*")).order_by("-jobs")
    return list(counted[:REASONS_SHOWN])


def _held(reason: str, ids: str, obstacle: str | None) -> Why:
    if obstacle:
        return Why("held", f"{obstacle} `clustermgr rm {ids}` removes this one.")
    return Why("held", f"{reason.rstrip('.')}. `clustermgr release {ids}` lets it run.")


def _deferred(until: datetime, diagnostics: str, *, has_run: bool) -> Why:
    left = format_duration(max(round((until - timezone.now()).total_seconds()), 1))
    if has_run:
        pause = f"It keeps ending quickly, so it pauses for {left} before it runs again."
        return Why("backing_off", f"{diagnostics} {pause}")
    return Why("deferred", f"Waiting for its time to begin, in {left}.")


def _blocked(cluster: JobCluster, index: int | None = None) -> Why:
    if cluster.is_dag and not cluster.blocked:
        return Why(*progress.explain(cluster.dag))
    return Why("dependency", why_blocked.explain(cluster, index))


def _set_aside(cluster: JobCluster) -> Why:
    return Why(
        "set_aside",
        f"{cluster.set_aside} Its policies and lifetime are not applied until "
        f"`clustermgr release {cluster.pk}`.",
    )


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
    is_ahead = group.expected_start and group.expected_start > timezone.now()
    return Why(group.reason_code, sentence, group.expected_start if is_ahead else None)


def _in_line(job: Application) -> Why:
    why = _waiting(job.group)
    if why.expected_start is None:
        return why
    ahead = job.group.jobs.filter(Stage.WAITING.condition, index__lt=job.index).count()
    if not ahead:
        return why
    return Why(why.code, f"{why.text} It is behind {plural(ahead, 'job')} of its job cluster.")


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
        if node.silent_since:
            silence = format_duration(round((timezone.now() - node.silent_since).total_seconds()))
            return Why("node_silent", f"Its node {node.name} has been silent for {silence}.")
        if container.attempt.stop:
            return Why("stopping", f"Stopping on {node.name}. {container.attempt.stop_reason}")
        if container.attempt.notice:
            return Why("under_notice", f"Running on {node.name}. {container.attempt.notice}")
        if container.started_at is None:
            return _starting(node.name, container.message)
    places = ", ".join(container.machine or container.node.name for container in containers)
    return Why("running", f"Running on {places}." if places else "It has just ended.")
