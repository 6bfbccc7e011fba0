"""Recording that containers started and ended, and what follows for their attempts and jobs."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import msgspec
from django.db.models import F

from clustermgr.core import specs
from clustermgr.core.expressions import Ad
from clustermgr.core.messages import MAX_NOTES, Report
from clustermgr.core.states import Ending, EventType
from clustermgr.web.queries import ID_IN_IDS, Compiled, run_together
from jobs import billing, sql
from jobs.ads import job_ad
from jobs.lifecycle import requests, retries
from jobs.lifecycle.containers import Live
from jobs.lifecycle.ledger import Ledger
from jobs.lifecycle.results import LeftFiles
from jobs.lifecycle.stages import ENDED_STAGES, Stage
from jobs.lifecycle.verdict import (
    QUICK_SECONDS,
    Exit,
    Run,
    StopRequest,
    Verdict,
    decide,
    deciding_exit,
    describe,
    yarn_exit_status,
)
from jobs.models import Application, Attempt, Container, GpuLease, JobGroup, Result, Stop
from nodes.models import Node

_GROUPS = Compiled(JobGroup.objects.filter(ID_IN_IDS))
_AS_REPORTED = ("exit_code", "signal", "cpu_seconds", "peak_memory_mib", "message")
_END_EVENTS = {
    Stage.FINISHED: EventType.JOB_TERMINATED,
    Stage.FAILED: EventType.JOB_TERMINATED,
    Stage.KILLED: EventType.JOB_ABORTED,
    Stage.HELD: EventType.JOB_HELD,
    Stage.WAITING: EventType.JOB_EVICTED,
    Stage.BLOCKED: EventType.JOB_EVICTED,
}


class _Left(NamedTuple):
    """What an attempt's containers left, all told."""

    cpu_seconds: float
    results: int
    notes: list[str]


def node_faults(job_id: int) -> int:
    return Attempt.objects.filter(application=job_id, ending=Ending.NODE_FAULT).count()


def _quick_runs(job_id: int) -> int:
    """How many of its latest attempts in a row were quick, as far as that matters."""
    ended = Attempt.objects.filter(application=job_id, ended_at__isnull=False).order_by("-number")
    lengths = ended.values_list(F("ended_at") - F("started_at"), flat=True)[:20]
    return len(list(takewhile(lambda ran: not ran or ran.total_seconds() < QUICK_SECONDS, lengths)))


def record(ledger: Ledger, node: Node, live: Mapping[int, Live], reports: Iterable[Report]) -> None:
    """Apply one node's reports, whose times are on the server's clock."""
    latest = {report.container: report for report in reports if report.container in live}
    if latest:
        batch = _Batch(ledger, node, {live[pk].group_id for pk in latest})
        for pk in sorted(latest):
            batch.take(live[pk], latest[pk])
        batch.write()


class _Batch:
    """Decides container by container, then writes each table once.

    An attempt's containers are on different nodes, so a batch meets each attempt only once.
    """

    def __init__(self, ledger: Ledger, node: Node, group_ids: set[int]) -> None:
        self.ledger, self.node = ledger, node
        self.groups = {group.pk: group for group in _GROUPS.all(ids=sql.as_array(group_ids))}
        self.failed_nodes = retries.FailedNodes(node)
        self.containers: dict[int, dict[str, Any]] = {}
        self.attempts: dict[int, dict[str, Any]] = {}
        self.jobs: dict[int, dict[str, Any]] = {}
        self.files = LeftFiles()
        self.ended_with_gpus: list[int] = []
        self.unused_standbys: list[Live] = []
        self._specs: dict[tuple[int, str | None], specs.JobSpec] = {}

    def take(self, live: Live, report: Report) -> None:
        # Short of these two, a standby that has ended did take a slot, if only to fail in it.
        took_slot = report.ending not in (None, Ending.NEVER_STARTED, Ending.LOST)
        if live.standby and (report.started_at is not None or took_slot):
            live = self._promote(live)
        if report.started_at is not None and live.started_at is None:
            live = self._start(live, report)
        if report.ending is not None:
            self._end(live, report, report.ending)
        else:
            self._note_progress(live, report)

    def write(self) -> None:
        if self.unused_standbys:
            unused = sql.as_array([live.attempt_id for live in self.unused_standbys])
            sql.run(sql.FORGET_ATTEMPTS, ids=unused)
            for live in self.unused_standbys:
                del self.containers[live.id], self.attempts[live.attempt_id]
        run_together(
            sql.updating(Container, self.containers),
            sql.updating(Attempt, self.attempts),
            sql.updating(Application, self.jobs),
        )
        self.files.write()
        if self.ended_with_gpus:
            GpuLease.objects.filter(container__in=self.ended_with_gpus).delete()

    def _promote(self, live: Live) -> Live:
        self.ledger.move(live.cluster_id, live.group_id, Stage.STANDBY, Stage.RUNNING)
        self.ledger.book(live.node_id, live.booked, 1)
        _set(self.containers, live.id, standby=False)
        now = self.ledger.now
        _set(self.jobs, live.job_id, standby=False, state=Stage.RUNNING.state, state_since=now)
        return live._replace(standby=False)

    def _start(self, live: Live, report: Report) -> Live:
        at = self._time(report.started_at, not_before=live.placed_at)
        _set(self.containers, live.id, started_at=at, machine=report.machine)
        if live.attempt_started_at is None:
            _set(self.attempts, live.attempt_id, started_at=at)
            _set(self.jobs, live.job_id, started_at=live.job_started_at or at)
            detail = {"attempt": live.attempt_number, "node": report.machine or self.node.name}
            self._event(live, EventType.EXECUTE, Stage.RUNNING, detail, at)
        return live._replace(started_at=at, attempt_started_at=live.attempt_started_at or at)

    def _note_progress(self, live: Live, report: Report) -> None:
        if report.message != live.message:
            _set(self.containers, live.id, message=report.message)
        if peak := report.peak_memory_mib:
            _set(self.containers, live.id, cpu_seconds=report.cpu_seconds, peak_memory_mib=peak)
            _set(self.jobs, live.job_id, peak_memory_mib=peak)  # MemoryUsage, for its policies

    def _end(self, live: Live, report: Report, ending: Ending) -> None:
        ended_at = self._last_known(report) if ending is Ending.LOST else report.ended_at
        at = self._time(ended_at, not_before=live.started_at or live.placed_at)
        exit = Exit(
            ending,
            report.exit_code,
            report.signal,
            report.peak_memory_mib,
            report.message,
            report.peak_gpu_memory_mib,
        )
        _set(
            self.containers,
            live.id,
            ended_at=at,
            exit_status=yarn_exit_status(exit, live.stop),
            ending=ending,
            **{name: getattr(report, name) for name in _AS_REPORTED},
        )
        self.ledger.book(live.node_id, live.booked, 0 if live.standby else -1)
        if live.started_at:
            moves = msgspec.json.decode(live.moves) if live.moves else None
            rates = _rates(live, report, (at - live.started_at).total_seconds())
            self.ledger.charge(self.groups[live.group_id], rates, live.started_at, at, moves)
        cluster = self.ledger.clusters[live.cluster_id]
        results = sum(not file.checkpoint for file in report.results)
        cluster.has_results |= bool(results)
        if report.notes:
            cluster.has_notes = True
            _set(self.containers, live.id, notes=report.notes)
        if live.gpus or live.gpu_fraction:
            self.ended_with_gpus.append(live.id)
        self.files.add(live.id, live.job_id, report.results)
        left = _Left(report.cpu_seconds, results, report.notes)
        if self._spec(live).nodes == 1:
            self._end_attempt(live, exit, at, left)
        else:
            self._end_rank(live, exit, at, left)

    def _end_rank(self, live: Live, exit: Exit, at: datetime, own: _Left) -> None:
        """A multi-node attempt ends with its last container, and fails with its first."""
        spec = self._spec(live)
        others = Container.objects.filter(attempt=live.attempt_id).exclude(pk=live.id)
        peers = list(others.order_by("ended_at"))
        if all(peer.ended_at for peer in peers):
            exits = [
                Exit(Ending(c.ending), c.exit_code, c.signal, c.peak_memory_mib, c.message)
                for c in peers
            ]
            notes = [note for peer in peers for note in peer.notes or ()] + own.notes
            left = _Left(
                own.cpu_seconds + sum(peer.cpu_seconds for peer in peers),
                own.results + Result.objects.filter(container__in=peers, checkpoint=False).count(),
                list(dict.fromkeys(notes))[:MAX_NOTES],
            )
            last_end = max([at, *(peer.ended_at or at for peer in peers)])
            self._end_attempt(live, deciding_exit([*exits, exit], spec), last_end, left)
        elif not (exit.succeeded(spec) or exit.has_checkpointed(spec)):
            reason = f"Its container on {self.node.name} ended. {describe(exit, spec)}"
            attempt = Attempt.objects.filter(pk=live.attempt_id)
            requests.stop(self.ledger, attempt, Stop.SIBLING, reason)

    def _end_attempt(self, live: Live, exit: Exit, at: datetime, left: _Left) -> None:
        spec, started = self._spec(live), live.attempt_started_at
        result: dict[str, Any] = {
            "ending": exit.ending,
            "exit_code": exit.exit_code,
            "signal": exit.signal,
            "peak_memory_mib": exit.peak_memory_mib if started else None,
            "peak_gpu_memory_mib": exit.peak_gpu_memory_mib or None,
            "run_seconds": max((at - started).total_seconds(), 0) if started else None,
        }
        hold_codes = live.stop_hold_code, live.stop_hold_subcode
        verdict = decide(
            Run(
                spec,
                exit,
                StopRequest(live.stop, live.stop_reason, *hold_codes, live.requeued),
                live.attempt_number,
                live.retries_used,
                ad=partial(_ad_at_exit, live.job_id, result),
                node_faults=partial(node_faults, live.job_id),
                now=at.timestamp(),
                seconds=result["run_seconds"],
                timeouts_used=live.timeouts_used,
                quick_runs=partial(_quick_runs, live.job_id),
            )
        )
        succeeded = verdict.stage is Stage.FINISHED
        _set(
            self.attempts,
            live.attempt_id,
            ended_at=at,
            ending=exit.ending,
            succeeded=succeeded,
            group_id=live.group_id,
            diagnostics="" if succeeded else describe(exit, spec, live.stop_reason),
        )
        old = Stage.STANDBY if live.standby else Stage.RUNNING
        self.ledger.move(live.cluster_id, live.group_id, old, verdict.stage)
        if live.standby and exit.ending is Ending.NEVER_STARTED:
            # It was only ever an offer, and leaves no trace in the job's history.
            self.unused_standbys.append(live)
            _set(self.jobs, live.job_id, standby=False, attempt_count=live.attempt_number - 1)
            if verdict.stage is Stage.WAITING:
                return
        else:
            _set(self.jobs, live.job_id, standby=False, notes=left.notes or None, **result)
        if exit.ending is Ending.LOST:
            at = self.ledger.now  # the attempt ended long ago, but the job moves on only now
        self._settle(live, verdict, exit.ending, at)

        detail = {
            "attempt": live.attempt_number,
            "node": self.node.name,
            **result,
            "cpu_seconds": left.cpu_seconds,
            "results": left.results or None,
            "notes": left.notes or None,
            "reason": verdict.diagnostics or None,
            "hold_code": verdict.hold_code,
            "hold_subcode": verdict.hold_subcode or None,
        }
        said = {name: value for name, value in detail.items() if value is not None}
        self._event(live, _END_EVENTS[verdict.stage], verdict.stage, said, at)

    def _settle(self, live: Live, verdict: Verdict, ending: Ending, at: datetime) -> None:
        _set(
            self.jobs,
            live.job_id,
            state=verdict.stage.state,
            state_since=at,
            diagnostics=verdict.diagnostics,
            hold_code=verdict.hold_code,
            hold_subcode=verdict.hold_subcode,
            retries_used=live.retries_used + verdict.uses_retry,
        )
        if verdict.uses_timeout:
            _set(self.jobs, live.job_id, timeouts_used=live.timeouts_used + 1)
        if verdict.stage in (Stage.FINISHED, Stage.KILLED) and self._spec(live).checkpoint:
            self.files.done_jobs.append(live.job_id)
        if verdict.pause_seconds:
            _set(self.jobs, live.job_id, not_before=at + timedelta(seconds=verdict.pause_seconds))
        if verdict.stage in ENDED_STAGES:
            _set(self.jobs, live.job_id, ended_at=at, expires_at=None)
        old = self.groups[live.group_id]
        if verdict.memory_mib:
            needs = msgspec.structs.replace(old.needs, memory_mib=verdict.memory_mib)
            new = requests.group_for(
                old.cluster_id, old.queue_id, old.priority, needs, verdict.memory_mib
            )
        else:
            new = self.failed_nodes.group_after(old, live.attempt_id, ending, verdict)
        if new is not old:
            self.ledger.count(live.cluster_id, old.pk, verdict.stage, -1)
            self.ledger.count(live.cluster_id, new.pk, verdict.stage, 1)
            _set(self.jobs, live.job_id, group_id=new.pk)

    def _event(
        self, live: Live, event: EventType, stage: Stage, detail: dict[str, Any], at: datetime
    ) -> None:
        self.ledger.record(live.cluster_id, event, (live.job_index,) * 2, stage, detail, at)

    def _spec(self, live: Live) -> specs.JobSpec:
        key = (live.group_id, live.changes)
        if key not in self._specs:
            changes = msgspec.json.decode(live.changes) if live.changes else None
            spec = specs.changed(self.ledger.clusters[live.cluster_id].spec, changes)
            self._specs[key] = self.groups[live.group_id].needs.applied_to(spec)
        return self._specs[key]

    def _last_known(self, report: Report) -> float | None:
        """Nobody saw a lost container end, so its time stops where its node was last heard."""
        if heard := self.node.silent_since or (None if report.ended_at else self.node.heard_at):
            return min(heard.timestamp(), report.ended_at or heard.timestamp())
        return report.ended_at

    def _time(self, seconds: float | None, *, not_before: datetime) -> datetime:
        """No clock is exact: keep a time between what came before it and now."""
        now = self.ledger.now
        if seconds is None or seconds >= now.timestamp():
            return max(now, not_before)
        return datetime.fromtimestamp(max(seconds, not_before.timestamp()), UTC)


def _rates(live: Live, report: Report, seconds: float) -> billing.Rates:
    rates = billing.Rates(live.cpus, live.memory_mib, live.gpu_fraction or live.gpus)
    if report.ending is Ending.LOST or seconds <= 0 or not report.peak_memory_mib:
        return rates  # no reading is not the same as no use
    gpu_load = _gpu_load(live.id) if rates.gpu_seconds else None
    return rates.measured(report.cpu_seconds / seconds, report.peak_memory_mib, gpu_load)


def _gpu_load(container_id: int) -> float | None:
    """From 0 to 1, over its samples. A short container has none."""
    sampled = Container.objects.filter(pk=container_id, series__gpu_read_seconds__gt=0)
    load = F("series__gpu_busy_seconds") / F("series__gpu_read_seconds")
    return sampled.values_list(load, flat=True).first()


def _set(rows: dict[int, dict[str, Any]], pk: int, **columns: Any) -> None:
    rows.setdefault(pk, {}).update(columns)


def _ad_at_exit(job_id: int, result: Mapping[str, Any]) -> Ad:
    job = Application.objects.select_related("cluster__owner", "group").get(pk=job_id)
    for name, value in result.items():
        setattr(job, name, value)
    return job_ad(job)
