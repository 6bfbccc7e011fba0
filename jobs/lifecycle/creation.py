"""Storing a job cluster that admission has accepted."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from django.db import transaction

from clustermgr.core.placeholders import fill
from clustermgr.core.states import EventType
from clustermgr.web.topics import NEW_JOBS
from jobs import sql
from jobs.lifecycle.ledger import Ledger
from jobs.lifecycle.requests import NOT_YET_DUE
from jobs.lifecycle.stages import HoldCode, Stage
from jobs.models import JobCluster, JobGroup

JOBS_PER_STATEMENT = 100_000  # bounds the JSON that PostgreSQL must hold at once
HELD_AT_SUBMISSION = "Submitted on hold."


class Segment(NamedTuple):
    """Jobs first to last, which differ only in their sweep values."""

    first: int
    last: int
    group: JobGroup
    changes: dict[str, Any]
    hold: bool
    expires_at: datetime | None
    not_before: datetime | None = None
    start_by: datetime | None = None


@transaction.atomic(savepoint=False)
def create(
    cluster: JobCluster,
    segments: Sequence[Segment],
    items: Sequence[list[str]],
    application_id: int | None = None,
) -> None:
    """Save a new job cluster, its segments' groups, and a row for each job."""
    # The counts must add up even before the ledger has moved the jobs to where they belong.
    cluster.submitted_count = cluster.size
    sql.insert_objects([cluster])
    if "{@" in cluster.name:  # a batch_name with $(Cluster) in it
        cluster.name = fill(cluster.name, cluster=cluster.pk, index=0, values={})[:255]
        cluster.save(update_fields=["name"])
    cluster.submitted_count = 0
    groups = list({id(segment.group): segment.group for segment in segments}.values())
    for group in groups:
        group.cluster = cluster
    sql.insert_objects(groups)

    ledger = Ledger({cluster.pk: cluster})
    ledger.why_woken = NEW_JOBS
    for rows in _batches(cluster, segments, items):
        sql.run(
            sql.INSERT_JOBS,
            id=application_id,
            cluster=cluster.pk,
            now=ledger.now,
            segments=sql.as_json(rows),
        )
    for stage, alike in groupby(segments, lambda segment: _first_stage(cluster, segment)):
        run = list(alike)
        for segment in run:
            ledger.count(cluster.pk, segment.group.pk, stage, segment.last - segment.first + 1)
        detail: dict[str, Any] = {"actor": cluster.owner.username}
        if stage is Stage.HELD:
            detail |= {"reason": HELD_AT_SUBMISSION, "hold_code": HoldCode.SUBMITTED_HELD}
        ledger.record(cluster.pk, EventType.SUBMIT, (run[0].first, run[-1].last), stage, detail)
    ledger.close()


def _first_stage(cluster: JobCluster, segment: Segment) -> Stage:
    if segment.hold:
        return Stage.HELD
    return Stage.BLOCKED if cluster.is_gated or segment.not_before else Stage.WAITING


def _diagnostics(segment: Segment) -> str:
    if segment.hold:
        return HELD_AT_SUBMISSION
    return NOT_YET_DUE if segment.not_before else ""


def _batches(
    cluster: JobCluster, segments: Sequence[Segment], items: Sequence[list[str]]
) -> Iterator[list[dict[str, Any]]]:
    rows: list[dict[str, Any]] = []
    batch_start = 0
    for segment in segments:
        for first in range(segment.first, segment.last + 1, JOBS_PER_STATEMENT):
            if first - batch_start >= JOBS_PER_STATEMENT:
                yield rows
                rows, batch_start = [], first
            last = min(segment.last, first + JOBS_PER_STATEMENT - 1)
            rows.append(
                {
                    "first": first,
                    "last": last,
                    "group_id": segment.group.pk,
                    "items": items[first : last + 1] or None,
                    "changes": segment.changes or None,
                    "state": _first_stage(cluster, segment).state,
                    "hold_code": HoldCode.SUBMITTED_HELD if segment.hold else None,
                    "diagnostics": _diagnostics(segment),
                    "expires_at": segment.expires_at,
                    "not_before": segment.not_before,
                    "start_by": segment.start_by,
                }
            )
    yield rows
