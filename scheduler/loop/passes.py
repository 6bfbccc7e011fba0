"""One pass: read what changed, let the policy plan, and apply the plan while we still lead."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime

from django.db import OperationalError, transaction
from msgspec.structs import asdict
from psycopg.errors import LockNotAvailable

from jobs import sql as jobs_sql
from jobs.lifecycle import requests
from jobs.lifecycle.ledger import Ledger, open_ledger
from jobs.lifecycle.placement import Seat, Start, place
from jobs.models import Attempt, JobCluster, Stop
from scheduler import sql
from scheduler.loop.leadership import Leadership
from scheduler.loop.reading import ClusterReader
from scheduler.loop.standbys import Paces, standby_starts
from scheduler.policies import planner
from scheduler.policies.memory import Memory
from scheduler.policies.planner import Plan
from scheduler.policies.plans import Preemption
from scheduler.policies.snapshot import Snapshot, Vector

log = logging.getLogger(__name__)
REASONS_REWRITTEN_SECONDS = 1.0
BUSY_CLUSTER_SECONDS = 3.0


class Scheduler:
    """What a leader remembers from pass to pass. A new leader starts with a new one."""

    def __init__(self, leadership: Leadership) -> None:
        self.leadership = leadership
        self.cluster = ClusterReader()
        self.past_usage: Mapping[tuple[str, str], Vector] = {}
        self._paces = Paces()
        self._memory: Memory | None = None
        self._notices: dict[int, Preemption] | None = None  # None: a predecessor's may remain
        self._reasons_written_at = 0.0
        self._busy_until: dict[int, float] = {}

    def read_past_usage(self) -> None:
        half_life = self.cluster.configuration.settings.usage_half_life_seconds
        rows = jobs_sql.run(sql.DECAYED_USAGE, half_life=float(half_life)) if half_life else []
        self.past_usage = {(queue, user): used for queue, user, *used in rows}

    def run_pass(self, now: float | None = None) -> Plan:
        cluster = self.cluster
        cluster.refresh()
        now = time.time() if now is None else now
        self._paces.observe(cluster.groups.values(), now)
        self._busy_until = {pk: until for pk, until in self._busy_until.items() if until > now}
        for row in cluster.groups.values() if self._busy_until else ():
            if row.cluster in self._busy_until:
                row.waiting = 0  # or it would win room that it cannot take
        snapshot = Snapshot(
            now=now,
            configuration=cluster.configuration,
            nodes=cluster.nodes,
            changed_nodes=cluster.changed_nodes,
            groups=[
                cluster.group_view(row, wants_standbys=self._paces.is_short(row))
                for row in cluster.groups.values()
                if row.waiting or row.running
            ],
            past_usage=self.past_usage,
        )
        plan = planner.plan(snapshot, self._memory)
        self._memory = plan.memory
        self._apply(plan, now)
        self._store_reasons(plan, now)
        return plan

    def _apply(self, plan: Plan, now: float) -> None:
        groups = self.cluster.groups
        starts = [
            Start(
                groups[each.group].cluster,
                each.group,
                groups[each.group].request,
                [Seat(*seat) for seat in zip(each.nodes, each.gpus, strict=True)],
            )
            for each in plan.placements
        ]
        starts += standby_starts(plan, self.cluster, self._paces)
        clusters = {start.cluster_id for start in starts}
        try:
            if clusters:
                with self.leadership.transaction(), open_ledger(clusters, specs=False) as ledger:
                    # It knows what it did. Only a dropped start needs another look.
                    ledger.wakes_scheduler = place(ledger, starts) < len(starts)
            self._preempt(plan)
        except OperationalError as error:
            if not isinstance(error.__cause__, LockNotAvailable):
                raise
            self._busy_until |= dict.fromkeys(_locked(clusters), now + BUSY_CLUSTER_SECONDS)

    def _preempt(self, plan: Plan) -> None:
        notices = {notice.attempt: notice for notice in plan.notices}
        if self._notices is None:
            noticed = Attempt.objects.filter(application__state="RUNNING").exclude(notice="")
            reprieved = set(noticed.values_list("pk", flat=True))
        else:
            reprieved = self._notices.keys() - notices.keys()
        new = [notice for pk, notice in notices.items() if pk not in (self._notices or ())]
        if touched := reprieved | {each.attempt for each in (*new, *plan.preemptions)}:
            owners = Attempt.objects.filter(pk__in=touched).values_list("application__cluster")
            clusters = {pk for (pk,) in owners}
            with self.leadership.transaction(), open_ledger(clusters, specs=False) as ledger:
                Attempt.objects.filter(pk__in=reprieved).update(notice="")
                _give_notice(new)
                _stop(ledger, plan.preemptions)
        self._notices = notices

    def _store_reasons(self, plan: Plan, now: float) -> None:
        """A first reason is stored at once; one whose numbers keep moving, once a second."""
        may_rewrite = abs(now - self._reasons_written_at) >= REASONS_REWRITTEN_SECONDS
        rows = {}
        for group_id, reason in plan.reasons.items():
            stored = self.cluster.groups[group_id]
            drift = abs((reason.expected_start or 0) - (stored.expected_start or 0))
            if (reason.text != stored.reason or drift > 1) and (may_rewrite or not stored.reason):
                rows[group_id] = asdict(reason)
        if rows:
            with self.leadership.transaction():
                jobs_sql.run_by_id(sql.STORE_REASONS, rows)
            if may_rewrite:
                self._reasons_written_at = now


def _give_notice(notices: Sequence[Preemption]) -> None:
    rows = {
        each.attempt: {
            "notice": "It will be stopped and requeued at "
            f"{datetime.fromtimestamp(each.at, UTC):%H:%M:%S} UTC: {each.reason}.",
        }
        for each in notices
    }
    jobs_sql.update_rows(Attempt, rows)


def _stop(ledger: Ledger, preemptions: Sequence[Preemption]) -> None:
    by_reason: dict[str, list[int]] = {}
    for each in preemptions:
        by_reason.setdefault(each.reason, []).append(each.attempt)
    for reason, ids in by_reason.items():
        log.info("Preempting %d attempts: %s", len(ids), reason)
        requests.stop(
            ledger, Attempt.objects.filter(pk__in=ids), Stop.PREEMPT, f"Preempted: {reason}."
        )


@transaction.atomic
def _locked(cluster_ids: Collection[int]) -> set[int]:
    """Those that a long change, such as removing a million jobs, is holding."""
    free = JobCluster.objects.select_for_update(no_key=True, skip_locked=True)
    return set(cluster_ids) - set(free.filter(pk__in=cluster_ids).values_list("pk", flat=True))
