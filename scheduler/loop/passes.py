"""One pass: read what changed, let the policy plan, and apply the plan while we still lead."""

import logging
import time
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime

from django.db import OperationalError, transaction
from msgspec.structs import replace
from psycopg.errors import LockNotAvailable

from jobs import sql as jobs_sql
from jobs.lifecycle import requests
from jobs.lifecycle.ledger import Ledger, open_ledger
from jobs.lifecycle.placement import Seat, Start, place
from jobs.models import Attempt, JobCluster, Stop
from scheduler import sql
from scheduler.loop.explaining import Explainer
from scheduler.loop.faults import Faults
from scheduler.loop.leadership import Leadership
from scheduler.loop.reading import ClusterReader
from scheduler.loop.retries import Patience
from scheduler.loop.standbys import Paces, standby_starts
from scheduler.policies.memory import Memory
from scheduler.policies.planner import Plan
from scheduler.policies.plans import Placement, Preemption
from scheduler.policies.snapshot import Snapshot, Vector

log = logging.getLogger(__name__)
BUSY_CLUSTER_SECONDS = 3.0


class Scheduler:
    """What a leader remembers from pass to pass. A new leader starts with a new one."""

    def __init__(self, leadership: Leadership) -> None:
        self.leadership = leadership
        self.cluster = ClusterReader()
        self.past_usage: Mapping[tuple[str, str], Vector] = {}
        self._paces = Paces()
        self._patience = Patience()
        self._faults = Faults()
        self._memory = Memory()
        self._notices: dict[int, Preemption] | None = None  # None: a predecessor's may remain
        self._explainer = Explainer(self.cluster, self._faults, leadership)
        self._busy_until: dict[int, float] = {}

    def read_past_usage(self) -> None:
        half_life = self.cluster.configuration.settings.usage_half_life_seconds
        rows = jobs_sql.run(sql.DECAYED_USAGE, half_life=float(half_life)) if half_life else []
        self.past_usage = {(queue, user): used for queue, user, *used in rows}

    def run_pass(self, now: float | None = None) -> Plan:
        cluster = self.cluster
        cluster.refresh()
        now = time.time() if now is None else now
        self._paces.observe(cluster.active.values(), now)
        self._faults.begin_pass(now)
        for cluster_id, error in cluster.unreadable.values():
            self._faults.set_aside(cluster_id, "read", error)
        self._busy_until = {pk: until for pk, until in self._busy_until.items() if until > now}
        cluster.pass_over({*self._faults, *self._busy_until})
        plan = self._plan(now)
        self._memory = plan.memory
        self._apply(plan, now)
        cluster.pass_over({*self._faults, *self._busy_until})
        self._explainer.store(plan.reasons, now)
        return replace(
            plan,
            more=plan.more or self._faults.is_new,  # the room that it had won is free for others
            wake_at=min(filter(None, (plan.wake_at, self._explainer.wake_at)), default=None),
        )

    def _plan(self, now: float) -> Plan:
        cluster = self.cluster
        patient = self._patience.still_waiting(cluster, now)
        groups = [
            cluster.group_view(
                row,
                wants_standbys=self._paces.is_short(row),
                waits_for_another_node=row.id in patient,
            )
            for row in cluster.active.values()
            if row.waiting or row.running
        ]
        snapshot = Snapshot(
            now=now,
            configuration=cluster.configuration,
            nodes=cluster.nodes,
            changed_nodes=cluster.changed_nodes,
            groups=groups,
            past_usage=self.past_usage,
        )
        return cluster.backlog.plan(snapshot, self._memory, self._faults.plan)

    def _apply(self, plan: Plan, now: float) -> None:
        starts = [self._start(placement) for placement in plan.placements]
        self._paces.begin(self.cluster.groups[pk] for pk in {start.group_id for start in starts})
        starts += standby_starts(plan, self.cluster, self._paces)
        clusters = {start.cluster_id for start in starts}

        def start_jobs(cluster_ids: Collection[int]) -> None:
            theirs = [start for start in starts if start.cluster_id in cluster_ids]
            with self.leadership.transaction(), open_ledger(cluster_ids, specs=False) as ledger:
                # It knows what it did. Only a dropped start needs another look.
                ledger.wakes_scheduler = place(ledger, theirs) < len(theirs)

        try:
            self._faults.attempt("start the jobs of", start_jobs, clusters)
            self._preempt(plan)
        except OperationalError as error:
            if not isinstance(error.__cause__, LockNotAvailable):
                raise
            self._busy_until |= dict.fromkeys(_locked(clusters), now + BUSY_CLUSTER_SECONDS)

    def _start(self, placement: Placement) -> Start:
        group = self.cluster.groups[placement.group]
        share = group.needs.gpu_share_mib
        seats = list(map(Seat, placement.nodes, placement.gpus))
        if share:
            seats = [seat._replace(gpu_memory_mib=self._card_size(seat)) for seat in seats]
        return Start(group.cluster, group.id, group.request, seats, False, share)

    def _card_size(self, seat: Seat) -> int:
        cards = self.cluster.nodes[seat.node_id].facts.gpus
        return next(gpu.memory_mib for gpu in cards if gpu.index in seat.gpu_indexes)

    def _preempt(self, plan: Plan) -> None:
        notices = {notice.attempt: notice for notice in plan.notices}
        if self._notices is None:
            noticed = Attempt.objects.filter(application__state="RUNNING").exclude(notice="")
            reprieved = set(noticed.values_list("pk", flat=True))
        else:
            reprieved = self._notices.keys() - notices.keys()
        new = [notice for pk, notice in notices.items() if pk not in (self._notices or ())]
        touched = reprieved | {each.attempt for each in (*new, *plan.preemptions)}
        owners = _clusters_of(touched) if touched else {}

        def tell(cluster_ids: Collection[int]) -> None:
            theirs = {pk for pk, owner in owners.items() if owner in cluster_ids}
            with self.leadership.transaction(), open_ledger(cluster_ids, specs=False) as ledger:
                Attempt.objects.filter(pk__in=reprieved & theirs).update(notice="")
                _give_notice([each for each in new if each.attempt in theirs])
                _stop(ledger, [each for each in plan.preemptions if each.attempt in theirs])

        self._faults.attempt("preempt the jobs of", tell, set(owners.values()))
        self._notices = notices


def _clusters_of(attempt_ids: Collection[int]) -> dict[int, int]:
    return dict(
        Attempt.objects.filter(pk__in=attempt_ids).values_list("pk", "application__cluster")
    )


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
