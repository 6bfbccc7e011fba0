"""From a file to the stored tree, all or nothing, and back."""

import re
from collections.abc import Iterator
from types import ModuleType
from xml.etree import ElementTree

import msgspec
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Model
from msgspec import Struct

from clustermgr.accounts.permissions import require_administrator
from clustermgr.core.errors import BadInput
from clustermgr.web.xml import parse_xml
from scheduler.models import Queue
from scheduler.policies.config import Kind, Ordering
from scheduler.policies.wording import listed
from scheduler.queue_files import capacity, fair
from scheduler.queue_files.draft import OWN_PREFIX, Draft
from scheduler.queues import checks, editing
from scheduler.queues.editing import QueueChange
from scheduler.queues.fields import FILE_SETTINGS, QUEUE_FIELDS
from scheduler.queues.objections import objections
from scheduler.queues.tree import Tree, locked_tree, read_tree

SETTINGS = "settings"
_OWN_RULES = {
    "max_per_user": "caps per user",
    "max_time_seconds": "longest run time",
    "default_time_seconds": "default run time",
    "max_interactive_time_seconds": "longest shell",
    "idle_gpu_time_seconds": "rule on idle GPUs",
    "default_for_users": "default users",
    "default_for_groups": "default groups",
    "default_memory_mib": "default memory",
    "divides_labels": "shares of labelled nodes",
}
NO_QUEUES = "root.queues"  # an export says with this key of ours that the empty list is meant
_BEFORE_THE_TEXT = b"\xef\xbb\xbf\xfe\xff\0 \t\r\n"  # byte order marks and blanks
_JSON = re.compile(rb'\{|\[[\s\0]*[\[\]{"]')


class Imported(Struct):
    scheduler: str
    applied: bool
    changes: list[QueueChange]
    not_honoured: list[str]
    warnings: list[str]


@transaction.atomic
def import_file(data: bytes, actor: User, *, dry_run: bool = False) -> Imported:
    """Make the queues those of the file, and switch to the scheduler that it is for."""
    require_administrator(actor, "import queues")
    draft = read_file(data)
    wanted = Tree(draft.settings, draft.queues.values(), {})
    checks.check_fields(wanted)
    stored = locked_tree()
    new = editing.merged(stored, wanted)
    checks.check_tree(new)
    checks.check_work_is_kept(new)
    if NO_QUEUES not in draft.own_keys:
        checks.check_some_queue_is_left(stored, new)
    changes = list(editing.differences(stored, new))
    warnings = [*draft.warnings, *_dropped_rules(stored, new), *_yarns_defaults(new)]
    warnings += [*checks.warnings(new), *(each.text for each in objections(new))]
    if changes:
        # A dry run writes too, so that it meets every refusal that the real one would.
        editing.store(stored, new, actor)
        transaction.set_rollback(dry_run)
    not_honoured = list(dict.fromkeys(draft.not_honoured))
    return Imported(new.settings.kind, not dry_run, changes, not_honoured, warnings)


def _dropped_rules(stored: Tree, new: Tree) -> Iterator[str]:
    advice = "`clustermgr queues export` writes a file that keeps such rules."
    for field, what in _OWN_RULES.items():
        had = (queue for queue in stored.in_use() if getattr(queue, field))
        kept = (new.queues[queue.path] for queue in had)
        if lost := [queue for queue in kept if queue.retired or not getattr(queue, field)]:
            yield f"The file drops the {what} of {listed(lost)}. {advice}"
    if lost_limits := stored.settings.shared_limits.keys() - new.settings.shared_limits.keys():
        yield f"The file drops the limit on {listed(sorted(lost_limits))}. {advice}"
    if stored.settings.keep_per_gpu and not new.settings.keep_per_gpu:
        yield f"The file drops the room kept for free GPUs. {advice}"


def _yarns_defaults(tree: Tree) -> Iterator[str]:
    """They are not those of a queue that is added here."""
    if tree.settings.kind != Kind.CAPACITY:
        return
    leaves = [queue for queue in tree.in_use() if tree.is_leaf(queue)]
    if queues := [leaf for leaf in leaves if leaf.ordering == Ordering.FIFO]:
        yield (
            f"In {listed(queues)}, jobs start in order of arrival, as by YARN's default. "
            "With ordering-policy=fair, users take turns."
        )
    if leaves[1:] and (queues := [leaf for leaf in leaves if leaf.user_limit_factor == 1]):
        yield (
            f"In {listed(queues)}, one user stops at the queue's guarantee even on an idle "
            "cluster, as by YARN's default. user-limit-factor=-1 lifts that."
        )


def read_file(data: bytes) -> Draft:
    element = _parse(data)
    formats = {form.ROOT_TAG: form for form in (capacity, fair)}
    if element.tag not in formats:
        raise BadInput(
            f"The file starts with <{element.tag}>. A capacity-scheduler.xml starts with "
            f"<{capacity.ROOT_TAG}>, and a fair-scheduler.xml with <{fair.ROOT_TAG}>."
        )
    draft = formats[element.tag].read(element)
    for key, text in draft.own_keys.items():
        if key != NO_QUEUES:
            _apply_own_key(draft, key, text)
    return draft


def _parse(data: bytes) -> ElementTree.Element:
    try:
        return parse_xml(data)
    except BadInput:
        text = data.lstrip(_BEFORE_THE_TEXT)
        if text.startswith(b"<"):
            raise
    what = "empty" if not text else "JSON, not XML" if _JSON.match(text) else "not XML"
    raise BadInput(
        f"The file is {what}. Queues are imported from YARN's capacity-scheduler.xml or "
        "fair-scheduler.xml; `clustermgr queues export` prints one to start from."
    )


def _apply_own_key(draft: Draft, key: str, text: str) -> None:
    subject, _, name = key.rpartition(".")
    row = draft.settings if subject == SETTINGS else draft.queues.get(subject)
    if row is None or name not in (FILE_SETTINGS if subject == SETTINGS else QUEUE_FIELDS):
        draft.not_honoured.append(f"{OWN_PREFIX}.{key}: there is no such queue or field")
        return
    try:
        setattr(row, name, msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError):
        raise BadInput(f'{OWN_PREFIX}.{key}: "{text[:100]}" is not a JSON value.') from None


def export_file() -> tuple[str, bytes]:
    """The name and content of a file that imports to the stored tree."""
    stored = read_tree()
    declared: dict[str, Queue] = {}
    for queue in stored.in_use():
        if not queue.on_demand:
            declared |= {ancestor.path: ancestor for ancestor in stored.lineage(queue)}
    tree = Tree(stored.settings, declared.values(), stored.labels)
    is_fair = tree.settings.kind == Kind.FAIR
    form = fair if is_fair else capacity
    own_keys = dict(_lost_in(form, tree))
    if not is_fair and len(tree.queues) == 1:
        own_keys[NO_QUEUES] = "[]"
    name = "fair-scheduler.xml" if is_fair else "capacity-scheduler.xml"
    return name, _serialized(form.write(tree, own_keys))


def _lost_in(form: ModuleType, tree: Tree) -> Iterator[tuple[str, str]]:
    """What YARN's keys fail to say about the tree, found by reading them back."""
    draft = form.read(form.write(tree, {}))
    rows: list[tuple[str, Model, Model, list[str]]] = [
        (SETTINGS, tree.settings, draft.settings, FILE_SETTINGS),
        *((path, queue, draft.queues[path], QUEUE_FIELDS) for path, queue in tree.queues.items()),
    ]
    for subject, row, read_back, names in rows:
        for name in names:
            if getattr(row, name) != getattr(read_back, name):
                yield f"{subject}.{name}", msgspec.json.encode(getattr(row, name)).decode()


def _serialized(element: ElementTree.Element) -> bytes:
    ElementTree.indent(element)
    return ElementTree.tostring(element, encoding="utf-8", xml_declaration=True) + b"\n"
