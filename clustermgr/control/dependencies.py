"""Starting, holding or removing the jobs that wait for others."""

from collections.abc import Collection
from datetime import timedelta

from django.db.models import Max
from django.utils import timezone

from clustermgr.control import handover, set_aside
from clustermgr.core.errors import BadInput, NotFound
from clustermgr.core.states import State
from clustermgr.web import topics
from jobs import chains
from jobs.chains import Standing
from jobs.lifecycle import requests
from jobs.lifecycle.requests import Jobs
from jobs.lifecycle.stages import HoldCode, Stage
from jobs.models import Dependency, Event, JobCluster

# Until then a follower is taken to be at work, and a stray `release` must not overtake it.
FOLLOWER_PATIENCE = timedelta(minutes=1)
DOOMED = "The job that it waits for can never succeed, because someone removed it."
_IN_EVERY_OBSTACLE = "can never succeed"


def follow_dependencies(cluster_ids: Collection[int]) -> None:
    """Let jobs start whose wait is over, and hold those whose wait can never be."""
    for cluster_id in cluster_ids:
        with (
            set_aside.on_failure(cluster_id, "following its dependencies"),
            set_aside.locked(cluster_id) as jobs,
        ):
            if jobs and jobs.cluster.blocked:
                _follow(jobs)
            if jobs and jobs.cluster.after_each and not jobs.cluster.blocked:
                _follow_each(jobs)


def _follow(jobs: Jobs) -> None:
    unmet = chains.unmet(list(jobs.cluster.dependencies.order_by("pk")))
    if needless := [link.dependency.jobs for link in unmet if link.standing is Standing.NEEDLESS]:
        requests.remove(
            jobs, f"Not needed, as nothing in {needless[0]} failed.", requests.SCHEDULER
        )
    elif obstacle := next(filter(None, (link.obstacle for link in unmet)), None):
        requests.hold(jobs, obstacle, requests.SCHEDULER, HoldCode.JOB_POLICY)
    elif not unmet:
        handover.start(jobs)


def _follow_each(jobs: Jobs) -> None:
    """The parents' new events say which jobs to look at, so an ending costs only its own child."""
    horizons = chains.horizons(jobs.cluster)
    ends: set[tuple[str, int]] = set()
    for dependency, horizon in horizons:
        news = Event.objects.filter(
            cluster=dependency.on_id,
            number__range=(dependency.seen_event + 1, horizon),
            state__in=(State.FINISHED, State.KILLED),
        )
        ends.update(news.values_list("state", "first"))
        Dependency.objects.filter(pk=dependency.pk).update(seen_event=horizon)
    if any(state == State.KILLED for state, _ in ends):
        doomed = jobs._replace(rows=jobs.rows.filter(chains.doomed(jobs.cluster)))
        requests.hold_queued(doomed, DOOMED, requests.SCHEDULER, HoldCode.JOB_POLICY)
    if indexes := [index for state, index in ends if state == State.FINISHED]:
        met = (chains.has_succeeded_in(each.on_id, horizon) for each, horizon in horizons)
        ready = jobs.at(Stage.BLOCKED).filter(*met, index__in=indexes, not_before=None)
        handover.start_some(jobs._replace(rows=ready))
    # With no event of its own, a wait on it must still learn that the rest is stuck.
    jobs.ledger.announce(topics.cluster(jobs.cluster.pk))


def drop(jobs: Jobs, parent_ids: Collection[int], reason: str, actor: str) -> None:
    """Have a job cluster no longer wait for any job of these others."""
    cluster = jobs.cluster
    if jobs.rows.count() < cluster.size:
        raise BadInput(f"Its jobs share their dependencies. Name all of job cluster {cluster.pk}.")
    dropped = cluster.dependencies.filter(on__in=parent_ids)
    if unknown := set(parent_ids) - set(dropped.values_list("on", flat=True)):
        raise NotFound(
            f"Job cluster {cluster.pk} does not wait for {min(unknown)}.", field="drop_after"
        )
    dropped.delete()
    if cluster.after_each and not cluster.dependencies.filter(each=True).exists():
        cluster.after_each, cluster.blocked = False, True  # until the next pass lets all of it go
        JobCluster.objects.filter(pk=cluster.pk).update(after_each=False, blocked=True)
    requests.mark_blocked(jobs, reason, actor)
    held = jobs.rows.filter(hold_code=HoldCode.JOB_POLICY, diagnostics__contains=_IN_EVERY_OBSTACLE)
    requests.release(jobs._replace(rows=held), reason, actor)
    topics.notify(scheduler=True)


def is_left_waiting(cluster: JobCluster) -> bool:
    """Whether all that it lacks is a follower's word or files, and these are overdue."""
    standings = {link.standing for link in chains.upstream(cluster)}
    if standings != {Standing.UNDELIVERED} and (standings or not cluster.awaits_inputs):
        return False
    last_end = cluster.dependencies.aggregate(at=Max("on__ended_at"))["at"] or cluster.submitted_at
    return timezone.now() - max(last_end, cluster.submitted_at) > FOLLOWER_PATIENCE


def stop_waiting(jobs: Jobs) -> None:
    """Start with the files as they are, as the owner has given up on the follower."""
    jobs.cluster.dependencies.update(awaits_delivery=False)
    handover.start(jobs, ask_follower=False)
    topics.notify(scheduler=True)
