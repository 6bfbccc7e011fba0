"""Making, pausing and removing schedules. Every surface calls these."""

from typing import NamedTuple

import msgspec
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from clustermgr.accounts.permissions import may_see_private
from clustermgr.control.submit import MAX_KEY_LENGTH, submit
from clustermgr.core.errors import BadInput, Forbidden, NotFound, Refused
from clustermgr.core.specs import Submission, Transfer
from clustermgr.core.times import next_cron_time
from clustermgr.schedules.models import Schedule
from jobs.models import StoredFile

MAX_PER_USER = 100
_FOR_ONE_RUN = ("id", "after", "after_any", "waits_for", "sources", "begin_at", "interactive")


class Made(NamedTuple):
    schedule: Schedule
    created: bool
    notices: list[str]


@transaction.atomic
def add(cron: str, time_zone: str, submission: Submission, owner: User, key: str = "") -> Made:
    """Store a schedule, or return the one that the same key already made."""
    if len(key) > MAX_KEY_LENGTH or "\0" in key:
        raise BadInput(f"An Idempotency-Key is text of {MAX_KEY_LENGTH} characters at most.")
    cron, stored = " ".join(cron.split()), msgspec.to_builtins(submission)
    next_at = next_cron_time(cron, time_zone, timezone.now())
    if once := [name for name in _FOR_ONE_RUN if name in stored]:
        raise BadInput(f'A schedule runs many times, so it takes no "{once[0]}".', field=once[0])

    # One user's requests take turns, so that they count one another and a repeat finds the first.
    User.objects.select_for_update(no_key=True).filter(pk=owner.pk).exists()
    own = Schedule.objects.filter(owner=owner)
    if key and (earlier := own.filter(idempotency_key=key).first()):
        asked = (cron, time_zone, submission)
        if (earlier.cron, earlier.time_zone, submission_of(earlier)) != asked:
            raise Refused(
                f"This Idempotency-Key made schedule {earlier.pk}, from a different request."
            )
        return Made(earlier, False, [])
    if own.count() >= MAX_PER_USER:
        raise Refused(f"You have {MAX_PER_USER} schedules, the most allowed. Remove one first.")

    name, digests, notices = _try_out(submission, owner)
    schedule = Schedule.objects.create(
        owner=owner,
        name=name,
        cron=cron,
        time_zone=time_zone,
        submission=stored,
        next_at=next_at,
        idempotency_key=key,
    )
    schedule.files.set(StoredFile.objects.filter(pk__in=digests))
    return Made(schedule, True, notices)


@transaction.atomic
def _try_out(submission: Submission, owner: User) -> tuple[str, list[str], list[str]]:
    """Submit it and take that back, so that its owner hears of a refusal now and not at night."""
    cluster, _, notices = submit(submission, owner)
    digests = list(cluster.files.values_list("pk", flat=True))
    transaction.set_rollback(True)
    if cluster.spec.transfer is not Transfer.NEVER:
        notices.append("Files that a run leaves in a scratch folder wait for `clustermgr fetch`.")
    if cluster.spec.log:
        notices.append("Nothing follows a schedule's runs, so no event log is written.")
    return cluster.name, digests, notices


def submission_of(schedule: Schedule) -> Submission:
    return msgspec.convert(schedule.submission, Submission)


def find(number: int | str) -> Schedule:
    if schedule := Schedule.objects.listed().filter(pk=number).first():
        return schedule
    raise NotFound(f"There is no schedule {number}. `clustermgr schedules` lists yours.")


def pause(schedule: Schedule, actor: User) -> None:
    _require_rights(schedule, actor)
    Schedule.objects.filter(pk=schedule.pk).update(next_at=None)


def resume(schedule: Schedule, actor: User) -> None:
    """From its next time on: what fell within the pause is not made up."""
    _require_rights(schedule, actor)
    next_at = next_cron_time(schedule.cron, schedule.time_zone, timezone.now())
    Schedule.objects.filter(pk=schedule.pk, next_at=None).update(next_at=next_at)


@transaction.atomic
def remove(schedule: Schedule, actor: User) -> None:
    """What it has already submitted goes on."""
    _require_rights(schedule, actor)
    # Locked first, or a run that is being recorded would be left without its schedule.
    for locked in Schedule.objects.select_for_update().filter(pk=schedule.pk).only("pk"):
        locked.delete()


def _require_rights(schedule: Schedule, actor: User) -> None:
    if not may_see_private(actor, schedule.owner_id):
        raise Forbidden(
            f"Schedule {schedule.pk} is {schedule.owner.username}'s. "
            "Only its owner and administrators may change it."
        )
