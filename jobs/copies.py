"""A stored job cluster as a submission again, for `rerun`."""

from itertools import groupby
from typing import Any

import msgspec

from clustermgr.core.errors import Refused
from clustermgr.core.needs import GROUP_FIELDS
from clustermgr.core.specs import Change, Submission
from jobs.models import JobCluster, JobGroup

_OF_THE_MOMENT: dict[str, Any] = {"hold": False, "begin_at": None, "begin_window_seconds": None}


def submission_of(cluster: JobCluster) -> Submission:
    """With its jobs' needs as they now stand. It is not held, and waits for nothing and no time."""
    jobs = list(cluster.jobs.order_by("index").values_list("group", "changes", "values"))
    if len(jobs) != cluster.size:
        raise Refused(f"Some jobs of job cluster {cluster.pk} are no longer kept.")
    terms = {group.pk: _terms(group) for group in cluster.groups.select_related("queue")}
    shared = terms[jobs[0][0]]
    changes, first = [], 0
    for (group, own), alike in groupby(job[:2] for job in jobs):
        size = sum(1 for _ in alike)
        differing = {name: value for name, value in terms[group].items() if value != shared[name]}
        if fields := {n: v for n, v in (own or {}).items() if n not in _OF_THE_MOMENT} | differing:
            changes.append(Change(first=first, last=first + size - 1, fields=fields))
        first += size
    return Submission(
        **msgspec.structs.asdict(cluster.spec) | shared | _OF_THE_MOMENT,
        name=cluster.name,
        count=cluster.size,
        variables=cluster.variables,
        items=[values or [] for _, _, values in jobs] if cluster.variables else [],
        changes=changes,
        files=list(cluster.files.values_list("pk", flat=True)),
        max_running=cluster.max_running,
        application_type=cluster.application_type,
        tags=cluster.tags,
    )


def _terms(group: JobGroup) -> dict[str, Any]:
    needs = {name: getattr(group.needs, name) for name in GROUP_FIELDS}
    return needs | {"queue": group.queue.path, "priority": group.priority}
