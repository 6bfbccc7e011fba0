"""Prunes old jobs with their output and files, in short transactions that hold nobody up.

Usage totals stay. So do a job cluster's own counts until its last row goes, so one that is half
pruned never looks more successful than it was to a job that would wait for it.
"""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Sum
from django.utils import timezone

from clustermgr.accounts.models import Token
from clustermgr.control import database_locks
from clustermgr.core.units import plural
from clustermgr.quotas import room
from clustermgr.quotas.use import Tally
from jobs import files, sql
from jobs.models import Dependency, JobCluster, OutputChunk, Result, StoredFile
from scheduler.models import QueueSample

logger = logging.getLogger(__name__)

# However full the disk, results wait this long for their owner, and uploads for their job.
ALWAYS_KEPT = timedelta(days=1)
SAMPLES_KEPT = timedelta(days=31)
ROUND_EVERY_SECONDS = 600
CHORE_EVERY_SECONDS = 5
CHORE_SECONDS = 1
ROWS_PER_STEP = 1000
BYTES_PER_STEP = 32 * 2**20

# The ORM's cascade would load every job, attempt and container in order to delete it.
_OF_THESE_JOBS = """
WITH job AS MATERIALIZED (
    SELECT id FROM jobs_application
    WHERE cluster_id = %(cluster)s AND index >= %(first)s AND index < %(first)s + %(rows)s
), attempt AS MATERIALIZED (
    SELECT id FROM jobs_attempt WHERE application_id = ANY(ARRAY(SELECT id FROM job))
), container AS MATERIALIZED (
    SELECT id FROM jobs_container WHERE attempt_id = ANY(ARRAY(SELECT id FROM attempt))
)"""
DELETE_OUTPUT = f"""{_OF_THESE_JOBS}, chunk AS (
    SELECT id,
           sum(pg_column_size(data)) OVER (ROWS UNBOUNDED PRECEDING EXCLUDE CURRENT ROW) AS ahead
    FROM jobs_outputchunk WHERE container_id = ANY(ARRAY(SELECT id FROM container))
    LIMIT 5 * %(rows)s
)
DELETE FROM jobs_outputchunk
WHERE id = ANY(ARRAY(SELECT id FROM chunk WHERE coalesce(ahead, 0) < %(bytes)s))
RETURNING pg_column_size(data), octet_length(data)
"""
DELETE_JOBS = f"""{_OF_THESE_JOBS}, results AS (
    DELETE FROM jobs_result WHERE container_id = ANY(ARRAY(SELECT id FROM container))
    RETURNING file_id
), series AS (
    DELETE FROM samples_series WHERE container_id = ANY(ARRAY(SELECT id FROM container))
), containers AS (
    DELETE FROM jobs_container WHERE id = ANY(ARRAY(SELECT id FROM container))
), attempts AS (
    DELETE FROM jobs_attempt WHERE id = ANY(ARRAY(SELECT id FROM attempt))
), jobs AS (
    DELETE FROM jobs_application WHERE id = ANY(ARRAY(SELECT id FROM job))
)
SELECT DISTINCT file_id FROM results WHERE file_id IS NOT NULL
"""
OUTPUT_TABLE_BYTES = "SELECT pg_total_relation_size('jobs_outputchunk')"
OUTPUT_BYTES = "SELECT coalesce(sum(pg_column_size(data)), 0) FROM jobs_outputchunk"
DATABASE_BYTES = "SELECT pg_database_size(current_database())"

_OF_CLUSTER = {"container__attempt__application__cluster": OuterRef("pk")}
_KEEPS = {
    "output": Q(Exists(OutputChunk.objects.filter(**_OF_CLUSTER))),
    "files": Q(Exists(Result.objects.filter(**_OF_CLUSTER)))
    | Q(Exists(StoredFile.objects.filter(job_clusters=OuterRef("pk")))),
}


@dataclass(frozen=True)
class DiskUse:
    database_bytes: int  # jobs' output is in here
    storage_bytes: int
    free_bytes: int
    storage_limit_bytes: int  # for files and output together; 0 if there is none


def disk_use() -> DiskUse:
    return DiskUse(
        database_bytes=_one(DATABASE_BYTES),
        storage_bytes=_stored_bytes(),
        free_bytes=shutil.disk_usage(settings.HOME.path).free,
        storage_limit_bytes=settings.RETENTION_MIB * 2**20,
    )


def chore() -> tuple[float, Callable[[], None]]:
    """For the scheduler's loop: now and then start a round, and work on it a little at a time."""
    steps: Iterator[None] = iter(())
    next_round = 0.0

    def prune_a_while() -> None:
        nonlocal steps, next_round
        deadline = time.monotonic() + CHORE_SECONDS
        for _ in steps:
            if time.monotonic() > deadline:
                return
        if time.monotonic() >= next_round:
            steps, next_round = prune(), time.monotonic() + ROUND_EVERY_SECONDS

    return CHORE_EVERY_SECONDS, prune_a_while


def prune() -> Iterator[None]:
    """One round. It yields after each short transaction, and may be dropped at any of them."""
    now = timezone.now()
    for expired in _expired_odds_and_ends(now):
        while expired.filter(pk__in=expired.values("pk")[:ROWS_PER_STEP]).delete()[0]:
            yield
    _drop_abandoned_uploads(now)
    sweep = _Sweep(now)
    yield from sweep.drop_files(StoredFile.objects.all())
    sweep.measure()
    pruned = 0
    while cluster := sweep.next_cluster():
        yield from sweep.drop_cluster(cluster)
        pruned += 1
    if pruned:
        logger.info("Pruned %s.", plural(pruned, "job cluster"))


def _expired_odds_and_ends(now: datetime) -> list[QuerySet]:
    long_ago = now - ALWAYS_KEPT
    spent = Q(expires_at__lt=long_ago) | Q(revoked_at__lt=long_ago)
    return [
        Session.objects.filter(expire_date__lt=now),
        Token.objects.filter(spent, kind__in=[Token.Kind.JOIN, Token.Kind.LINK]),
        QueueSample.objects.filter(at__lt=now - SAMPLES_KEPT),
    ]


def _drop_abandoned_uploads(now: datetime) -> None:
    """A server that is killed leaves behind the files that it was receiving."""
    for path in settings.HOME.folder("uploads").iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < (now - ALWAYS_KEPT).timestamp():
                path.unlink()


class _Sweep:
    """Drops job clusters, those that ended first first, until every limit is met."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.excess_jobs = self.excess_bytes = 0

    def measure(self) -> None:
        if settings.RETENTION_JOBS:
            jobs = JobCluster.objects.aggregate(jobs=Sum("size", default=0))["jobs"]
            self.excess_jobs = jobs - settings.RETENTION_JOBS
        if settings.RETENTION_MIB:
            left = settings.RETENTION_MIB * 2**20 - _stored_bytes()
            # The table's size is free to ask for, but counts space that deleted rows left.
            if _one(OUTPUT_TABLE_BYTES) > left:
                self.excess_bytes = _one(OUTPUT_BYTES) - left

    def next_cluster(self) -> JobCluster | None:
        ages = [timedelta(days=settings.RETENTION_DAYS)] if settings.RETENTION_DAYS else []
        if self.excess_jobs > 0 or self.excess_bytes > 0:
            ages.append(ALWAYS_KEPT)
        ended = _prunable().only("owner", "size", "ended_at", "last_event").order_by("ended_at")
        if ages and (oldest := ended.filter(ended_at__lt=self.now - min(ages)).first()):
            return oldest
        return self._next_of_a_full_quota(ended.filter(ended_at__lt=self.now - ALWAYS_KEPT))

    def _next_of_a_full_quota(self, old: QuerySet[JobCluster]) -> JobCluster | None:
        """Or its owner could store nothing for months. Only what takes that room is dropped."""
        for kept, allowance in room.nearly_full() if settings.RETENTION_MIB else ():
            theirs = old.filter(owner=kept.user_id)
            if found := theirs.filter(_KEEPS[allowance.what]).first():
                return found
        return None

    def drop_cluster(self, cluster: JobCluster) -> Iterator[None]:
        digests = set(cluster.files.values_list("digest", flat=True))
        steps = self._delete_rows(cluster, digests)
        more = True
        while more:
            with transaction.atomic():
                # Between two steps, someone may have retried it or made a job wait for it.
                as_found = JobCluster.objects.filter(pk=cluster.pk, ended_at=cluster.ended_at)
                if not as_found.select_for_update().values_list("pk"):
                    return
                if not _prunable().filter(pk=cluster.pk).exists():
                    return
                more = next(steps, False)
            yield
        self.excess_jobs -= cluster.size
        remaining = sorted(digests)
        for start in range(0, len(remaining), ROWS_PER_STEP):
            some = remaining[start : start + ROWS_PER_STEP]
            yield from self.drop_files(StoredFile.objects.filter(digest__in=some))

    def _delete_rows(self, cluster: JobCluster, digests: set[str]) -> Iterator[bool]:
        """Pauses whenever a transaction has done enough. A small job cluster needs only one."""
        for first in range(0, cluster.size, ROWS_PER_STEP):
            if first:
                yield True
            these = {"cluster": cluster.pk, "first": first, "rows": ROWS_PER_STEP}
            while sizes := sql.run(DELETE_OUTPUT, **these, bytes=BYTES_PER_STEP):
                self.excess_bytes -= sum(on_disk for on_disk, _ in sizes)
                Tally(output=Counter({cluster.owner_id: -sum(size for _, size in sizes)})).save()
                yield True
            digests.update(digest for (digest,) in sql.run(DELETE_JOBS, **these))
        for first in range(ROWS_PER_STEP, cluster.last_event, ROWS_PER_STEP):
            cluster.events.filter(number__range=(first - ROWS_PER_STEP, first)).delete()
            yield True
        JobCluster.objects.filter(pk=cluster.pk).delete()

    def drop_files(self, candidates: QuerySet[StoredFile]) -> Iterator[None]:
        unused = candidates.filter(
            job_clusters=None, results=None, schedules=None, uploaded_at__lt=self.now - ALWAYS_KEPT
        )
        for digest in list(unused.values_list("digest", flat=True)):
            with transaction.atomic():
                if not database_locks.try_for_this_transaction(database_locks.STORED_FILES):
                    return
                # Lock first and look again: a job or an upload may just have claimed it.
                list(StoredFile.objects.filter(pk=digest).select_for_update())
                if stored := unused.filter(pk=digest).first():
                    self.excess_bytes -= stored.size
                    files.delete(stored)
            yield


def _prunable() -> QuerySet[JobCluster]:
    """Deleting what a job waits for would let that job start."""
    awaited = Dependency.objects.filter(cluster__ended_at=None).values("on")
    return JobCluster.objects.exclude(pk__in=awaited)


def _stored_bytes() -> int:
    return StoredFile.objects.aggregate(bytes=Sum("size", default=0))["bytes"]


def _one(statement: str) -> int:
    return sql.run(statement)[0][0]
