"""The fields that a queue file or the admin may set, and the values that each may hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.db import models
from msgspec import Meta

from clustermgr.core.errors import BadInput
from clustermgr.core.specs import Name
from scheduler.models import Queue, SchedulerSettings
from scheduler.policies.amounts import Unit
from scheduler.queues.notation import parse_amount, units_of
from scheduler.queues.placement import parse_rules

QUEUE_FIELDS = [
    field.name
    for field in Queue._meta.fields
    if field.name not in ("id", "path", "parent", "retired", "on_demand")
]
STORED_FIELDS = [*QUEUE_FIELDS, "retired", "on_demand"]
SETTINGS_FIELDS = [
    field.name for field in SchedulerSettings._meta.fields if field.name not in ("id", "revision")
]
TEMPLATE_FIELDS = [
    name
    for name in QUEUE_FIELDS
    if name not in ("makes_children", "max_children", "child_template")
    and not name.startswith("default_for_")
]
GROUP_FIELDS = [name for name in QUEUE_FIELDS if name.endswith("_groups")]
# The other settings are in neither of YARN's queue files, so an import leaves them as they are.
FILE_SETTINGS = [
    *("kind", "placement_rules", "max_applications", "dominant_resource"),
    *("user_max_running", "max_running_by_user", "shared_limits", "keep_per_gpu"),
]
_UserName = Annotated[str, Meta(pattern=r"\A[\w.@+-]{1,150}\Z")]
CapKey = Literal["cpus", "memory_mib", "gpus", "running", "waiting"]
CapAmount = Annotated[int, Meta(ge=0, lt=2**31)]
CapAmounts = dict[CapKey, CapAmount]
KeptKey = Literal["cpus", "memory_mib"]
LimitName = Annotated[str, Meta(pattern=r"\A[a-z0-9_][a-z0-9_.-]{0,99}\Z")]
_SHAPES: dict[str, Any] = {
    "user_weights": dict[_UserName, Annotated[float, Meta(ge=0, le=1_000_000)]],
    "label_capacities": dict[Name, Name],
    "label_maximums": dict[Name, Name],
    "child_template": dict[str, Any],
    "max_running_by_user": dict[_UserName, Annotated[int, Meta(ge=0, lt=2**31)]],
    "placement_rules": list,
    "max_per_user": CapAmounts,
    "keep_per_gpu": dict[KeptKey, CapAmount],
    "shared_limits": Annotated[dict[LimitName, CapAmount], Meta(max_length=1000)],
}
_FORMS = {
    "max_per_user": "Caps are whole numbers, of cpus, memory, gpus, running and waiting",
    "keep_per_gpu": "Give whole numbers of cpus and memory",
    "shared_limits": "A name has small letters, digits, _, . and -, and a whole number",
}
_UNITS = {
    "capacity": set(Unit),
    "label_capacities": set(Unit),
    "maximum": {Unit.ABSOLUTE, Unit.PERCENT},
    "label_maximums": {Unit.ABSOLUTE, Unit.PERCENT},
    "minimum": {Unit.ABSOLUTE},
    "largest_container": {Unit.ABSOLUTE},
}


def check_queue_fields(queue: Queue) -> None:
    for name in QUEUE_FIELDS:
        with _about(f"Queue {queue}", name):
            _check(Queue, name, getattr(queue, name))


def check_settings_fields(settings: SchedulerSettings) -> None:
    for name in FILE_SETTINGS:
        with _about("Scheduler settings", name):
            _check(SchedulerSettings, name, getattr(settings, name))


def not_default(queue: Queue) -> dict[str, Any]:
    values = ((name, getattr(queue, name)) for name in QUEUE_FIELDS)
    return {name: value for name, value in values if value != _field(Queue, name).get_default()}


def _check(model: type[models.Model], name: str, value: Any) -> None:
    field = _field(model, name)
    if value == field.get_default() and type(value) is type(field.get_default()):
        return
    try:
        msgspec.convert(value, _SHAPES.get(name) or _type_of(field))
    except msgspec.ValidationError:
        shown = msgspec.json.encode(value).decode()[:100]
        raise BadInput(f"{shown} will not do. {_FORMS.get(name, field.help_text)}") from None
    if b"\\u0000" in msgspec.json.encode(value):
        raise BadInput("It holds a NUL character.")
    if value not in field.empty_values or not field.blank:
        field.clean(value, None)
    if name in _UNITS:
        for text in value.values() if isinstance(value, dict) else [value]:
            _check_amount(text, _UNITS[name])
    elif name == "placement_rules":
        parse_rules(value)
    elif name == "child_template":
        for inner_name, inner_value in value.items():
            if inner_name not in TEMPLATE_FIELDS:
                raise BadInput(f'A queue made on demand has no field "{inner_name}".')
            _check(Queue, inner_name, inner_value)


def _check_amount(text: str, allowed: set[Unit]) -> None:
    amount = parse_amount(text)
    if wrong := units_of(amount) - allowed:
        kind = "weight" if Unit.WEIGHT in wrong else "percentage"
        raise BadInput(f'"{text}" is a {kind}, which means nothing here.')
    if any(part and part.unit is Unit.PERCENT and part.value > 100 for part in amount.parts):
        raise BadInput(f'"{text}" is more than 100%.')


@cache
def _field(model: type[models.Model], name: str) -> Any:
    return model._meta.get_field(name)


def _type_of(field: models.Field) -> Any:
    types: dict[type, Any] = {
        ArrayField: list[Name],
        models.BooleanField: bool,
        models.IntegerField: int,
        models.FloatField: float,
        models.CharField: str,
    }
    plain = next(plain for kind, plain in types.items() if isinstance(field, kind))
    return plain | None if field.null else plain


@contextmanager
def _about(subject: str, name: str) -> Iterator[None]:
    try:
        yield
    except (BadInput, ValidationError) as error:
        text = " ".join(error.messages) if isinstance(error, ValidationError) else str(error)
        raise BadInput(f"{subject}, {name}: {text.rstrip('.')}.", field=name) from None
