"""What people and policies ask of sets of jobs.

Each function takes jobs of one job cluster, which the ledger has locked. A job with a live
attempt is never moved here: its attempt gets a stop request, and the report of its end moves it.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from clustermgr.core.ids import runs
from clustermgr.core.needs import Needs
from clustermgr.core.states import EventType, State
from clustermgr.web import topics
from jobs import sql
from jobs.lifecycle.ledger import Ledger
from jobs.lifecycle.results import drop_checkpoints
from jobs.lifecycle.stages import ENDED_STAGES, PLACED_STAGES, QUEUED_STAGES, HoldCode, Stage
from jobs.models import Application, Attempt, Container, JobCluster, JobGroup, Stop

SCHEDULER = "scheduler"  # the actor of what nobody asked for at the time
NOT_YET_DUE = "Waiting for its time to begin."


class Jobs(NamedTuple):
    """Some of one locked job cluster's jobs."""

    ledger: Ledger
    cluster: JobCluster
    rows: QuerySet[Application]

    def at(self, stage: Stage) -> QuerySet[Application]:
        return self.rows.filter(stage.condition)

    def live_attempts(self) -> QuerySet[Attempt]:
        placed = self.rows.filter(Stage.RUNNING.condition | Stage.STANDBY.condition)
        return Attempt.objects.filter(application__in=placed, ended_at=None)


class Done(NamedTuple):
    changed: int
    stopping: int = 0


def remove(jobs: Jobs, reason: str, actor: str) -> Done:
    detail = {"reason": reason, "actor": actor}
    changed = sum(
        _shift(jobs, stage, Stage.KILLED, EventType.JOB_ABORTED, detail) for stage in QUEUED_STAGES
    )
    if changed:
        drop_checkpoints(jobs.at(Stage.KILLED).filter(attempt_count__gt=0))
    return _stop_placed(jobs, changed, Stop.REMOVE, reason)


def hold(jobs: Jobs, reason: str, actor: str, code: int = HoldCode.USER, subcode: int = 0) -> Done:
    changed = hold_queued(jobs, reason, actor, code, subcode)
    return _stop_placed(jobs, changed, Stop.HOLD, reason, code, subcode)


def hold_queued(jobs: Jobs, reason: str, actor: str, code: int, subcode: int = 0) -> int:
    detail = {"reason": reason, "actor": actor, "hold_code": code, "hold_subcode": subcode}
    return sum(
        _shift(jobs, stage, Stage.HELD, EventType.JOB_HELD, detail)
        for stage in (Stage.BLOCKED, Stage.WAITING)
    )


def release(jobs: Jobs, reason: str, actor: str) -> Done:
    event, detail = EventType.JOB_RELEASED, {"reason": reason, "actor": actor}
    early = jobs._replace(rows=jobs.rows.filter(not_before__isnull=False, attempt_count=0))
    changed = _shift(early, Stage.HELD, Stage.BLOCKED, event, detail, diagnostics=NOT_YET_DUE)
    stage = Stage.BLOCKED if jobs.cluster.is_gated else Stage.WAITING
    changed += _shift(jobs, Stage.HELD, stage, event, detail, not_before=None)
    follow_again(jobs.cluster)
    # The signal may already be on its way, so these still stop, and then run again.
    changed += (
        jobs.live_attempts()
        .filter(stop=Stop.HOLD)
        .update(stop=Stop.PREEMPT, stop_reason="Held, then released.")
    )
    return Done(changed)


def reopen(jobs: Jobs, actor: str) -> Done:
    """Give failed jobs another run, and their retries back."""
    event, detail = EventType.JOB_REOPENED, {"actor": actor}
    anew = {"retries_used": 0, "timeouts_used": 0}
    stage = Stage.BLOCKED if jobs.cluster.is_dag else Stage.WAITING
    return Done(_shift(jobs, Stage.FAILED, stage, event, detail, **anew))


def requeue(jobs: Jobs, reason: str) -> Done:
    """Stop running jobs, and have them wait again however they exit. It uses no retry."""
    attempts = Attempt.objects.filter(
        application__in=jobs.at(Stage.RUNNING), ended_at=None, stop__lte=Stop.PREEMPT
    )
    stop(jobs.ledger, attempts, Stop.PREEMPT, reason)
    return Done(0, attempts.update(requeued=True))


def unblock(jobs: Jobs) -> None:
    jobs.cluster.blocked = False
    JobCluster.objects.filter(pk=jobs.cluster.pk).update(blocked=False, awaits_inputs=False)
    jobs.ledger.announce(topics.cluster(jobs.cluster.pk))
    if not jobs.cluster.is_gated:
        make_ready(jobs)


def make_ready(jobs: Jobs) -> None:
    """Let blocked jobs wait for room, but for those whose time has not come."""
    due = jobs._replace(rows=jobs.rows.filter(not_before=None))
    _shift(due, Stage.BLOCKED, Stage.WAITING, EventType.JOB_READY, {})


def follow_again(cluster: JobCluster) -> None:
    """Some of its jobs may have missed the end of the job that each waits for."""
    if cluster.after_each:
        cluster.dependencies.update(seen_event=0)


def mark_blocked(jobs: Jobs, reason: str, actor: str = SCHEDULER) -> None:
    """An event for the jobs that are still blocked, which wakes whoever follows them."""
    indexes = jobs.at(Stage.BLOCKED).order_by("index").values_list("index", flat=True)
    detail = {"reason": reason, "actor": actor}
    for run in runs(indexes):
        jobs.ledger.record(jobs.cluster.pk, EventType.JOB_EDITED, run, Stage.BLOCKED, detail)


def end_deferral(jobs: Jobs) -> None:
    """For jobs whose `not_before` has come."""
    # One that has run is only backing off, and has passed its job cluster's gate before.
    free = jobs.rows.filter(attempt_count__gt=0) if jobs.cluster.is_gated else jobs.rows
    ready = (Stage.BLOCKED, Stage.WAITING, EventType.JOB_READY)
    _shift(jobs._replace(rows=free), *ready, {}, not_before=None)
    if jobs.rows.update(not_before=None):
        follow_again(jobs.cluster)
        jobs.ledger.announce(topics.cluster(jobs.cluster.pk))


def close_window(jobs: Jobs) -> None:
    """For jobs whose `start_by` has passed."""
    late = jobs._replace(rows=jobs.rows.filter(attempt_count=0))
    hold_queued(late, "It did not start within its window.", SCHEDULER, HoldCode.MISSED_WINDOW)
    jobs.rows.update(start_by=None)


def end_dag(jobs: Jobs, exit_code: int, reason: str, notes: list[str]) -> None:
    """Its runner has nothing left to do."""
    stage = Stage.FAILED if exit_code else Stage.FINISHED
    detail = {"exit_code": exit_code, "reason": reason}
    if _shift(jobs, Stage.BLOCKED, stage, EventType.JOB_TERMINATED, detail, exit_code=exit_code):
        jobs.rows.update(diagnostics=reason if exit_code else "", notes=notes or None)
        jobs.cluster.has_notes = bool(notes)


def stop(
    ledger: Ledger,
    attempts: QuerySet[Attempt],
    why: Stop,
    reason: str,
    hold_code: int | None = None,
    hold_subcode: int = 0,
) -> int:
    """Ask live attempts to stop, unless they were already asked for a weightier reason."""
    ids = list(attempts.filter(ended_at=None, stop__lt=why).values_list("pk", flat=True))
    Attempt.objects.filter(pk__in=ids).update(
        stop=why, stop_reason=reason, stop_hold_code=hold_code, stop_hold_subcode=hold_subcode
    )
    _tell_nodes(ledger, ids)
    return len(ids)


def regroup(
    jobs: Jobs, stages: Iterable[Stage], old: JobGroup, new: JobGroup, reason: str, actor: str
) -> None:
    """Point the jobs at these stages from one group to another."""
    ledger, cluster_id = jobs.ledger, jobs.cluster.pk
    for stage in stages:
        rows = jobs.at(stage).filter(group=old)
        hold_codes = dict(rows.order_by("index").values_list("index", "hold_code"))
        if not hold_codes:
            continue
        if stage in PLACED_STAGES:
            attempts = Attempt.objects.filter(application__in=rows, ended_at=None)
            _tell_nodes(ledger, attempts)
            if new.queue_id != old.queue_id:  # what has run so far stays the old queue's
                move = sql.as_json([[ledger.now.timestamp(), old.queue_id]])
                attempts.update(moves=RawSQL("coalesce(moves, '[]') || %s::jsonb", [move]))
        rows.update(group=new)
        ledger.count(cluster_id, old.pk, stage, -len(hold_codes))
        ledger.count(cluster_id, new.pk, stage, len(hold_codes))
        for run in runs(hold_codes):
            detail: dict[str, Any] = {"reason": reason, "actor": actor}
            if stage is Stage.HELD:
                detail["hold_code"] = hold_codes[run[0]]
            ledger.record(cluster_id, EventType.JOB_EDITED, run, stage, detail)


def group_for(
    cluster_id: int, queue_id: int, priority: int, needs: Needs, memory_mib: int
) -> JobGroup:
    """The locked job cluster's group with these terms, made if there is none."""
    return JobGroup.objects.get_or_create(
        cluster_id=cluster_id,
        queue_id=queue_id,
        priority=priority,
        needs_json=msgspec.to_builtins(needs),
        memory_mib=memory_mib,
    )[0]


def _stop_placed(jobs: Jobs, changed: int, why: Stop, reason: str, *hold_codes: int) -> Done:
    """To its owner a standby is a waiting job, so it does not count among those that stop."""

    def stop_at(stage: Stage) -> int:
        attempts = Attempt.objects.filter(application__in=jobs.at(stage))
        return stop(jobs.ledger, attempts, why, reason, *hold_codes)

    return Done(changed + stop_at(Stage.STANDBY), stop_at(Stage.RUNNING))


def _tell_nodes(ledger: Ledger, attempts: Iterable[int] | QuerySet[Attempt]) -> None:
    live = Container.objects.filter(attempt__in=attempts, ended_at=None)
    for node_id in live.values_list("node_id", flat=True).distinct():
        ledger.tell(node_id)


def _shift(
    jobs: Jobs, old: Stage, new: Stage, event: EventType, detail: dict[str, Any], **fields: Any
) -> int:
    """Move all of the jobs that are at one stage to another, with an event per unbroken run."""
    ledger, cluster_id, rows = jobs.ledger, jobs.cluster.pk, jobs.at(old)
    moved = list(rows.order_by("index").values_list("index", "group_id"))
    if not moved:
        return 0
    if new in ENDED_STAGES:
        fields |= {"expires_at": None, "not_before": None, "start_by": None}
    is_explained = new is Stage.HELD or new.state is State.KILLED
    fields.setdefault("diagnostics", detail["reason"] if is_explained else "")
    rows.update(
        state=new.state,
        state_since=ledger.now,
        ended_at=ledger.now if new in ENDED_STAGES else None,
        hold_code=detail.get("hold_code"),
        hold_subcode=detail.get("hold_subcode", 0),
        **fields,
    )
    for group_id, count in Counter(group_id for _, group_id in moved).items():
        ledger.move(cluster_id, group_id, old, new, count)
    for run in runs(index for index, _ in moved):
        ledger.record(cluster_id, event, run, new, detail)
    return len(moved)
