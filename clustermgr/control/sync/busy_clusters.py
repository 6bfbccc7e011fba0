"""Going round the job clusters that a long change, such as removing a million jobs, has locked.

Syncs share a few threads. If they queued behind one lock, no node would be heard meanwhile.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager

from django.db import OperationalError, transaction
from psycopg.errors import LockNotAvailable

from clustermgr.control import sql
from jobs import sql as jobs_sql
from jobs.lifecycle.containers import clusters_of
from jobs.lifecycle.ledger import Ledger, open_ledger
from jobs.models import JobCluster

PATIENCE = "400ms"  # an ordinary change takes a hundredth of this
REMEMBERED_SECONDS = 5.0
# So that a thousand agents with news of one busy job cluster do not each wait to find that out.
_busy_until: dict[int, float] = {}


@contextmanager
def open_free_ledger(container_ids: Collection[int]) -> Iterator[Ledger]:
    """A ledger on these containers' job clusters, less those that stay locked."""
    wanted = set(clusters_of(container_ids))
    with ExitStack() as stack:
        while True:
            try:
                ledger = stack.enter_context(_opened(wanted))
                break
            except OperationalError as error:
                if not isinstance(error.__cause__, LockNotAvailable):
                    raise
                _remember(_locked(wanted))
        yield ledger


@contextmanager
def _opened(cluster_ids: set[int]) -> Iterator[Ledger]:
    now = time.monotonic()
    if suspects := {pk for pk in cluster_ids if _busy_until.get(pk, 0) > now}:
        cluster_ids = cluster_ids - _locked(suspects)
    with transaction.atomic():
        jobs_sql.run(sql.SET_LOCK_TIMEOUT, timeout=PATIENCE)
        with open_ledger(cluster_ids) as ledger:
            jobs_sql.run(sql.SET_LOCK_TIMEOUT, timeout="0")
            yield ledger


def _remember(cluster_ids: set[int]) -> None:
    global _busy_until  # replaced whole, since other threads are reading it
    now = time.monotonic()
    recent = {pk: until for pk, until in _busy_until.items() if until > now}
    _busy_until = recent | dict.fromkeys(cluster_ids, now + REMEMBERED_SECONDS)


@transaction.atomic
def _locked(cluster_ids: set[int]) -> set[int]:
    free = JobCluster.objects.select_for_update(no_key=True, skip_locked=True)
    return cluster_ids - set(free.filter(pk__in=cluster_ids).values_list("pk", flat=True))
