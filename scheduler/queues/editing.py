"""Replacing the stored tree with another, and saying what that changes."""

from collections.abc import Iterator
from copy import copy
from itertools import groupby
from typing import Any, Literal

import msgspec
from django.contrib.auth.models import User
from django.db.models import Model
from msgspec import Struct

from clustermgr.accounts import audit
from nodes import labels
from nodes.models import NodeLabel
from scheduler.models.queues import ROOT, LabelUse, Queue
from scheduler.queues import placement
from scheduler.queues.checks import labels_named
from scheduler.queues.fields import (
    FILE_SETTINGS,
    QUEUE_FIELDS,
    SETTINGS_FIELDS,
    STORED_FIELDS,
    not_default,
)
from scheduler.queues.tree import Tree, paths_with_work, read_tree


class QueueChange(Struct, frozen=True):
    action: Literal["add", "change", "retire"]
    subject: str  # "queue root.ml", "label gpu" or "settings"
    details: list[str] = []


def merged(stored: Tree, wanted: Tree) -> Tree:
    """The wanted queues, with the stored ones that they leave out retired."""
    settings = copy(stored.settings)
    for name in FILE_SETTINGS:
        setattr(settings, name, getattr(wanted.settings, name))
    queues = dict(wanted.queues)
    for path, old in stored.queues.items():
        if path in queues:
            continue
        parent = queues[old.parent_path]
        # No file names a queue made on demand. It stays while its parent would make it again.
        if old.on_demand and not old.retired and _still_makes(stored, wanted, parent):
            queues[path] = placement.made_below(parent, old.name, is_leaf=not old.makes_children)
        else:
            queues[path] = copy(old)
            queues[path].retired = True
    new_labels = {name: True for queue in wanted.in_use() for name in labels_named(queue)}
    return Tree(settings, queues.values(), {**new_labels, **stored.labels}, stored.exemptions)


def _still_makes(stored: Tree, wanted: Tree, parent: Queue) -> bool:
    same_kind = stored.settings.kind == wanted.settings.kind
    return same_kind and not parent.retired and placement.may_make_children(wanted, parent)


def differences(old: Tree, new: Tree) -> Iterator[QueueChange]:
    if details := _changed(old.settings, new.settings, FILE_SETTINGS):
        yield QueueChange("change", "settings", details)
    for name in sorted(new.labels.keys() - old.labels.keys()):
        yield QueueChange("add", f"label {name}", ["exclusive"])
    busy = paths_with_work()
    for path, queue in new.queues.items():
        before, subject = old.queues.get(path), f"queue {path}"
        if queue.retired:
            if before and not before.retired:
                yield QueueChange("retire", subject, ["its jobs run on"] if path in busy else [])
        elif before is None or before.retired:
            values = not_default(queue).items()
            yield QueueChange("add", subject, [f"{name} {_shown(value)}" for name, value in values])
        elif details := _changed(before, queue, [*QUEUE_FIELDS, "on_demand"]):
            yield QueueChange("change", subject, details)


def _changed(old: Model, new: Model, names: list[str]) -> list[str]:
    return [
        f"{name} {_shown(getattr(old, name))} -> {_shown(getattr(new, name))}"
        for name in names
        if getattr(old, name) != getattr(new, name)
    ]


def _shown(value: Any) -> str:
    match value:
        case None | "" | [] | {} if not value:
            return "none"
        case str():
            return value
        case float():
            return f"{value:g}"
        case [str(), *_]:
            return ",".join(value)
    return msgspec.json.encode(value).decode()


def store(stored: Tree, new: Tree, actor: User | None = None) -> None:
    """Write a checked tree over the one that `locked_tree` gave, and put the changes on record."""
    for name in new.labels.keys() - stored.labels.keys():
        labels.add(name, actor=actor)
    by_depth = sorted(new.queues.values(), key=lambda queue: queue.path.count("."))
    for _, level in groupby(by_depth, key=lambda queue: queue.path.count(".")):
        queues = list(level)
        for queue in queues:
            queue.parent = None if queue.path == ROOT else new.queues[queue.parent_path]
        Queue.objects.bulk_create(
            queues,
            batch_size=500,
            update_conflicts=True,
            unique_fields=["path"],
            update_fields=STORED_FIELDS,
        )
    record_label_uses()
    new.settings.save(update_fields=SETTINGS_FIELDS)  # which also raises the revision
    before, after = (audit.fields_of(tree.settings, *SETTINGS_FIELDS) for tree in (stored, new))
    audit.record(actor, new.settings, before, after)
    for path, queue in new.queues.items():
        if old := stored.queues.get(path):
            before, after = (audit.fields_of(row, *STORED_FIELDS) for row in (old, queue))
            audit.record(actor, queue, before, after)
        else:
            audit.record(actor, queue, None, not_default(queue))


def record_label_uses() -> None:
    tree = read_tree()
    LabelUse.objects.all().delete()
    ids = dict(NodeLabel.objects.values_list("name", "pk"))
    LabelUse.objects.bulk_create(
        LabelUse(queue=queue, label_id=ids[name])
        for queue in tree.in_use()
        for name in labels_named(queue)
    )
