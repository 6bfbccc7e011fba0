"""From the ids and criteria that people type to rows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from django.db.models import F, Q, QuerySet

from clustermgr.core.errors import BadInput, NotFound
from clustermgr.core.ids import JobRange, YarnId, parse_job_ranges, parse_yarn_id
from clustermgr.core.states import State, Status
from clustermgr.web.queries import Argument, Compiled
from jobs import causes
from jobs.models import Application, Attempt, Container
from nodes.models import Installation

MAX_RANGES = 10_000
_JOBS = Application.objects.select_related("cluster__owner", "group__queue")
_BY_NUMBER = Compiled(
    _JOBS.filter(cluster=Argument("cluster"), index=Argument("index")), prepared=False
)
_JOBS_BY_STATUS = {
    Status.HELD: Q(state=State.SUBMITTED, hold_code__isnull=False),
    Status.IDLE: Q(state=State.SUBMITTED, hold_code=None) | Q(state=State.ACCEPTED),
    Status.RUNNING: Q(state=State.RUNNING),
    Status.COMPLETED: Q(state=State.FINISHED),
    Status.FAILED: Q(state=State.FAILED),
    Status.REMOVED: Q(state=State.KILLED),
}
_CLUSTERS_BY_STATUS = {
    Status.HELD: Q(held_count__gt=0),
    Status.IDLE: Q(accepted_count__gt=0) | Q(submitted_count__gt=F("held_count")),
    Status.RUNNING: Q(running_count__gt=0),
    Status.COMPLETED: Q(finished_count__gt=0),
    Status.FAILED: Q(failed_count__gt=0),
    Status.REMOVED: Q(killed_count__gt=0),
}


class Criteria(NamedTuple):
    """Narrows the jobs that ids name. With no ids, it chooses among the caller's own."""

    status: Sequence[Status] = ()
    name: str = ""  # part of the job cluster's
    cause: str = ""  # a failure group's key
    all: bool = False  # says that giving nothing else is no slip

    @property
    def of_clusters(self) -> Q:
        named = Q(name__icontains=self.name) if self.name else Q()
        failed = Q(failed_count__gt=0) if self.cause else Q()
        return named & failed & clusters_with(self.status)

    @property
    def of_jobs(self) -> Q:
        return jobs_with(self.status) & (causes.condition(self.cause) if self.cause else Q())


ANY = Criteria()


def jobs_with(statuses: Iterable[Status]) -> Q:
    return Q(*(_JOBS_BY_STATUS[status] for status in statuses), _connector=Q.OR)


def clusters_with(statuses: Iterable[Status]) -> Q:
    return Q(*(_CLUSTERS_BY_STATUS[status] for status in statuses), _connector=Q.OR)


def parse(texts: Iterable[str]) -> list[JobRange]:
    """Read job clusters, jobs, ranges and YARN ids. Any YARN id stands for its job."""
    ranges: list[JobRange] = []
    for text in texts:
        if parse_yarn_id(text):
            job = find_job(text)
            ranges.append(JobRange(job.cluster_id, job.index, job.index))
        else:
            ranges += parse_job_ranges(text)
        if len(ranges) > MAX_RANGES:
            raise BadInput(f"That is more than {MAX_RANGES:,} ids. Use ranges, such as 12.0-999.")
    return ranges


def matching(ranges: Iterable[JobRange]) -> QuerySet[Application]:
    conditions = [
        Q(cluster=jobs.cluster)
        if jobs.first is None
        else Q(cluster=jobs.cluster, index__range=(jobs.first, jobs.last))
        for jobs in ranges
    ]
    return Application.objects.filter(Q(*conditions, _connector=Q.OR) if conditions else Q(pk=None))


def find_job(text: str) -> Application:
    """The one job that `12.3` or a YARN id names. `12` will do if it has only one job."""
    if named := parse_yarn_id(text):
        job = _JOBS.filter(pk=named.application).first() if _is_ours(named) else None
    else:
        wanted, *more = parse_job_ranges(text)
        if more or wanted.first != wanted.last:
            raise BadInput(f'"{text}" names several jobs. Name one, such as {wanted.cluster}.0.')
        job = _BY_NUMBER.first(cluster=wanted.cluster, index=wanted.first or 0)
        if job and wanted.first is None and job.cluster.size > 1:
            raise BadInput(
                f"Job cluster {wanted.cluster} has {job.cluster.size:,} jobs. "
                f"Name one, such as {job.job_id}."
            )
    if job is None:
        raise NotFound(f"There is no job {text}. `clustermgr q` lists yours.")
    return job


def find_attempt(text: str) -> Attempt:
    named = _parse_kind(text, "appattempt")
    attempts = Attempt.objects.select_related("application__cluster__owner", "application__group")
    attempt = attempts.filter(application=named.application, number=named.attempt or 0).first()
    if attempt is None or not _is_ours(named):
        raise NotFound(f"There is no attempt {text}.")
    return attempt


def find_container(text: str) -> Container:
    named = _parse_kind(text, "container")
    container = (
        Container.objects.select_related("node", "attempt__application__cluster__owner")
        .filter(
            attempt__application=named.application,
            attempt__number=named.attempt or 0,
            rank=(named.container or 0) - 1,
        )
        .first()
    )
    if container is None or not _is_ours(named):
        raise NotFound(f"There is no container {text}.")
    return container


def yarn_id(thing: Application | Attempt | Container, stamp: int) -> str:
    match thing:
        case Application():
            return str(YarnId(stamp, thing.pk))
        case Attempt():
            return str(YarnId(stamp, thing.application_id, thing.number))
        case Container(attempt=attempt):
            return str(YarnId(stamp, attempt.application_id, attempt.number, thing.rank + 1))


def _parse_kind(text: str, kind: str) -> YarnId:
    named = parse_yarn_id(text)
    if named is None or named.kind != kind:
        raise BadInput(f'"{text}" is not an id that starts with {kind}_.')
    return named


def _is_ours(named: YarnId) -> bool:
    return named.stamp == Installation.load().stamp
