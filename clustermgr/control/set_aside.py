"""Keeping one job cluster's trouble from the others, in the chores that go through them all."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import InterfaceError, OperationalError, transaction
from psycopg.errors import LockNotAvailable

from clustermgr.control import sql
from jobs import sql as jobs_sql
from jobs.lifecycle import requests
from jobs.lifecycle.ledger import open_ledger
from jobs.lifecycle.requests import Jobs
from jobs.lifecycle.stages import HoldCode
from jobs.models import Application, JobCluster

log = logging.getLogger(__name__)
PATIENCE = "1s"
MAX_ERROR_LENGTH = 300
_PAST_A_LIMIT = "54"  # the one class of PostgreSQL's operational errors that data alone causes


@contextmanager
def on_failure(cluster_id: int, task: str) -> Iterator[None]:
    """An exception sets the job cluster aside. If it is only locked, the next round will do."""
    try:
        yield
    except Exception as error:
        if isinstance(error.__cause__, LockNotAvailable):
            return
        state = getattr(error.__cause__, "sqlstate", None) or ""
        if isinstance(error, OperationalError | InterfaceError) and state[:2] != _PAST_A_LIMIT:
            raise
        log.exception("Job cluster %d is set aside: %s failed", cluster_id, task)
        cause = " ".join(f"{type(error).__name__}: {error}".replace("\0", "").split())
        _set_aside(cluster_id, f"Set aside, because {task} failed ({cause[:MAX_ERROR_LENGTH]}).")


@contextmanager
def locked(cluster_id: int) -> Iterator[Jobs | None]:
    """All of its jobs, or None if it was pruned. For use within `on_failure`."""
    with transaction.atomic():
        jobs_sql.run(sql.SET_LOCK_TIMEOUT, timeout=PATIENCE)
        with open_ledger([cluster_id], specs=False) as ledger:
            jobs_sql.run(sql.SET_LOCK_TIMEOUT, timeout="0")
            cluster = ledger.clusters.get(cluster_id)
            rows = Application.objects.filter(cluster=cluster_id)
            yield Jobs(ledger, cluster, rows) if cluster else None


def _set_aside(cluster_id: int, reason: str) -> None:
    """Its waiting jobs are held. Running ones have done nothing wrong, and go on."""
    try:
        with locked(cluster_id) as jobs:
            if jobs:
                JobCluster.objects.filter(pk=cluster_id).update(set_aside=reason)
                requests.hold_queued(jobs, reason, requests.SCHEDULER, HoldCode.POLICY_UNDEFINED)
    except Exception:
        log.exception("Job cluster %d could not be set aside", cluster_id)
