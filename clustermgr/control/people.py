"""Changes to users and groups that touch the queues' rules, which lie above accounts."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime

from django.contrib.auth.models import Group, User
from django.db.models import Exists, OuterRef, QuerySet
from msgspec import UNSET, UnsetType

from clustermgr.accounts import users
from clustermgr.control import unix_login
from clustermgr.core.counts import merged
from clustermgr.core.errors import BadInput
from scheduler import caps
from scheduler.caps import exception_of as exception_of
from scheduler.models import CapException
from scheduler.queues.changes import Change, Changed
from scheduler.queues.objections import People


def change_caps(
    user: User,
    actor: User,
    own: Mapping[str, int | None] | UnsetType | None,
    until: datetime | UnsetType | None,
) -> list[str]:
    """What is left out stays as it is. Return what now holds."""
    if own is UNSET and until is UNSET:
        return []
    old = exception_of(user)
    new = merged(old.caps if old else {}, {} if own is UNSET else own)
    if until is UNSET:
        until = old.until if old and new else None
    return caps.set_exception(user, actor, new, until)


def noting_own_caps(rows: QuerySet[User]) -> QuerySet[User]:
    """With `has_own_caps`, so that a list need not ask about each user."""
    return rows.annotate(has_own_caps=Exists(CapException.objects.filter(user=OuterRef("pk"))))


def change_groups(user: User, join: Collection[str], leave: Collection[str]) -> list[str]:
    """Return warnings."""
    before = users.groups_of(user)
    leaving = {name.casefold() for name in leave}
    if strangers := leaving - {name.casefold() for name in before}:
        raise BadInput(
            f'{user} is in no group "{min(strangers)}". '
            f"Their groups: {', '.join(before) or 'none'}.",
            field="leave_groups",
        )
    warnings = list(_about_new_groups(join))
    staying = [name for name in before if name.casefold() not in leaving]
    users.set_groups(user, [*staying, *join], create=True)
    changed = set(before) ^ set(users.groups_of(user))
    return warnings + [
        f"{name} is a Unix group on the head, whose word holds again when {user} next logs in by "
        "Unix account. Change it there too."
        for name in sorted(changed & unix_login.groups_at_odds(user))
    ]


def _about_new_groups(names: Collection[str]) -> Iterator[str]:
    for name in names:
        if not Group.objects.filter(name__iexact=name).exists():
            yield f"Group {name} is new.{People().suggestion('group', name)}"


def rename_group(actor: User, old: str, new: str) -> Changed:
    """Call it in the transaction that renames the group, and after that."""
    change = Change(actor)
    change.rename_group(old, new)
    return change.store()
