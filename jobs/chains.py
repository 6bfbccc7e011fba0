"""How job clusters' dependencies stand, directly and up the chain. The rule is `sql.STANDING`."""

from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from jobs import sql
from jobs.models import Dependency, JobCluster


class Standing(StrEnum):
    MET = "met"
    WAITING = "waiting"
    UNDELIVERED = "undelivered"  # the parent is done, but its results are not yet home
    IMPOSSIBLE = "impossible"  # a failed job does not make it so, since `retry` reopens it


class Link(NamedTuple):
    """A dependency that is not met."""

    cluster_id: int
    parent: JobCluster
    needs_success: bool
    standing: Standing

    @property
    def obstacle(self) -> str | None:
        """Why it can never be met."""
        if self.standing is not Standing.IMPOSSIBLE:
            return None
        return (
            f"Job cluster {self.parent.pk} can never succeed, because "
            f"someone removed {self.parent.killed_count:,} of its jobs. "
            "Submit again with --after-any, or without --after."
        )

    @property
    def has_failed(self) -> bool:
        return self.needs_success and self.parent.failed_count > 0

    @property
    def is_held(self) -> bool:
        """And will stay so: a periodic policy might release it."""
        parent = self.parent
        return parent.held_count > 0 and (bool(parent.set_aside) or not parent.has_periodic_policy)


def unmet(dependencies: Sequence[Dependency]) -> list[Link]:
    """Of these, which need not be stored yet."""
    if not dependencies:
        return []
    columns = ("cluster_id", "on_id", "needs_success", "awaits_delivery")
    rows = [{name: getattr(each, name) for name in columns} for each in dependencies]
    return _links(sql.run(sql.UNMET_AMONG, rows=sql.as_json(rows)))


def upstream(cluster: JobCluster) -> list[Link]:
    """What it waits for, then what those wait for, and so on."""
    if not cluster.blocked or cluster.ended_at:
        return []
    return _links(sql.run(sql.UNMET_UPSTREAM, cluster=cluster.pk))


def obstacle(cluster: JobCluster) -> str | None:
    """Why one of its own dependencies can never be met."""
    own = (link for link in upstream(cluster) if link.cluster_id == cluster.pk)
    return next(filter(None, (link.obstacle for link in own)), None)


def root(links: Sequence[Link]) -> Link | None:
    """Where someone must act before the chain can move. What is past mending comes first."""
    causes = (
        *(link for link in links if link.obstacle),
        *(link for link in links if link.has_failed),
        *(link for link in links if link.is_held),
    )
    return next(iter(causes), None)


def ancestors(parent_ids: Collection[int], *, past_deliveries: bool) -> list[JobCluster]:
    """These and all that they depend on, or only up to where one waited for results to be home."""
    rows = sql.run(sql.ANCESTORS, ids=sql.as_array(parent_ids), past_deliveries=past_deliveries)
    return list(_clusters([pk for (pk,) in rows]).values())


def _links(rows: Sequence[tuple[int, int, bool, str]]) -> list[Link]:
    parents = _clusters([row[1] for row in rows])
    return [
        Link(cluster_id, parents[parent_id], needs_success, Standing(standing))
        for cluster_id, parent_id, needs_success, standing in rows
        if parent_id in parents
    ]


def _clusters(ids: Collection[int]) -> dict[int, JobCluster]:
    return JobCluster.objects.defer("spec_json", "sources").in_bulk(set(ids))
