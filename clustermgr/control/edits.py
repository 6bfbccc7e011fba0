"""New terms for jobs that were already admitted."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef

from clustermgr.control import dependencies, growing
from clustermgr.core.abilities import Ability
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.needs import Needs
from clustermgr.core.specs import MAX_SECONDS, ClusterIds, JobCount, Mib, Name, Seconds, Strict
from clustermgr.core.states import Ending
from clustermgr.web import topics
from jobs.lifecycle import requests
from jobs.lifecycle.requests import Jobs
from jobs.lifecycle.stages import Stage, at_any
from jobs.models import Application, JobCluster, JobGroup
from scheduler.admission import Admission
from scheduler.models import Queue

_NEEDS = (
    *("cpus", "memory_mib", "gpus", "gpu_share_mib", "disk_mib"),
    *("time_limit_seconds", "idle_seconds", "label", "host"),
)
_EITHER_OR = (
    ("time_limit_seconds", "extra_seconds"),
    ("memory_mib", "grow_memory"),
    ("gpus", "gpu_share_mib"),
)
_OF_THE_CLUSTER = {"max_running", "drop_after"}
_WHILE_RUNNING = {"time_limit_seconds", "extra_seconds", "idle_seconds", "priority", "queue"}


class Edit(Strict):
    """New terms for jobs. None leaves one as it is."""

    cpus: Annotated[int, msgspec.Meta(ge=1, le=100_000)] | None = None
    memory_mib: Mib | None = None
    grow_memory: bool = False  # twice as much, as far as allowed, for those that ran out
    disk_mib: Mib | None = None
    gpu_share_mib: Mib | None = None  # in place of whole GPUs, as `gpus` is in place of it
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
    for one, other in _EITHER_OR:
        if getattr(changes, one) and getattr(changes, other):
            raise BadInput(f"Give {one} or {other}, not both.", field=other)
    if jobs.cluster.is_dag and changes.given.keys() & {*_NEEDS, "extra_seconds", "grow_memory"}:
        raise Refused("A DAG's nodes ask for their own: edit their job clusters.")
    cluster, edited = jobs.cluster, jobs.rows.filter(at_any(stages))
    changed = edited.count()
    if changes.max_running:
        JobCluster.objects.filter(pk=cluster.pk).update(max_running=changes.max_running)
        cluster.groups.update()  # so that the scheduler reads the limit again
        topics.notify(scheduler=True)
    if changes.drop_after:
        dependencies.drop(jobs, changes.drop_after, reason, actor.username)
    if changes.given.keys() <= _OF_THE_CLUSTER:
        return changed
    admission = Admission(cluster.owner, cluster.name, needs_node=not cluster.is_dag)
    with admission.within_caps():
        if changes.grow_memory:
            ran_out = jobs._replace(rows=jobs.rows.filter(ending=Ending.OUT_OF_MEMORY))
            _regroup(ran_out, stages, Edit(grow_memory=True), admission, actor, reason)
        if (rest := msgspec.structs.replace(changes, grow_memory=False)).given:
            _regroup(jobs, stages, rest, admission, actor, reason)
    return changed


def _regroup(
    jobs: Jobs,
    stages: Sequence[Stage],
    changes: Edit,
    admission: Admission,
    actor: User,
    reason: str,
) -> None:
    cluster, edited = jobs.cluster, jobs.rows.filter(at_any(stages))
    groups = cluster.groups.filter(pk__in=edited.values("group")).select_related("queue")
    moved_to = None
    # The largest first, or jobs that were given more could land in a group yet to be given it.
    for old in sorted(groups, key=_time_and_memory, reverse=True):
        priority = old.priority if changes.priority is None else changes.priority
        queue = admission.open_queue(changes.queue, actor) if changes.queue else old.queue
        needs = _new_needs(old, changes)
        if changes.grow_memory:
            needs = msgspec.structs.replace(needs, memory_mib=growing.doubled(admission, old))
        terms = admission.readmit(queue, priority, needs, was=old, actor=actor)
        if terms.queue != old.queue:
            admission.check_room(terms.queue)
        # A running job keeps what it has booked, whatever its new queue's default is.
        memory_mib = needs.memory_mib or old.memory_mib
        new = requests.group_for(
            cluster.pk, terms.queue.pk, terms.priority, terms.needs, memory_mib
        )
        requests.regroup(jobs, stages, old, new, reason, actor.username)
        moved_to = terms.queue
    if changes.queue and moved_to:
        _relabel(jobs, moved_to)


def _time_and_memory(group: JobGroup) -> tuple[int, int]:
    return group.needs.time_limit_seconds or 0, group.memory_mib


def _new_needs(group: JobGroup, changes: Edit) -> Needs:
    given = changes.given
    new = {key: None if given[key] == "" else given[key] for key in _NEEDS if key in given}
    if changes.gpu_share_mib or changes.gpus is not None:
        others = {*group.needs.abilities} - {Ability.GPU_SHARES}
        abilities = sorted(others | {Ability.GPU_SHARES.value} if changes.gpu_share_mib else others)
        new |= {"gpus": changes.gpus or 0, "gpu_share_mib": changes.gpu_share_mib}
        new["abilities"] = tuple(abilities)
    if changes.gpus == 0:
        new["gpu_model"] = None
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
