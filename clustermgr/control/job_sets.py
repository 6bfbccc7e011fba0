"""Which jobs an action is about, whether the actor may change them, and what came of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet

from clustermgr.accounts.permissions import is_administrator
from clustermgr.core.errors import BadInput, Forbidden, NotFound
from clustermgr.core.ids import JobRange
from clustermgr.core.states import Status
from clustermgr.core.units import plural
from jobs import selection
from jobs.lifecycle.ledger import open_ledger
from jobs.lifecycle.requests import Done, Jobs
from jobs.models import Application, JobCluster
from jobs.selection import Criteria
from scheduler.admission import may_administer
from scheduler.models import Queue

APPLIES_TO = {
    **dict.fromkeys(("remove", "edit", "move"), (Status.HELD, Status.IDLE, Status.RUNNING)),
    **dict.fromkeys(("requeue", "signal"), (Status.RUNNING,)),
    "hold": (Status.IDLE, Status.RUNNING),
    "release": (Status.HELD,),
    "retry": (Status.FAILED,),
}
Ranges = Sequence[JobRange]


class Outcome(NamedTuple):
    changed: int
    stopping: int  # running jobs, which change once their processes are gone
    skipped: int  # jobs to which the action does not apply
    clusters: Sequence[int] = ()  # in which something changed


def may_manage(user: User, cluster: JobCluster) -> bool:
    if user.pk == cluster.owner_id or is_administrator(user):
        return True
    queues = Queue.objects.filter(job_groups__cluster=cluster).distinct()
    return all(may_administer(user, queue) for queue in queues)


@transaction.atomic
def for_each(
    action: str, ranges: Ranges, only: Criteria, actor: User, act: Callable[[Jobs], Done]
) -> Outcome:
    """Act on each job cluster's share of the jobs: on all of them, or on none."""
    by_cluster, only = choose(action, ranges, only, actor)
    with open_ledger(by_cluster) as ledger:
        return outcome_of(
            [
                (cluster.pk, named, act(Jobs(ledger, cluster, rows)))
                for cluster, rows, named in shares_of(by_cluster, only, actor, ledger.clusters)
            ]
        )


def choose(
    action: str, ranges: Ranges, only: Criteria, actor: User
) -> tuple[dict[int, list[JobRange]], Criteria]:
    """The ranges of each job cluster. With none given, the actor's jobs that it could change."""
    if not ranges:
        if not any(only):
            raise BadInput("Name some jobs, or give a status, a name, a cause or all.", field="ids")
        only = only._replace(status=only.status or APPLIES_TO[action])
        own = JobCluster.objects.filter(only.of_clusters, owner=actor)
        ranges = [JobRange(pk) for pk in own.values_list("pk", flat=True)]
    by_cluster: dict[int, list[JobRange]] = {}
    for jobs in ranges:
        by_cluster.setdefault(jobs.cluster, []).append(jobs)
    return by_cluster, only


def shares_of(
    by_cluster: Mapping[int, Ranges], only: Criteria, actor: User, found: Mapping[int, JobCluster]
) -> Iterator[tuple[JobCluster, QuerySet[Application], int]]:
    """Each job cluster with its chosen jobs, and how many those are."""
    if unknown := by_cluster.keys() - found.keys():
        raise NotFound(f"There is no job cluster {min(unknown)}. `clustermgr q` lists yours.")
    condition = only.of_jobs
    for pk, cluster in found.items():
        require_rights(actor, cluster)
        named = _count_named(cluster, by_cluster[pk])
        if only.name.lower() in cluster.name.lower():
            rows = selection.matching(by_cluster[pk]).filter(condition)
            yield cluster, rows, rows.count() if condition else named


def outcome_of(shares: Sequence[tuple[int, int, Done]]) -> Outcome:
    changed = sum(done.changed for *_, done in shares)
    stopping = sum(done.stopping for *_, done in shares)
    skipped = sum(named for _, named, _ in shares) - changed - stopping
    return Outcome(changed, stopping, skipped, [pk for pk, _, done in shares if any(done)])


def require_rights(actor: User, cluster: JobCluster) -> None:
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
