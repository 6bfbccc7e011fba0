"""Reading the live containers that a node's reports are about."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from clustermgr.core.resources import Resources
from jobs import sql
from nodes.models import Node


class Live(NamedTuple):
    """A live container with its attempt and job: one row of `sql.LIVE_CONTAINERS`."""

    id: int
    node_id: int
    cpus: int
    memory_mib: int
    gpus: int
    gpu_fraction: float | None
    standby: bool
    started_at: datetime | None
    message: str
    attempt_id: int
    attempt_number: int
    placed_at: datetime
    attempt_started_at: datetime | None
    stop: int
    stop_reason: str
    stop_hold_code: int | None
    stop_hold_subcode: int
    requeued: bool
    moves: str | None
    job_id: int
    cluster_id: int
    job_index: int
    group_id: int
    changes: str | None
    job_started_at: datetime | None
    retries_used: int
    timeouts_used: int

    @property
    def booked(self) -> Resources:
        return Resources(self.cpus, self.memory_mib, self.gpus)


def clusters_of(container_ids: Collection[int]) -> list[int]:
    """What to open the ledger on."""
    return [pk for (pk,) in sql.run(sql.CLUSTERS_OF_CONTAINERS, ids=sql.as_array(container_ids))]


def live_containers(node: Node, ids: Collection[int]) -> dict[int, Live]:
    """Leave out the ended ones and other nodes': a stale or foreign report changes nothing."""
    rows = (Live(*row) for row in sql.run(sql.LIVE_CONTAINERS, ids=sql.as_array(ids)))
    return {live.id: live for live in rows if live.node_id == node.pk}
