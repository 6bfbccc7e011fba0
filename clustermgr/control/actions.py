"""What people do to jobs. Every surface calls these, so rights and wording are the same on all."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Count

from clustermgr.control import dependencies, edits
from clustermgr.control.edits import Edit as Edit
from clustermgr.control.job_sets import APPLIES_TO as APPLIES_TO
from clustermgr.control.job_sets import Outcome as Outcome
from clustermgr.control.job_sets import (
    Ranges,
    choose,
    for_each,
    outcome_of,
    require_rights,
    shares_of,
)
from clustermgr.control.job_sets import may_manage as may_manage
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.ids import JobRange
from clustermgr.core.signals import SignalName, signal_number
from clustermgr.core.states import State
from jobs import chains, selection
from jobs.lifecycle import requests
from jobs.lifecycle.ledger import Ledger, open_ledger
from jobs.lifecycle.requests import Done, Jobs
from jobs.lifecycle.stages import PLACED_STAGES, QUEUED_STAGES, Stage
from jobs.models import Application, Container, JobCluster
from jobs.selection import ANY, Criteria
from scheduler.admission import Admission, max_lifetime_seconds

MAX_REASON_LENGTH = 1000
MAX_SIGNALS = 100  # each one stays in the container's desired state until it ends


def can_release(cluster: JobCluster) -> bool:
    """Not if it waits for something that can never be: it would only be held again."""
    return chains.obstacle(cluster) is None


def remove(ranges: Ranges, actor: User, reason: str = "", *, only: Criteria = ANY) -> Outcome:
    said, name = _sentence("Removed", actor, reason), actor.username
    return for_each("remove", ranges, only, actor, lambda jobs: requests.remove(jobs, said, name))


def hold(ranges: Ranges, actor: User, reason: str = "", *, only: Criteria = ANY) -> Outcome:
    said, name = _sentence("Held", actor, reason), actor.username
    return for_each("hold", ranges, only, actor, lambda jobs: requests.hold(jobs, said, name))


def release(ranges: Ranges, actor: User, *, only: Criteria = ANY) -> Outcome:
    """Let held jobs run. A job cluster that is named whole also stops waiting for a follower."""
    said, obstacles = _sentence("Released", actor), []

    def let_go(jobs: Jobs) -> Done:
        cluster = jobs.cluster
        if obstacle := chains.obstacle(cluster):
            obstacles.append(f"Job cluster {cluster.pk} would only be held again. {obstacle}")
            return Done(0)
        doomed = chains.doomed(cluster)
        if jobs.at(Stage.HELD).filter(doomed).exists():
            obstacles.append(f"That would only be held again. {dependencies.DOOMED}")
        done = requests.release(jobs._replace(rows=jobs.rows.exclude(doomed)), said, actor.username)
        if cluster.set_aside:
            JobCluster.objects.filter(pk=cluster.pk).update(set_aside="")
            return done if done.changed else Done(jobs.rows.filter(ended_at=None).count())
        is_named = not any(only) and JobRange(cluster.pk) in ranges
        if is_named and not done.changed and dependencies.is_left_waiting(cluster):
            done = Done(jobs.at(Stage.BLOCKED).count())
            dependencies.stop_waiting(jobs)
        return done

    outcome = for_each("release", ranges, only, actor, let_go)
    if obstacles and ranges and not outcome.changed:
        raise Refused(obstacles[0])
    return outcome


def retry(
    ranges: Ranges, actor: User, changes: Edit | None = None, *, only: Criteria = ANY
) -> Outcome:
    """Run the failed jobs again, on new terms if there are any."""

    def reopen(jobs: Jobs) -> Done:
        admission = Admission(jobs.cluster.owner)
        if not (changes and changes.queue):
            # Its queue may have been stopped or retired since the job failed.
            for path in (
                jobs.at(Stage.FAILED).values_list("group__queue__path", flat=True).distinct()
            ):
                admission.open_queue(path, actor)
        if changes and changes.given:
            _edit(jobs, [Stage.FAILED], changes, actor)
        with admission.within_caps():
            return requests.reopen(jobs, actor.username)

    return for_each("retry", ranges, only, actor, reopen)


def edit(ranges: Ranges, actor: User, changes: Edit, *, only: Criteria = ANY) -> Outcome:
    """Change waiting jobs. Running ones take a new time limit, priority or queue."""
    if not changes.given:
        raise BadInput("Say what to change, such as the memory, time, priority or queue.")
    stages = (*QUEUED_STAGES, *(PLACED_STAGES if changes.suits_running_jobs else ()))
    return for_each("edit", ranges, only, actor, lambda jobs: _edit(jobs, stages, changes, actor))


def requeue(ranges: Ranges, actor: User, *, only: Criteria = ANY) -> Outcome:
    """Stop running jobs, so that they run again."""
    said = _sentence("Requeued", actor)

    def stop(jobs: Jobs) -> Done:
        if jobs.cluster.spec.interactive:
            raise Refused(f"Job cluster {jobs.cluster.pk} is interactive, and is not run again.")
        return requests.requeue(jobs, said)

    return for_each("requeue", ranges, only, actor, stop)


def signal_jobs(ranges: Ranges, actor: User, name: SignalName, *, only: Criteria = ANY) -> Outcome:
    """Send a signal to each container of the jobs that have started."""

    def send(jobs: Jobs) -> Done:
        containers = Container.objects.filter(
            attempt__application__in=jobs.at(Stage.RUNNING), started_at__isnull=False, ended_at=None
        ).select_related("node")
        for container in containers:
            if (facts := container.node.facts) and facts.picks_machines:
                raise Refused(
                    f"Job cluster {jobs.cluster.pk} runs in the {facts.kind} "
                    f"{container.node.name}, which passes on no signals."
                )
            _add_signal(jobs.ledger, container, signal_number(name))
        return Done(len({container.attempt_id for container in containers}))

    return for_each("signal", ranges, only, actor, send)


def preview(action: str, ranges: Ranges, actor: User, *, only: Criteria = ANY) -> Outcome:
    """What one of APPLIES_TO would do now, for a confirmation. It changes nothing."""
    by_cluster, only = choose(action, ranges, only, actor)
    clusters = JobCluster.objects.defer("spec_json").order_by("pk").in_bulk(by_cluster)
    applies, shares = selection.jobs_with(APPLIES_TO[action]), []
    for cluster, rows, named in shares_of(by_cluster, only, actor, clusters):
        if action == "release" and not can_release(cluster):
            rows = rows.none()
        elif action == "release":
            rows = rows.exclude(chains.doomed(cluster))
        states = Counter(dict(rows.filter(applies).values_list("state").annotate(Count("pk"))))
        stopping = states[State.RUNNING] if action in ("remove", "hold", "requeue") else 0
        shares.append((cluster.pk, named, Done(states.total() - stopping, stopping)))
    return outcome_of(shares)


def set_lifetime(job: Application, actor: User, at: datetime | None) -> None:
    """Have a live job removed at that time, whether or not it has started."""
    require_rights(actor, job.cluster)
    if longest := max_lifetime_seconds(job.group.queue):
        latest = job.cluster.submitted_at + timedelta(seconds=longest)
        at = min(at or latest, latest)
    with open_ledger([job.cluster_id], specs=False):
        Application.objects.filter(pk=job.pk, ended_at=None).update(expires_at=at)
    job.refresh_from_db(fields=["expires_at"])


@transaction.atomic
def signal(container: Container, actor: User, number: int) -> None:
    cluster = container.attempt.application.cluster
    require_rights(actor, cluster)
    with open_ledger([cluster.pk], specs=False) as ledger:
        live = Container.objects.given_room().filter(pk=container.pk, ended_at=None).first()
        if live is None:
            raise Refused("That container is not running.")
        _add_signal(ledger, live, number)


def _add_signal(ledger: Ledger, container: Container, number: int) -> None:
    container.signals = [*(container.signals or ()), number]
    if len(container.signals) > MAX_SIGNALS:
        raise Refused(f"A container takes {MAX_SIGNALS} signals at most.")
    container.save(update_fields=["signals"])
    ledger.tell(container.node_id)


def _edit(jobs: Jobs, stages: Sequence[Stage], changes: Edit, actor: User) -> Done:
    terms = ", ".join(f"{key} = {value}" for key, value in changes.given.items())
    return Done(edits.apply(jobs, stages, changes, actor, _sentence("Edited", actor, terms)))


def _sentence(deed: str, actor: User, reason: str = "") -> str:
    if len(reason) > MAX_REASON_LENGTH or "\0" in reason:
        raise BadInput(f"A reason is text of {MAX_REASON_LENGTH:,} characters at most.")
    # It is printed in one line of other people's terminals.
    reason = " ".join("".join(each if each.isprintable() else " " for each in reason).split())
    return f"{deed} by {actor.username}: {reason}" if reason else f"{deed} by {actor.username}."
