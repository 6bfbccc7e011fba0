"""Asking the server to change the jobs that were read."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from clustermgr.client import control
from clustermgr.client.connection import Connection
from clustermgr.dialects.slurm import records
from clustermgr.dialects.slurm.records import Job

_RANGES_AT_ONCE = 1000


def by_cluster(jobs: Iterable[Job]) -> dict[int, list[Job]]:
    found = defaultdict(list)
    for job in jobs:
        found[job.of.cluster].append(job)
    return found


def act(connection: Connection, action: str, jobs: Iterable[Job], **terms: Any) -> int:
    """Return how many it applied to."""
    ranges = records.ranges(jobs)
    batches = (ranges[at : at + _RANGES_AT_ONCE] for at in range(0, len(ranges), _RANGES_AT_ONCE))
    outcomes = [control.act(connection, action, batch, **terms) for batch in batches]
    return sum(outcome["changed"] + outcome["stopping"] for outcome in outcomes)
