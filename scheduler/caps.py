"""Caps per user, outside the pass: what a user has, what is refused, and their exceptions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Count
from django.utils import timezone

from clustermgr.accounts import audit
from clustermgr.accounts.permissions import require_administrator
from clustermgr.core.counts import format_counts
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.states import State
from jobs.models import Application, Container, JobGroup
from scheduler.models import CapException, Queue
from scheduler.policies.caps import KEYS, cap_text, job_size, where_text
from scheduler.policies.cards import exact
from scheduler.policies.shares import lineage
from scheduler.policies.wording import listed
from scheduler.queues.fields import CapAmounts
from scheduler.queues.tree import Tree

WAITING = "waiting"  # every job that has yet to run, held ones too
Holdings = defaultdict[tuple[str, str], float]  # by queue and kind of cap


def holdings(user: User, *, waiting: bool) -> Holdings:
    """What counts against the user's caps. It reads jobs, as a ledger writes its counts last."""
    groups = JobGroup.objects.filter(cluster__owner=user, cluster__ended_at=None)
    counted = {
        group.pk: group
        for group in groups.select_related("queue")
        if not group.needs_json.get("preemptible")
    }
    states = [State.RUNNING, *((State.SUBMITTED, State.ACCEPTED) if waiting else ())]
    jobs = Application.objects.filter(group__in=counted, state__in=states)
    held: Holdings = defaultdict(float)
    for pk, state, count in jobs.values_list("group", "state").annotate(jobs=Count("*")):
        group = counted[pk]
        each = zip(KEYS, job_size(group.needs, group.request), strict=True)
        for key, amount in each if state == State.RUNNING else [(WAITING, 1)]:
            for path in lineage(group.queue.path):
                held[path, key] += amount * count
    if sharing := [pk for pk, group in counted.items() if group.needs.gpu_share_mib]:
        shares = Container.objects.filter(attempt__application__group__in=sharing, ended_at=None)
        for pk, fraction in shares.values_list("attempt__application__group", "gpu_fraction"):
            for path in lineage(counted[pk].queue.path):
                held[path, "gpus"] += exact(fraction or 0)
    return held


def check_fits(tree: Tree, queue: Queue, user: User, needs: Needs, request: Resources) -> None:
    """Refuse a job that is larger than a cap by itself."""
    size = dict(zip(KEYS, job_size(needs, request), strict=True))
    for path, caps in tree.caps_on(queue, user.username).items():
        for key, most in caps.items():
            is_share = key == "gpus" and needs.gpu_share_mib
            if size.get(key, 0) > most or (is_share and not most):
                asked = "a share of one" if is_share else cap_text(key, size[key])
                idle = "" if needs.interactive else ", or use idle room with --preemptible"
                raise Refused(
                    f"The cap of {user} is {cap_text(key, most)}{where_text(path)}, but this job "
                    f"needs {asked}. Ask for less{idle}."
                )


def check_waiting(tree: Tree, user: User, arriving: Mapping[Queue, int]) -> None:
    """Refuse new jobs past a cap on waiting ones. Call it in the transaction that stores them."""
    limits = {
        (path, WAITING): caps[WAITING]
        for queue in arriving
        for path, caps in tree.caps_on(queue, user.username).items()
        if WAITING in caps
    }
    if limits:
        _take_turns(user)
        before = holdings(user, waiting=True)
        after = before.copy()
        for queue, jobs in arriving.items():
            for path in lineage(queue.path):
                after[path, WAITING] += jobs
        _check_growth(user, limits, before, after)


@contextmanager
def kept(tree: Tree, user: User) -> Iterator[None]:
    """Undo a change to the user's jobs that takes them past a cap, or further past it."""
    capped = (
        queue for queue in tree.queues.values() if queue.max_per_user or not queue.parent_path
    )
    limits = {
        (queue.path, key): most
        for queue in (capped if tree.has_caps else ())
        for key, most in tree.caps_on(queue, user.username).get(queue.path, {}).items()
    }
    if not limits:
        yield
        return
    waiting = any(key == WAITING for _, key in limits)
    with transaction.atomic():
        _take_turns(user)
        before = holdings(user, waiting=waiting)
        yield
        _check_growth(user, limits, before, holdings(user, waiting=waiting))


def _take_turns(user: User) -> None:
    User.objects.select_for_update(no_key=True).filter(pk=user.pk).exists()


def _check_growth(
    user: User, limits: Mapping[tuple[str, str], int], before: Holdings, after: Holdings
) -> None:
    for (path, key), most in limits.items():
        had, has = before[path, key], after[path, key]
        if has > max(most, had):
            advice = "Ask for fewer, or wait for some to start"
            raise Refused(
                f"The cap of {user} is {cap_text(key, most)}{where_text(path)}. That would add "
                f"{cap_text(key, has - had)} to {cap_text(key, had)}. "
                f"{advice if key == WAITING else 'Move fewer, or wait for some to end'}."
            )


def exception_of(user: User) -> CapException | None:
    """One that has run out is none."""
    return CapException.objects.filter(user=user).exclude(until__lte=timezone.now()).first()


@transaction.atomic
def set_exception(
    user: User, actor: User, caps: Mapping[str, int] | None, until: datetime | None = None
) -> list[str]:
    """Give a user caps of their own, or with none put them under the queues' again."""
    require_administrator(actor, "change a user's caps")
    try:
        caps = msgspec.convert(caps or {}, CapAmounts)  # type: ignore[assignment]
    except msgspec.ValidationError:
        message = "Caps are whole numbers, of cpus, memory, gpus, running and waiting."
        raise BadInput(message, field="caps") from None
    if until and not caps:
        raise BadInput("Say which caps hold until then, such as gpus=8.", field="until")
    if until and until <= timezone.now():
        raise BadInput(f"{_when(until)} has passed.", field="until")
    before = _described(exception_of(user))
    if caps:
        CapException.objects.update_or_create(user=user, defaults={"caps": caps, "until": until})
    else:
        CapException.objects.filter(user=user).delete()
    audit.record(actor, user, before, _described(exception_of(user)))
    if not caps:
        return [f"{user} is under the queues' caps, like everyone."]
    most = listed([cap_text(*each) for each in caps.items()])
    said = f"{user} may have {most}, whatever the queues' caps of that kind."
    if until:
        said += f" That holds until {_when(until)}, and jobs that have started by then run on."
    return [said]


def _described(exception: CapException | None) -> dict[str, Any]:
    if exception is None:
        return {}
    return {"own caps": format_counts(exception.caps), "own caps until": exception.until}


def _when(time: datetime) -> str:
    return f"{timezone.localtime(time):%Y-%m-%d %H:%M %Z}"
