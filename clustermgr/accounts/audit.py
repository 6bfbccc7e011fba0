"""The record of administrative changes: who, when, before and after. It is the admin's history."""

import getpass
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

from django.contrib.admin.models import ADDITION, CHANGE, DELETION, LogEntry
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Model

Row = TypeVar("Row", bound=Model)
Values = Mapping[str, Any]


def fields_of(row: Model, *names: str) -> dict[str, Any]:
    """With no names, all that a form could set."""
    fields = (field for field in row._meta.concrete_fields if field.editable)
    chosen = names or [field.name for field in fields if not field.primary_key]
    return {name: getattr(row, name) for name in chosen}


@contextmanager
def changing(
    actor: User | None, row: Row, describe: Callable[[Row], Values] = fields_of
) -> Iterator[None]:
    with transaction.atomic():
        before = describe(row)
        yield
        record(actor, row, before, describe(row))


def record(actor: User | None, row: Model, before: Values | None, after: Values | None) -> None:
    """`before` is None for a row that was added, and `after` for one about to be deleted."""
    old, new = (
        {name.replace("_", " "): _shown(value) for name, value in (values or {}).items()}
        for values in (before, after)
    )
    if before is None or after is None:
        verb, flag = ("Added", ADDITION) if before is None else ("Deleted", DELETION)
        values = "; ".join(f"{name}: {text}" for name, text in (old | new).items() if text != _NONE)
        note(actor, row, f"{verb}. {values}".rstrip(), flag)
    elif changes := [
        f"{name}: {old.get(name, _NONE)} → {new.get(name, _NONE)}"
        for name in old | new
        if old.get(name, _NONE) != new.get(name, _NONE)
    ]:
        note(actor, row, f"Changed {'; '.join(changes)}")


def note(actor: User | None, row: Model, message: str, flag: int = CHANGE) -> None:
    """With no actor, it was a command that an account ran on the head."""
    if actor is None:
        # An entry must have a user, so the message says who it really was.
        account = getpass.getuser()
        message = f"By the Unix account {account}, on the head. {message}"
        users = User.objects.order_by("-is_superuser", "pk")
        actor = users.filter(unix__account=account).first() or users.first()
    if actor:
        LogEntry.objects.log_actions(actor.pk, [row], flag, message)


_NONE = "none"


def _shown(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case datetime():
            return f"{value.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
        case dict() if value:
            return ", ".join(f"{name}={_shown(each)}" for name, each in value.items())
        case list() | tuple():
            return ", ".join(map(str, value)) or _NONE
    return _NONE if value in (None, "", {}) else str(value)
