"""`queues add`, `edit` and `settings`: rules as people state them, turned into a change."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from django.contrib.auth.models import Group, User
from django.db import transaction
from msgspec import UNSET, Meta, Struct, UnsetType

from clustermgr.accounts import audit
from clustermgr.core.counts import merged
from clustermgr.core.errors import BadInput, ClusterError, Refused
from clustermgr.core.specs import Mib, Name, Seconds, Strict
from scheduler.models.queues import EVERY, ROOT, Queue
from scheduler.policies.config import Kind
from scheduler.queues import access
from scheduler.queues.changes import Change, Changed
from scheduler.queues.fields import CapAmount, CapKey, KeptKey
from scheduler.queues.notation import format_amount, parse_amount
from scheduler.queues.objections import People
from scheduler.queues.readers import scheduler_of
from scheduler.queues.statements import about_settings
from scheduler.queues.tree import current_tree

Names = Annotated[list[Annotated[str, Meta(min_length=1, max_length=151)]], Meta(max_length=100)]
Limits = Annotated[dict[Name, CapAmount | None], Meta(max_length=1000)]
_RIGHTS = {"allow": "submit", "managers": "administer", "default_for": "default_for"}
_KEYS = {
    "capacity": "share",
    **{f"{right}_{kind}": key for key, right in _RIGHTS.items() for kind in ("users", "groups")},
    "kind": "scheduler",
    "shared_limits": "limits",
}


class QueueEdit(Strict, kw_only=True):
    """What is left out stays as it is, and null takes a rule away."""

    share: Name | UnsetType = UNSET  # of its parent's: "60%"
    maximum: Name | UnsetType | None = UNSET  # "80%", or "gpus=4,memory=64G"
    allow: Names | UnsetType | None = UNSET  # users, @groups, or * for everyone
    managers: Names | UnsetType | None = UNSET
    default_for: Names | UnsetType | None = UNSET
    max_per_user: dict[CapKey, CapAmount | None] | UnsetType | None = UNSET  # merged by key
    max_time_seconds: Seconds | UnsetType | None = UNSET
    default_time_seconds: Seconds | UnsetType | None = UNSET
    max_interactive_time_seconds: Seconds | UnsetType | None = UNSET
    idle_gpu_time_seconds: Seconds | UnsetType | None = UNSET
    idle_gpu_action: Literal["stop", "warn"] | UnsetType | None = UNSET
    default_memory_mib: Mib | UnsetType | None = UNSET
    stopped: bool | UnsetType = UNSET
    retired: bool | UnsetType = UNSET


class NewQueue(QueueEdit, kw_only=True):
    name: Name  # "vision", or below another: "lab.vision"


class SettingsEdit(Strict):
    scheduler: Literal["capacity", "fair", "fifo", "none"] | UnsetType = UNSET
    preemption: bool | UnsetType = UNSET
    limits: Limits | UnsetType | None = UNSET  # merged by name
    keep_per_gpu: dict[KeptKey, CapAmount | None] | UnsetType | None = UNSET  # merged by key


class ShownSettings(Struct):
    scheduler: str
    preemption: bool
    limits: dict[str, int]
    keep_per_gpu: dict[str, int]
    said: list[str]


def add(new: NewQueue, actor: User, *, dry_run: bool = False) -> Changed:
    with _changing(actor, dry_run=dry_run) as change:
        above, _, name = new.name.rpartition(".")
        parent = change.tree.find(above or ROOT)
        if name == ROOT or parent.retired:
            what = f"Queue {parent} is retired" if parent.retired else "The name root is taken"
            raise Refused(f"{what}.", field="name")
        queue = change.add(parent.path, name, _values(change, new, Queue()))
        _share(change, queue, new)
        return _stored(change, dry_run=dry_run)


def edit(name: str, asked: QueueEdit, actor: User, *, dry_run: bool = False) -> Changed:
    with _changing(actor, dry_run=dry_run) as change:
        queue = change.tree.find(name)
        if not _given(asked):
            raise BadInput("Say what to change, such as its share or its caps per user.")
        if queue.retired and asked.retired is UNSET:
            raise Refused(f"Queue {queue} is retired. `clustermgr queues add` brings it back.")
        if asked.allow is not UNSET and EVERY not in (asked.allow or ()):
            access.close_below(change.tree, queue)
        change.edit(queue, _values(change, asked, queue))
        _share(change, queue, asked)
        return _stored(change, dry_run=dry_run)


def edit_settings(asked: SettingsEdit, actor: User, *, dry_run: bool = False) -> Changed:
    with _changing(actor, dry_run=dry_run) as change:
        values = _given(asked)
        if "scheduler" in values:
            values["kind"] = values.pop("scheduler")
        if "limits" in values:
            limits = values.pop("limits")
            lowered = limits and {name.lower(): most for name, most in limits.items()}
            values["shared_limits"] = merged(change.tree.settings.shared_limits, lowered)
        if "keep_per_gpu" in values:
            kept = change.tree.settings.keep_per_gpu
            values["keep_per_gpu"] = merged(kept, values["keep_per_gpu"])
        if not values:
            raise BadInput("Say what to change, such as the scheduler or preemption.")
        change.edit_settings(values)
        return _stored(change, dry_run=dry_run)


def settings() -> ShownSettings:
    tree = current_tree()
    stored, said = tree.settings, list(about_settings(tree).values())
    return ShownSettings(
        stored.kind, stored.preemption, stored.shared_limits, stored.keep_per_gpu, said
    )


@contextmanager
def _changing(actor: User, *, dry_run: bool) -> Iterator[Change]:
    """A dry run writes too, so that it meets every refusal that the real one would."""
    try:
        with transaction.atomic():
            yield Change(actor)
            transaction.set_rollback(dry_run)
    except ClusterError as error:
        error.field = _KEYS.get(error.field or "", error.field)
        raise


def _stored(change: Change, *, dry_run: bool) -> Changed:
    changed = change.store()
    changed.applied = not dry_run
    return changed


def _given(asked: Struct) -> dict[str, Any]:
    values = ((name, getattr(asked, name)) for name in asked.__struct_fields__)
    return {name: value for name, value in values if value is not UNSET and name != "name"}


def _values(change: Change, asked: QueueEdit, queue: Queue) -> dict[str, Any]:
    """The queue's own fields that the request sets."""
    values = _given(asked)
    for key in sorted(values.keys() & {"share", "maximum"}):
        if values[key] and scheduler_of(change.tree) is Kind.FIFO:
            raise Refused(
                f"The Default Scheduler starts jobs in order, and a {key} would do nothing. "
                "`clustermgr queues settings --scheduler capacity` chooses one that shares.",
                field=key,
            )
    values.pop("share", None)
    if "maximum" in values:
        values["maximum"] = _maximum(values["maximum"] or "")
    if "max_per_user" in values:
        values["max_per_user"] = merged(queue.max_per_user, values["max_per_user"])
    if "idle_gpu_action" in values:
        values["idle_gpu_action"] = values["idle_gpu_action"] or ""
    for key, right in _RIGHTS.items():
        if key in values:
            names = dict.fromkeys(values.pop(key) or ())
            values[f"{right}_users"] = [name for name in names if not name.startswith("@")]
            groups = (_group(change, name[1:], key) for name in names if name.startswith("@"))
            values[f"{right}_groups"] = list(groups)
    return values


def _maximum(text: str) -> str:
    try:
        if re.fullmatch(r"[\d. ]+", text) or re.search(r"memory\s*=\s*[\d.]+\s*(,|]|$)", text):
            raise BadInput(f'"{text}" needs a unit. Give 80%, or gpus=4,cpus=32,memory=64G.')
        return format_amount(parse_amount(text))
    except BadInput as error:
        raise BadInput(str(error), field="maximum") from None


def _share(change: Change, queue: Queue, asked: QueueEdit) -> None:
    if asked.share is UNSET:
        return
    match = re.fullmatch(r"\s*([0-9]{1,3}(?:\.[0-9]{1,6})?)\s*%\s*", asked.share)
    if not match or float(match[1]) > 100:
        raise BadInput(f'"{asked.share}" is not a share from 0% to 100%.', field="share")
    if queue.path == ROOT or queue.on_demand:
        why = "is the whole cluster" if queue.path == ROOT else "takes its share from a template"
        raise BadInput(f"Queue {queue} {why}, so it cannot be given one.", field="share")
    change.give_share(queue, float(match[1]))


def _group(change: Change, name: str, key: str) -> str:
    """A queue is often set up before its people, so an unknown group is made, with a word."""
    namesakes = Group.objects.filter(name__iexact=name)
    if group := namesakes.filter(name=name).first() or namesakes.first():
        return group.name
    if not re.fullmatch(r"[\w.@+-]{1,150}", name):
        raise BadInput(f'"@{name}" is not a group. Put commas between names.', field=key)
    change.warnings.append(
        f"Group {name} is new, and has no members.{People().suggestion('group', name)} "
        f"`clustermgr users edit NAME --group {name}` adds one."
    )
    group = Group.objects.create(name=name)
    audit.record(change.actor, group, None, {"name": name})
    return name
