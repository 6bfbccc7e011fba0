"""Placement rules: which queue a submission goes to, and queues made on demand."""

import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import msgspec
from django.db import transaction
from msgspec import Meta, Struct

from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.specs import Name, Strict
from scheduler.models.queues import ROOT, Queue
from scheduler.models.settings import SchedulerSettings
from scheduler.queues.tree import DEFAULT_QUEUE, Tree, locked_tree, paths_with_work

QUEUE_NAME = re.compile(r"\w[\w@+$-]*")
VARIABLE = re.compile(r"%(specified|user|primary_group|secondary_group|application)")
SPECIFIED = "%specified"
MAX_RULES = 10_000
MAX_PATH_LENGTH = 255
MAX_DEPTH = 20
MAX_QUEUES = 5000

Target = Annotated[str, Meta(pattern=r"\A[\w@+$%.-]{1,255}\Z")]


class Rule(Strict):
    """Applies to a submission that matches each of user, group and application that it names."""

    queue: Target | None  # may hold variables; None refuses the submission
    user: Name | None = None
    group: Name | None = None
    application: Name | None = None  # the job cluster's name
    create: bool = False  # make the queue if it is missing
    create_parent: bool = True  # and then its parent too
    otherwise: Literal["skip", "reject", "default"] = "skip"  # if it is no leaf after all


class Submitter(Struct, frozen=True):
    user: str
    groups: Sequence[str]  # the primary group first
    application: str


def parse_rules(stored: Any) -> list[Rule]:
    try:
        return msgspec.convert(stored, Annotated[list[Rule], Meta(max_length=MAX_RULES)])
    except msgspec.ValidationError as error:
        raise BadInput(f"The placement rules are wrong: {error}.") from None


def place(tree: Tree, rules: Sequence[Rule], who: Submitter, asked: str | None) -> str:
    """The path of the submission's queue, which may have yet to be made."""
    for number, rule in enumerate(rules, 1):
        if not _applies(rule, who, asked):
            continue
        if rule.queue is None:
            if asked and not tree.lookup(asked):
                _existing(
                    tree, asked
                )  # a misspelt name is the likelier cause, and the better message
            wanted = f'in queue "{asked}"' if asked else "that name no queue"
            raise Refused(
                f"Placement rule {number} refuses jobs of {who.user} {wanted}.{tree.choices()}",
                field="queue",
            )
        names = list(_targets(rule.queue, who, asked))
        for name in names:
            if path := usable_path(tree, name, rule):
                return path
        if rule.otherwise == "reject":
            return _existing(tree, names[0] if names else rule.queue)
        if rule.otherwise == "default":
            return _existing(tree, DEFAULT_QUEUE)
    if not asked and not tree.lookup("default"):
        raise Refused(f"Name a queue, as there is no default one.{tree.choices()}", field="queue")
    path = usable_path(tree, asked, Rule(SPECIFIED, create=True)) if asked else None
    if path and nearest_in_use(tree, path).makes_children:
        return path
    return _existing(tree, asked or "default")


def _existing(tree: Tree, name: str) -> str:
    queue = tree.find(name)
    if queue.retired:
        raise Refused(f"Queue {queue} is retired.{tree.choices()}", field="queue")
    return queue.path


def _applies(rule: Rule, who: Submitter, asked: str | None) -> bool:
    return (
        rule.user in (None, who.user)
        and rule.group in (None, *who.groups)
        and rule.application in (None, who.application)
        and bool(asked or SPECIFIED not in (rule.queue or ""))
    )


def _targets(template: str, who: Submitter, asked: str | None) -> Iterator[str]:
    """The names that a rule's queue can stand for: several only with %secondary_group."""
    if "%primary_group" in template and not who.groups:
        return
    for secondary in who.groups[1:] if "%secondary_group" in template else [""]:
        values = {
            "specified": asked or "",
            "user": _as_name(who.user),
            "primary_group": _as_name(who.groups[0]) if who.groups else "",
            "secondary_group": _as_name(secondary),
            "application": _as_name(who.application),
        }
        pieces = VARIABLE.split(template)
        yield "".join(values[piece] if at % 2 else piece for at, piece in enumerate(pieces))


def _as_name(text: str) -> str:
    return re.sub(r"[^\w@+$-]", "_", text.replace(".", "_dot_"))


def usable_path(tree: Tree, name: str, rule: Rule) -> str | None:
    if queue := tree.lookup(name):
        return queue.path if tree.is_leaf(queue) else None
    above, _, last = name.rpartition(".")
    parent = tree.lookup(above or ROOT)
    if not rule.create or not (parent or rule.create_parent):
        return None
    path = f"{parent.path}.{last}" if parent else f"{ROOT}.{name.removeprefix(f'{ROOT}.')}"
    return path if _can_make(tree, path) else None


def nearest_in_use(tree: Tree, path: str) -> Queue:
    """The queue, or the one below which it would be made."""
    while (queue := tree.queues.get(path)) is None or queue.retired:
        path = path.rpartition(".")[0]
    return queue


def may_make_children(tree: Tree, queue: Queue) -> bool:
    is_fair = tree.settings.kind == SchedulerSettings.Kind.FAIR
    return queue.makes_children or (is_fair and not tree.is_leaf(queue))


def _can_make(tree: Tree, path: str) -> bool:
    parent, names = nearest_in_use(tree, path), path.split(".")
    return (
        may_make_children(tree, parent)
        and len(path) <= MAX_PATH_LENGTH
        and len(names) <= min(MAX_DEPTH, parent.path.count(".") + 3)  # at most two new levels
        and all(QUEUE_NAME.fullmatch(name) for name in names)
    )


def made_below(parent: Queue, name: str, *, is_leaf: bool) -> Queue:
    """A queue as its parent makes them, not yet saved."""
    handed_on = {"makes_children": True, "child_template": parent.child_template}
    fields = parent.child_template if is_leaf else handed_on
    return Queue(path=f"{parent.path}.{name}", on_demand=True, **fields)


@transaction.atomic
def make(path: str) -> None:
    """Make a queue that `place` chose, or bring it back from retirement."""
    tree = locked_tree()
    parent = nearest_in_use(tree, path)
    if parent.path == path:
        return  # another submission was first
    if not _can_make(tree, path):
        raise Refused(f"Queue {parent} has just changed, so {path} was not made. Submit again.")
    _make_room(tree, parent)
    for name in path.removeprefix(f"{parent.path}.").split("."):
        queue = made_below(parent, name, is_leaf=f"{parent.path}.{name}" == path)
        queue.parent = parent
        if retired := tree.queues.get(queue.path):
            queue.pk = retired.pk
        queue.save()
        parent = queue


def _make_room(tree: Tree, parent: Queue) -> None:
    """At a limit, queues made on demand that have fallen idle give way."""
    made = [child for child in tree.children(parent) if child.on_demand]
    room = min(parent.max_children - len(made), MAX_QUEUES - len(tree.in_use()))
    if room > 0:
        return
    busy = paths_with_work()
    idle = [child.pk for child in made if tree.is_leaf(child) and child.path not in busy]
    if room + len(idle) <= 0:
        raise Refused(
            f"Queue {parent} has {len(made):,} queues made on demand, and may have no more. "
            "Submit to one that exists.",
            field="queue",
        )
    Queue.objects.filter(pk__in=idle).update(retired=True)
