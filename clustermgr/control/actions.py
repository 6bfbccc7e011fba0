"""What people do to jobs. Every surface calls these, so rights and wording are the same on all."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

import msgspec
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q

from clustermgr.accounts.permissions import is_administrator
from clustermgr.core.errors import BadInput, Forbidden, NotFound, Refused
from clustermgr.core.ids import JobRange
from clustermgr.core.specs import JobCount, Mib, Name, Seconds, Strict
from clustermgr.core.units import plural
from clustermgr.web import topics
from jobs import selection
from jobs.lifecycle import requests
from jobs.lifecycle.ledger import open_ledger
from jobs.lifecycle.requests import Done, Jobs
from jobs.lifecycle.stages import PLACED_STAGES, QUEUED_STAGES, Stage
from jobs.models import Application, Container, JobCluster
from scheduler.admission import Admission, max_lifetime_seconds, may_administer
from scheduler.models import Queue

MAX_REASON_LENGTH = 1000
MAX_SIGNALS = 100  # each one stays in the container's desired state until it ends
_NEEDS = ("cpus", "memory_mib", "gpus", "time_limit_seconds", "label", "host")


class Outcome(NamedTuple):
    changed: int
    stopping: int  # running jobs, which change once their processes are gone
    skipped: int  # jobs to which the action does not apply


class Edit(Strict):
    """New terms for jobs. None leaves one as it is."""

    cpus: Annotated[int, msgspec.Meta(ge=1, le=100_000)] | None = None
    memory_mib: Mib | None = None
    gpus: Annotated[int, msgspec.Meta(ge=0, le=1000)] | None = None
    time_limit_seconds: Seconds | None = None
    priority: Annotated[int, msgspec.Meta(ge=-1_000_000, le=1_000_000)] | None = None
    queue: Name | None = None
    label: Annotated[str, msgspec.Meta(max_length=255)] | None = None  # "" takes it away
    host: Annotated[str, msgspec.Meta(max_length=255)] | None = None  # likewise
    max_running: JobCount | None = None

    @property
    def given(self) -> dict[str, int | str]:
        return msgspec.to_builtins(self)

    @property
    def suits_running_jobs(self) -> bool:
        return self.given.keys() <= {"time_limit_seconds", "priority", "queue", "max_running"}


def may_manage(user: User, cluster: JobCluster) -> bool:
    if user.pk == cluster.owner_id or is_administrator(user):
        return True
    queues = Queue.objects.filter(job_groups__cluster=cluster).distinct()
    return all(may_administer(user, queue) for queue in queues)


def remove(ranges: Sequence[JobRange], actor: User, reason: str = "") -> Outcome:
    said = _sentence("Removed", actor, reason)
    return _for_each(ranges, actor, lambda jobs: requests.remove(jobs, said, actor.username))


def hold(ranges: Sequence[JobRange], actor: User, reason: str = "") -> Outcome:
    said = _sentence("Held", actor, reason)
    return _for_each(ranges, actor, lambda jobs: requests.hold(jobs, said, actor.username))


def release(ranges: Sequence[JobRange], actor: User) -> Outcome:
    said = _sentence("Released", actor)
    return _for_each(ranges, actor, lambda jobs: requests.release(jobs, said, actor.username))


def retry(ranges: Sequence[JobRange], actor: User, changes: Edit | None = None) -> Outcome:
    """Run the failed jobs again, on new terms if there are any."""

    def reopen(jobs: Jobs) -> Done:
        if not (changes and changes.queue):
            # Its queue may have been stopped or retired since the job failed.
            admission = Admission(jobs.cluster.owner)
            for path in (
                jobs.at(Stage.FAILED).values_list("group__queue__path", flat=True).distinct()
            ):
                admission.open_queue(path, actor)
        if changes and changes.given:
            _apply(jobs, [Stage.FAILED], changes, actor)
        return requests.reopen(jobs, actor.username)

    return _for_each(ranges, actor, reopen)


def edit(ranges: Sequence[JobRange], actor: User, changes: Edit) -> Outcome:
    """Change waiting jobs. Running ones take a new time limit, priority or queue."""
    if not changes.given:
        raise BadInput("Say what to change, such as the memory, time, priority or queue.")
    stages = (*QUEUED_STAGES, *(PLACED_STAGES if changes.suits_running_jobs else ()))
    return _for_each(ranges, actor, lambda jobs: Done(_apply(jobs, stages, changes, actor)))


def set_lifetime(job: Application, actor: User, at: datetime | None) -> None:
    """Have a live job removed at that time, whether or not it has started."""
    _require_rights(actor, job.cluster)
    if longest := max_lifetime_seconds(job.group.queue):
        latest = job.cluster.submitted_at + timedelta(seconds=longest)
        at = min(at or latest, latest)
    with open_ledger([job.cluster_id], specs=False):
        Application.objects.filter(pk=job.pk, ended_at=None).update(expires_at=at)
    job.refresh_from_db(fields=["expires_at"])


@transaction.atomic
def signal(container: Container, actor: User, number: int) -> None:
    cluster = container.attempt.application.cluster
    _require_rights(actor, cluster)
    with open_ledger([cluster.pk], specs=False) as ledger:
        live = Container.objects.filter(pk=container.pk, ended_at=None, standby=False).first()
        if live is None:
            raise Refused("That container is not running.")
        live.signals = [*(live.signals or ()), number]
        if len(live.signals) > MAX_SIGNALS:
            raise Refused(f"A container takes {MAX_SIGNALS} signals at most.")
        live.save(update_fields=["signals"])
        ledger.tell(live.node_id)


@transaction.atomic
def _for_each(ranges: Sequence[JobRange], actor: User, act: Callable[[Jobs], Done]) -> Outcome:
    """Act on each job cluster's share of the ranges: on all of them, or on none."""
    by_cluster: dict[int, list[JobRange]] = {}
    for jobs in ranges:
        by_cluster.setdefault(jobs.cluster, []).append(jobs)
    changed = stopping = named = 0
    with open_ledger(by_cluster) as ledger:
        if unknown := by_cluster.keys() - ledger.clusters.keys():
            raise NotFound(f"There is no job cluster {min(unknown)}. `clustermgr q` lists yours.")
        for pk, cluster in ledger.clusters.items():
            _require_rights(actor, cluster)
            named += _count_named(cluster, by_cluster[pk])
            done = act(Jobs(ledger, cluster, selection.matching(by_cluster[pk])))
            changed, stopping = changed + done.changed, stopping + done.stopping
    return Outcome(changed, stopping, named - changed - stopping)


def _require_rights(actor: User, cluster: JobCluster) -> None:
    if not may_manage(actor, cluster):
        raise Forbidden(
            f"Job cluster {cluster.pk} is {cluster.owner.username}'s. "
            "Only its owner and the administrators of its queue may change it."
        )


def _count_named(cluster: JobCluster, ranges: Iterable[JobRange]) -> int:
    count, end = 0, -1
    spans = (
        (jobs.first or 0, cluster.size - 1 if jobs.last is None else jobs.last) for jobs in ranges
    )
    for first, last in sorted(spans):
        if last >= cluster.size:
            raise NotFound(
                f"There is no job {cluster.pk}.{last}: "
                f"job cluster {cluster.pk} has {plural(cluster.size, 'job')}, numbered from 0."
            )
        count += max(last - max(first, end + 1) + 1, 0)
        end = max(end, last)
    return count


def _apply(jobs: Jobs, stages: Sequence[Stage], changes: Edit, actor: User) -> int:
    """Point the jobs at groups with the new terms, which must pass admission like new jobs."""
    cluster, given = jobs.cluster, changes.given
    at_stages = jobs.rows.filter(state__in={stage.state for stage in stages})
    if changes.max_running:
        JobCluster.objects.filter(pk=cluster.pk).update(max_running=changes.max_running)
        topics.notify(scheduler=True)
        if len(given) == 1:
            return at_stages.count()
    admission = Admission(cluster.owner, cluster.name)
    said = _sentence("Edited", actor, ", ".join(f"{key} = {value}" for key, value in given.items()))
    new_needs = {key: None if given[key] == "" else given[key] for key in _NEEDS if key in given}
    changed = jobs.rows.filter(Q(*(stage.condition for stage in stages), _connector=Q.OR)).count()
    for old in cluster.groups.filter(pk__in=at_stages.values("group")).select_related("queue"):
        needs = msgspec.structs.replace(old.needs, **new_needs)
        priority = old.priority if changes.priority is None else changes.priority
        queue = admission.open_queue(changes.queue, actor) if changes.queue else old.queue
        terms = admission.readmit(queue, priority, needs)
        if terms.queue != old.queue:
            admission.check_room(terms.queue)
        # A running job keeps what it has booked, whatever its new queue's default is.
        memory_mib = changes.memory_mib or old.memory_mib
        new = requests.group_for(
            cluster.pk, terms.queue.pk, terms.priority, terms.needs, memory_mib
        )
        requests.regroup(jobs, stages, old, new, said, actor.username)
        if changes.queue:
            JobCluster.objects.filter(pk=cluster.pk).update(queue=terms.queue)
    return changed


def _sentence(deed: str, actor: User, reason: str = "") -> str:
    if len(reason) > MAX_REASON_LENGTH or "\0" in reason:
        raise BadInput(f"A reason is text of {MAX_REASON_LENGTH:,} characters at most.")
    return f"{deed} by {actor.username}: {reason}" if reason else f"{deed} by {actor.username}."
