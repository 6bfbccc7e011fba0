"""How dependencies stand, directly and up the chain. The rule is `dependency_sql.STANDING`."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

from django.db.models import Count, OuterRef, Q, QuerySet, Subquery
from django.db.models.lookups import Exact, LessThanOrEqual

from clustermgr.core.ids import JobRange
from clustermgr.core.states import State, Status, status_of
from jobs import dependency_sql, selection, sql
from jobs.models import Application, Dependency, Event, JobCluster


class Standing(StrEnum):
    MET = "met"
    WAITING = "waiting"
    UNDELIVERED = "undelivered"  # the parent is done, but its results are not yet home
    IMPOSSIBLE = "impossible"  # a failed job does not make it so, since `retry` reopens it
    NEEDLESS = "needless"  # it waited for a failure, and there was none


@dataclass
class Link:
    """A dependency that is not met. One on each job has the range of the jobs asked about."""

    dependency: Dependency
    parent: JobCluster
    standing: Standing

    @property
    def jobs(self) -> QuerySet[Application]:
        return selection.matching([self.dependency.jobs])

    @property
    def is_partial(self) -> bool:
        """It may stop some of the jobs that were asked of, and not others."""
        return self.dependency.each and self.counts.total() > 1

    @cached_property
    def counts(self) -> Counter[Status]:
        if self.dependency.first is None:
            return Counter(self.parent.status_counts)
        counts: Counter[Status] = Counter()
        for state, code, jobs in self.jobs.values_list("state", "hold_code").annotate(Count("pk")):
            counts[status_of(state, held=code is not None)] += jobs
        return counts

    @property
    def obstacle(self) -> str | None:
        """Why it can never be met."""
        if self.standing is not Standing.IMPOSSIBLE or self.is_partial:
            return None
        jobs, removed = self.dependency.jobs, self.counts[Status.REMOVED]
        if jobs.first is None:
            what = f"Job cluster {jobs} can never succeed, because someone removed {removed:,}"
            return f"{what} of its jobs. {self._way_out}"
        return (
            f"Job {self.first_with(Status.REMOVED)} can never succeed, because someone removed it."
        )

    @property
    def _way_out(self) -> str:
        if not self.dependency.cluster_id:  # it is only being submitted
            return "Submit with --after-any, or without --after."
        edit = f"edit {self.dependency.cluster_id} --drop-after {self.parent.pk}"
        return f"To go on without it: `clustermgr {edit}`."

    @property
    def cause(self) -> Status | None:
        """The status of those of its jobs on which someone must act, if there are any."""
        parent, needs_success = self.parent, self.dependency.needs_success
        for status in (Status.REMOVED, Status.FAILED):
            if needs_success and self.counts[status]:
                return status
        may_release_itself = parent.has_periodic_policy and not parent.set_aside
        return Status.HELD if self.counts[Status.HELD] and not may_release_itself else None

    def first_with(self, status: Status) -> JobRange:
        alike = self.jobs.filter(selection.jobs_with([status])).order_by("index")
        index = alike.values_list("index", flat=True).first() or 0
        return JobRange(self.parent.pk, index, index)


def unmet(dependencies: Sequence[Dependency]) -> list[Link]:
    """Of those that a whole job cluster waits for. They need not be stored yet."""
    rows = [
        {name: getattr(each, name) for name in dependency_sql.COLUMNS}
        for each in dependencies
        if not each.each
    ]
    return _links(sql.run(dependency_sql.UNMET_AMONG, rows=sql.as_json(rows))) if rows else []


def upstream(cluster: JobCluster, index: int | None = None) -> list[Link]:
    """What it, or one job of it, waits for; then what those wait for, and so on."""
    if not (cluster.blocked or cluster.after_each) or cluster.ended_at:
        return []
    return _links(sql.run(dependency_sql.UNMET_UPSTREAM, cluster=cluster.pk, index=index))


def obstacle(cluster: JobCluster, index: int | None = None) -> str | None:
    """Why one of its own dependencies can never be met."""
    own = (link for link in upstream(cluster, index) if link.dependency.cluster_id == cluster.pk)
    return next(filter(None, (link.obstacle for link in own)), None)


def root(links: Sequence[Link]) -> Link | None:
    """Where someone must act before the chain can move. What is past mending comes first."""
    order = [Status.REMOVED, Status.FAILED, Status.HELD]
    causes = [(order.index(link.cause), link) for link in reversed(links) if link.cause]
    return min(causes, key=lambda cause: cause[0])[1] if causes else None


def is_stuck(cluster: JobCluster, links: Sequence[Link]) -> bool:
    """Whether a failure or a removal keeps all of its waiting jobs from starting.

    A hold does not count: a script may well release it while another waits.
    """
    causes = [link for link in links if link.cause in (Status.REMOVED, Status.FAILED)]
    if not causes or not all(link.is_partial for link in causes):
        return bool(causes)
    # One job's chain has stopped. The others may be running, or about to be let go.
    clusters = {cluster.pk: cluster} | {link.parent.pk: link.parent for link in links}
    is_moving = any(each.accepted_count + each.running_count for each in clusters.values())
    return not is_moving and all(
        link.dependency.seen_event == link.parent.last_event
        for link in links
        if link.dependency.each and _has_blocked_jobs(clusters[link.dependency.cluster_id])
    )


def _has_blocked_jobs(cluster: JobCluster) -> bool:
    return cluster.submitted_count > cluster.held_count


def ancestry(parent_ids: Collection[int]) -> list[Dependency]:
    """The dependencies of these job clusters, and of all that they depend on."""
    rows = sql.run(dependency_sql.ANCESTRY, ids=sql.as_array(parent_ids))
    return [_dependency(row) for row in rows]


def horizons(cluster: JobCluster) -> list[tuple[Dependency, int]]:
    """Its dependencies on each job, with the parent's last event whose results are in place."""
    rows = sql.run(dependency_sql.HORIZONS, cluster=cluster.pk)
    return [(_dependency(row), row[-1]) for row in rows]


def has_succeeded_in(parent_id: int, horizon: int) -> Q:
    """Selects the jobs whose namesake in the parent had succeeded by that event."""
    ends = Event.objects.filter(cluster=parent_id, first=OuterRef("index"), state=State.FINISHED)
    return Q(LessThanOrEqual(Subquery(ends.values("number")[:1]), horizon))


def doomed(cluster: JobCluster) -> Q:
    """Selects the jobs whose namesake in a parent was removed."""
    condition = Q(pk__in=[])
    if cluster.after_each:
        bereft = cluster.dependencies.filter(each=True, on__killed_count__gt=0)
        for parent_id in bereft.values_list("on", flat=True):
            namesake = Application.objects.filter(cluster=parent_id, index=OuterRef("index"))
            condition |= Q(Exact(Subquery(namesake.values("state")), State.KILLED.value))
    return condition


def _dependency(row: Sequence[Any]) -> Dependency:
    return Dependency(**dict(zip(dependency_sql.COLUMNS, row, strict=False)))


def _links(rows: Sequence[Sequence[Any]]) -> list[Link]:
    pairs = [(_dependency(row), Standing(row[-1])) for row in rows]
    clusters = JobCluster.objects.defer("spec_json", "sources")
    parents = clusters.in_bulk({dependency.on_id for dependency, _ in pairs})
    return [
        Link(dependency, parents[dependency.on_id], standing)
        for dependency, standing in pairs
        if dependency.on_id in parents
    ]
