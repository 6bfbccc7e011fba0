"""New terms for jobs that were already admitted."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef

from clustermgr.control import dependencies
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.needs import Needs
from clustermgr.core.specs import MAX_SECONDS, ClusterIds, JobCount, Mib, Name, Seconds, Strict
from clustermgr.web import topics
from jobs.lifecycle import requests
from jobs.lifecycle.requests import Jobs
from jobs.lifecycle.stages import Stage, at_any
from jobs.models import Application, JobCluster, JobGroup
from scheduler.admission import Admission
from scheduler.models import Queue

_NEEDS = ("cpus", "memory_mib", "gpus", "time_limit_seconds", "idle_seconds", "label", "host")
_OF_THE_CLUSTER = {"max_running", "drop_after"}
_WHILE_RUNNING = {
    "time_limit_seconds",
    "extra_seconds",
    "idle_seconds",
    "priority",
    "queue",
}


class Edit(Strict):
    """New terms for jobs. None leaves one as it is."""

    cpus: Annotated[int, msgspec.Meta(ge=1, le=100_000)] | None = None
    memory_mib: Mib | None = None
    gpus: Annotated[int, msgspec.Meta(ge=0, le=1000)] | None = None
    time_limit_seconds: Seconds | None = None
    extra_seconds: Seconds | None = None  # added to each job's own time limit
    idle_seconds: Seconds | None = None
    priority: Annotated[int, msgspec.Meta(ge=-1_000_000, le=1_000_000)] | None = None
    queue: Name | None = None
    label: Annotated[str, msgspec.Meta(max_length=255)] | None = None  # "" takes it away
    host: Annotated[str, msgspec.Meta(max_length=255)] | None = None  # likewise
    max_running: JobCount | None = None
    drop_after: ClusterIds = []  # the job clusters that it is no longer to wait for

    @property
    def given(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)

    @property
    def suits_running_jobs(self) -> bool:
        return self.given.keys() <= _WHILE_RUNNING | _OF_THE_CLUSTER


def apply(jobs: Jobs, stages: Sequence[Stage], changes: Edit, actor: User, reason: str) -> int:
    """Point the jobs at groups with the new terms, which must pass admission like new jobs."""
    if changes.time_limit_seconds and changes.extra_seconds:
        raise BadInput("Give a time limit or extra time, not both.", field="extra_seconds")
    if jobs.cluster.is_dag and changes.given.keys() & {*_NEEDS, "extra_seconds"}:
        raise Refused("A DAG's nodes ask for their own: edit their job clusters.")
    cluster, edited = jobs.cluster, jobs.rows.filter(at_any(stages))
    changed = edited.count()
    if changes.max_running:
        JobCluster.objects.filter(pk=cluster.pk).update(max_running=changes.max_running)
        topics.notify(scheduler=True)
    if changes.drop_after:
        dependencies.drop(jobs, changes.drop_after, reason, actor.username)
    if changes.given.keys() <= _OF_THE_CLUSTER:
        return changed
    admission = Admission(cluster.owner, cluster.name)
    groups = cluster.groups.filter(pk__in=edited.values("group")).select_related("queue")
    moved_to = None
    # The longest first, or jobs that had their extra time could land in a group yet to have it.
    for old in sorted(groups, key=lambda group: -(group.needs.time_limit_seconds or 0)):
        priority = old.priority if changes.priority is None else changes.priority
        queue = admission.open_queue(changes.queue, actor) if changes.queue else old.queue
        terms = admission.readmit(queue, priority, _new_needs(old, changes))
        if terms.queue != old.queue:
            admission.check_room(terms.queue)
        # A running job keeps what it has booked, whatever its new queue's default is.
        memory_mib = changes.memory_mib or old.memory_mib
        new = requests.group_for(
            cluster.pk, terms.queue.pk, terms.priority, terms.needs, memory_mib
        )
        requests.regroup(jobs, stages, old, new, reason, actor.username)
        moved_to = terms.queue
    if changes.queue and moved_to:
        _relabel(jobs, moved_to)
    return changed


def _new_needs(group: JobGroup, changes: Edit) -> Needs:
    given = changes.given
    new = {key: None if given[key] == "" else given[key] for key in _NEEDS if key in given}
    if changes.idle_seconds and not group.needs.interactive:
        raise Refused(
            f"Job cluster {group.cluster_id} is not interactive, so it never counts as idle.",
            field="idle_seconds",
        )
    if changes.extra_seconds:
        if not (limit := group.needs.time_limit_seconds):
            raise Refused(
                f"Jobs of job cluster {group.cluster_id} have no time limit to add to. "
                "To set one, give a time without the +.",
                field="extra_seconds",
            )
        new["time_limit_seconds"] = min(limit + changes.extra_seconds, MAX_SECONDS)
    return msgspec.structs.replace(group.needs, **new)


def _relabel(jobs: Jobs, queue: Queue) -> None:
    """A job cluster goes along only if all of it was moved, at once or job by job."""
    cluster = jobs.cluster
    cluster.groups.update(vacated=~Exists(Application.objects.filter(group=OuterRef("pk"))))
    left_behind = cluster.groups.filter(queue=cluster.queue_id, vacated=False)
    if not left_behind.exists() or jobs.rows.count() == cluster.size:
        JobCluster.objects.filter(pk=cluster.pk).update(queue=queue)
