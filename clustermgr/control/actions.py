"""What people do to jobs. Every surface calls these, so rights and wording are the same on all."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Count, QuerySet

from clustermgr.accounts.permissions import is_administrator
from clustermgr.control import dependencies, edits
from clustermgr.control.edits import Edit as Edit
from clustermgr.core.errors import BadInput, Forbidden, NotFound, Refused
from clustermgr.core.ids import JobRange
from clustermgr.core.states import State, Status
from clustermgr.core.units import plural
from jobs import chains, selection
from jobs.lifecycle import requests
from jobs.lifecycle.ledger import open_ledger
from jobs.lifecycle.requests import Done, Jobs
from jobs.lifecycle.stages import PLACED_STAGES, QUEUED_STAGES, Stage
from jobs.models import Application, Container, JobCluster
from jobs.selection import ANY, Criteria
from scheduler.admission import Admission, max_lifetime_seconds, may_administer
from scheduler.models import Queue

MAX_REASON_LENGTH = 1000
MAX_SIGNALS = 100  # each one stays in the container's desired state until it ends
APPLIES_TO = {
    **dict.fromkeys(("remove", "edit", "move"), (Status.HELD, Status.IDLE, Status.RUNNING)),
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


def can_release(cluster: JobCluster) -> bool:
    """Not if it waits for something that can never be: it would only be held again."""
    return chains.obstacle(cluster) is None


def remove(ranges: Ranges, actor: User, reason: str = "", *, only: Criteria = ANY) -> Outcome:
    said, name = _sentence("Removed", actor, reason), actor.username
    return _for_each("remove", ranges, only, actor, lambda jobs: requests.remove(jobs, said, name))


def hold(ranges: Ranges, actor: User, reason: str = "", *, only: Criteria = ANY) -> Outcome:
    said, name = _sentence("Held", actor, reason), actor.username
    return _for_each("hold", ranges, only, actor, lambda jobs: requests.hold(jobs, said, name))


def release(ranges: Ranges, actor: User, *, only: Criteria = ANY) -> Outcome:
    """Let held jobs run. A job cluster that is named whole also stops waiting for a follower."""
    said, obstacles = _sentence("Released", actor), []

    def let_go(jobs: Jobs) -> Done:
        cluster = jobs.cluster
        if obstacle := chains.obstacle(cluster):
            obstacles.append(f"Job cluster {cluster.pk} would only be held again. {obstacle}")
            return Done(0)
        done = requests.release(jobs, said, actor.username)
        if cluster.set_aside:
            JobCluster.objects.filter(pk=cluster.pk).update(set_aside="")
            return done if done.changed else Done(jobs.rows.filter(ended_at=None).count())
        is_named = not any(only) and JobRange(cluster.pk) in ranges
        if is_named and not done.changed and dependencies.is_left_waiting(cluster):
            done = Done(jobs.at(Stage.BLOCKED).count())
            dependencies.stop_waiting(jobs)
        return done

    outcome = _for_each("release", ranges, only, actor, let_go)
    if obstacles and ranges and not outcome.changed:
        raise Refused(obstacles[0])
    return outcome


def retry(
    ranges: Ranges, actor: User, changes: Edit | None = None, *, only: Criteria = ANY
) -> Outcome:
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
            _edit(jobs, [Stage.FAILED], changes, actor)
        return requests.reopen(jobs, actor.username)

    return _for_each("retry", ranges, only, actor, reopen)


def edit(ranges: Ranges, actor: User, changes: Edit, *, only: Criteria = ANY) -> Outcome:
    """Change waiting jobs. Running ones take a new time limit, priority or queue."""
    if not changes.given:
        raise BadInput("Say what to change, such as the memory, time, priority or queue.")
    stages = (*QUEUED_STAGES, *(PLACED_STAGES if changes.suits_running_jobs else ()))
    return _for_each("edit", ranges, only, actor, lambda jobs: _edit(jobs, stages, changes, actor))


def preview(action: str, ranges: Ranges, actor: User, *, only: Criteria = ANY) -> Outcome:
    """What one of APPLIES_TO would do now, for a confirmation. It changes nothing."""
    by_cluster, only = _choose(action, ranges, only, actor)
    clusters = JobCluster.objects.defer("spec_json").order_by("pk").in_bulk(by_cluster)
    applies, shares = selection.jobs_with(APPLIES_TO[action]), []
    for cluster, rows, named in _shares(by_cluster, only, actor, clusters):
        if action == "release" and not can_release(cluster):
            rows = rows.none()
        states = Counter(dict(rows.filter(applies).values_list("state").annotate(Count("pk"))))
        stopping = states[State.RUNNING] if action in ("remove", "hold") else 0
        shares.append((cluster.pk, named, Done(states.total() - stopping, stopping)))
    return _outcome(shares)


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
def _for_each(
    action: str, ranges: Ranges, only: Criteria, actor: User, act: Callable[[Jobs], Done]
) -> Outcome:
    """Act on each job cluster's share of the jobs: on all of them, or on none."""
    by_cluster, only = _choose(action, ranges, only, actor)
    with open_ledger(by_cluster) as ledger:
        return _outcome(
            [
                (cluster.pk, named, act(Jobs(ledger, cluster, rows)))
                for cluster, rows, named in _shares(by_cluster, only, actor, ledger.clusters)
            ]
        )


def _choose(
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


def _shares(
    by_cluster: Mapping[int, Ranges], only: Criteria, actor: User, found: Mapping[int, JobCluster]
) -> Iterator[tuple[JobCluster, QuerySet[Application], int]]:
    """Each job cluster with its chosen jobs, and how many those are."""
    if unknown := by_cluster.keys() - found.keys():
        raise NotFound(f"There is no job cluster {min(unknown)}. `clustermgr q` lists yours.")
    condition = only.of_jobs
    for pk, cluster in found.items():
        _require_rights(actor, cluster)
        named = _count_named(cluster, by_cluster[pk])
        if only.name.lower() in cluster.name.lower():
            rows = selection.matching(by_cluster[pk]).filter(condition)
            yield cluster, rows, rows.count() if condition else named


def _outcome(shares: Sequence[tuple[int, int, Done]]) -> Outcome:
    changed = sum(done.changed for *_, done in shares)
    stopping = sum(done.stopping for *_, done in shares)
    skipped = sum(named for _, named, _ in shares) - changed - stopping
    return Outcome(changed, stopping, skipped, [pk for pk, _, done in shares if any(done)])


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


def _edit(jobs: Jobs, stages: Sequence[Stage], changes: Edit, actor: User) -> Done:
    terms = ", ".join(f"{key} = {value}" for key, value in changes.given.items())
    return Done(edits.apply(jobs, stages, changes, actor, _sentence("Edited", actor, terms)))


def _sentence(deed: str, actor: User, reason: str = "") -> str:
    if len(reason) > MAX_REASON_LENGTH or "\0" in reason:
        raise BadInput(f"A reason is text of {MAX_REASON_LENGTH:,} characters at most.")
    # It is printed in one line of other people's terminals.
    reason = " ".join("".join(each if each.isprintable() else " " for each in reason).split())
    return f"{deed} by {actor.username}: {reason}" if reason else f"{deed} by {actor.username}."
