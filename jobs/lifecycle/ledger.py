"""One transaction's changes to jobs: its locks, and the counts and events that follow from it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone
from msgspec.structs import asdict

from clustermgr.core.resources import Resources
from clustermgr.core.states import EventType
from clustermgr.web import topics
from clustermgr.web.queries import ID_IN_IDS, Compiled, PlannedOnce, Write, run_together
from jobs import billing, notices, sql
from jobs.lifecycle.stages import NEXT_STAGES, IllegalMove, Stage
from jobs.models import Event, JobCluster, JobGroup

_COUNTS = {
    Stage.BLOCKED: ("submitted_count",),
    Stage.HELD: ("submitted_count", "held_count"),
    Stage.WAITING: ("accepted_count",),
    Stage.STANDBY: ("accepted_count",),
    Stage.RUNNING: ("running_count",),
    Stage.FINISHED: ("finished_count",),
    Stage.FAILED: ("failed_count",),
    Stage.KILLED: ("killed_count",),
}
_CLUSTER_COLUMNS = (
    *("last_event", "ended_at", "blocked", "has_notes", "has_results", "notify"),
    *dict.fromkeys(name for names in _COUNTS.values() for name in names),
)
_LOCKED = JobCluster.objects.select_for_update(no_key=True).filter(ID_IN_IDS).order_by("pk")
_LOCK_WITH_SPECS = Compiled(_LOCKED)
_LOCK = Compiled(_LOCKED.only("owner", "after_each", "is_dag", *_CLUSTER_COLUMNS))


class Ledger:
    """Collects what follows from moving jobs, and writes it with one statement at the end."""

    def __init__(self, clusters: dict[int, JobCluster]) -> None:
        self.clusters = clusters
        self.now = timezone.now()
        self._groups: defaultdict[int, Counter[Stage]] = defaultdict(Counter)
        self._nodes: dict[int, tuple[Resources, int]] = {}
        self._usage: defaultdict[tuple[int, int, int], list[list[float]]] = defaultdict(list)
        self._events: list[dict[str, Any]] = []
        self._changed_clusters: set[int] = set()
        self._topics: set[str] = set()
        self.wakes_scheduler, self.why_woken = True, ""

    def count(self, cluster_id: int, group_id: int, stage: Stage, change: int) -> None:
        cluster = self.clusters[cluster_id]
        for name in _COUNTS[stage]:
            setattr(cluster, name, getattr(cluster, name) + change)
        self._groups[group_id][stage] += change
        self._changed_clusters.add(cluster_id)

    def move(self, cluster_id: int, group_id: int, old: Stage, new: Stage, jobs: int = 1) -> None:
        if new not in NEXT_STAGES[old]:
            raise IllegalMove(f"{old.name} to {new.name} in job cluster {cluster_id}")
        self.count(cluster_id, group_id, old, -jobs)
        self.count(cluster_id, group_id, new, jobs)

    def record(
        self,
        cluster_id: int,
        event: EventType,
        jobs: tuple[int, int],
        stage: Stage,
        detail: dict[str, Any],
        at: datetime | None = None,
    ) -> None:
        cluster = self.clusters[cluster_id]
        cluster.last_event += 1
        self._events.append(
            {
                "cluster_id": cluster_id,
                "number": cluster.last_event,
                "type": event,
                "first": jobs[0],
                "last": jobs[1],
                "at": at or self.now,
                "state": stage.state,
                "detail": detail,
            }
        )
        self._changed_clusters.add(cluster_id)
        self._topics.add(topics.cluster(cluster_id))

    def book(self, node_id: int, resources: Resources, containers: int) -> None:
        """Add containers to a node, or with a negative count take them off."""
        booked, count = self._nodes.get(node_id) or (Resources(), 0)
        self._nodes[node_id] = (booked + resources * containers, count + containers)

    def tell(self, node_id: int) -> None:
        """The node's desired containers changed in a way that its agent does not know of."""
        self.book(node_id, Resources(), 0)
        self._topics.add(topics.node(node_id))

    def announce(self, topic: str) -> None:
        self._topics.add(topic)

    def charge(
        self,
        group: JobGroup,
        rates: billing.Rates,
        start: datetime,
        end: datetime,
        moves: billing.Moves | None = None,
    ) -> None:
        owner_id = self.clusters[group.cluster_id].owner_id
        parts = billing.by_queue(start.timestamp(), end.timestamp(), moves, group.queue_id)
        for queue_id, since, until in parts:
            for step, seconds in billing.by_step(since, until):
                self._usage[step, owner_id, queue_id].append([rate * seconds for rate in rates])

    def close(self) -> None:
        changed = bool(self._changed_clusters or self._nodes)
        run_together(
            self._to_clusters(),
            self._to_groups(),
            sql.inserting(Event, self._events),
            self._to_nodes(),
            self._to_usage(),
            topics.notifying(
                self._topics, scheduler=changed and self.wakes_scheduler, why=self.why_woken
            ),
        )

    def _to_clusters(self) -> Write | None:
        rows = {}
        for pk in self._changed_clusters:
            cluster = self.clusters[pk]
            cluster.ended_at = None if cluster.live_count else cluster.ended_at or self.now
            if cluster.notify:
                notices.store_due(cluster, self._events)
            rows[pk] = {name: getattr(cluster, name) for name in _CLUSTER_COLUMNS}
        return sql.updating(JobCluster, rows, PlannedOnce)

    def _to_groups(self) -> Write | None:
        counted = (Stage.WAITING, Stage.STANDBY, Stage.RUNNING)
        rows = {
            pk: {stage.name.lower(): changes[stage] for stage in counted}
            for pk, changes in self._groups.items()
        }
        return sql.by_id(sql.ADD_TO_GROUPS, rows, now=self.now)

    def _to_nodes(self) -> Write | None:
        rows = {
            pk: {**asdict(booked), "containers": containers}
            for pk, (booked, containers) in self._nodes.items()
        }
        return sql.by_id(sql.ADD_TO_NODES, rows)

    def _to_usage(self) -> Write | None:
        rows = [
            {"hour": hour, "user_id": user_id, "queue_id": queue_id}
            | billing.Rates(*map(sum, zip(*runs, strict=True)))._asdict()
            for (hour, user_id, queue_id), runs in self._usage.items()
        ]
        return Write(sql.ADD_TO_USAGE, {"rows": sql.as_json(rows)}) if rows else None


@contextmanager
def open_ledger(cluster_ids: Collection[int], *, specs: bool = True) -> Iterator[Ledger]:
    """Lock job clusters for a change. Those that no longer exist are left out."""
    with transaction.atomic(savepoint=False):
        clusters = (_LOCK_WITH_SPECS if specs else _LOCK).all(ids=sql.as_array(cluster_ids))
        ledger = Ledger({cluster.pk: cluster for cluster in clusters})
        yield ledger
        ledger.close()
