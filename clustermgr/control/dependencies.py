"""Job clusters that wait for others: what they wait for, and starting or holding them."""

from collections.abc import Collection
from datetime import timedelta
from typing import NamedTuple

from django.db.models import Max
from django.utils import timezone

from clustermgr.control import handover, set_aside
from clustermgr.core.errors import NotFound, Refused
from clustermgr.core.specs import JobSpec, Submission, Transfer
from jobs import chains, sql
from jobs.chains import Standing
from jobs.lifecycle import requests
from jobs.lifecycle.requests import Jobs
from jobs.lifecycle.stages import HoldCode
from jobs.models import Dependency, JobCluster

# Until then a follower is taken to be at work, and a stray `release` must not overtake it.
FOLLOWER_PATIENCE = timedelta(minutes=1)


class Planned(NamedTuple):
    dependencies: list[Dependency]
    blocked: bool = False
    sources: object = None  # for `JobCluster.sources`
    notices: tuple[str, ...] = ()


def plan(submission: Submission, shared: JobSpec, owner_id: int) -> Planned:
    """What a new job cluster must wait for."""
    needs_success = dict.fromkeys(submission.after_any, False)
    needs_success |= dict.fromkeys(submission.after, True)
    if not needs_success:
        return Planned([])
    ancestors = chains.ancestors(needs_success, past_deliveries=bool(submission.sources))
    if unknown := needs_success.keys() - {ancestor.pk for ancestor in ancestors}:
        raise NotFound(f"There is no job cluster {min(unknown)} to wait for.", field="after")

    writers = handover.writers_among(ancestors, submission)
    sources = handover.plan(submission, writers, owner_id)
    reads_folder = shared.folder and shared.transfer is not Transfer.ALWAYS
    awaited = []
    if reads_folder or (sources and sources.by_follower):
        awaited = [writer for writer in writers if writer.transfer != Transfer.NEVER]
    # A grandparent's results may be slower to come home than a parent's, so it is awaited too.
    awaited_ids = {writer.id for writer in awaited}
    dependencies = [
        Dependency(on_id=pk, needs_success=success, awaits_delivery=pk in awaited_ids)
        for pk, success in (dict.fromkeys(sorted(awaited_ids), False) | needs_success).items()
    ]
    unmet = chains.unmet(dependencies)
    if obstacle := next(filter(None, (link.obstacle for link in unmet)), None):
        raise Refused(obstacle, field="after")

    notices = [
        f"Job cluster {writer.id} came from a client that does not say when its results are home. "
        f"These jobs allow them {sql.UNCONFIRMED_DELIVERY_SECONDS} s, and may then read old files."
        for writer in awaited
        if not writer.followed
    ][:1]
    if writers and shared.inputs and not sources:
        notices.append(
            "Files are sent as they are now, even those that the jobs waited for will change. "
            "A client of version 1.1 or later sends the new ones."
        )
    return Planned(dependencies, bool(unmet or sources), handover.stored(sources), tuple(notices))


def follow_dependencies(cluster_ids: Collection[int]) -> None:
    """Let job clusters start whose wait is over, and hold those whose wait can never be."""
    for cluster_id in cluster_ids:
        with (
            set_aside.on_failure(cluster_id, "following its dependencies"),
            set_aside.locked(cluster_id) as jobs,
        ):
            if jobs and jobs.cluster.blocked:
                _follow(jobs)


def _follow(jobs: Jobs) -> None:
    unmet = chains.unmet(list(jobs.cluster.dependencies.order_by("pk")))
    if not unmet:
        handover.start(jobs)
    elif obstacle := next(filter(None, (link.obstacle for link in unmet)), None):
        requests.hold(jobs, obstacle, requests.SCHEDULER, HoldCode.JOB_POLICY)


def is_left_waiting(cluster: JobCluster) -> bool:
    """Whether all that it lacks is a follower's word or files, and these are overdue."""
    if not cluster.blocked:
        return False
    standings = {link.standing for link in chains.upstream(cluster)}
    if standings != {Standing.UNDELIVERED} and (standings or not cluster.awaits_inputs):
        return False
    last_end = cluster.dependencies.aggregate(at=Max("on__ended_at"))["at"]
    return timezone.now() - max(last_end, cluster.submitted_at) > FOLLOWER_PATIENCE


def stop_waiting(jobs: Jobs) -> None:
    """Start with the files as they are, as the owner has given up on the follower."""
    jobs.cluster.dependencies.update(awaits_delivery=False)
    handover.start(jobs, ask_follower=False)
