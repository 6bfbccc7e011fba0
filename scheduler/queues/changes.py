"""The one way in which an administrator's change reaches the stored queues and settings."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

from django.contrib.auth.models import User
from django.db.models import Q
from msgspec import Struct

from clustermgr.accounts import audit
from clustermgr.accounts.permissions import require_administrator
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.units import plural
from jobs.models import JobGroup
from scheduler.models import Queue
from scheduler.models.queues import EVERY, ROOT
from scheduler.policies.config import Kind, Ordering
from scheduler.policies.wording import listed
from scheduler.queues import access, checks, dividing, editing
from scheduler.queues.fields import (
    GROUP_FIELDS,
    SETTINGS_FIELDS,
    STORED_FIELDS,
    check_queue_fields,
    not_default,
)
from scheduler.queues.objections import SETTINGS, objections
from scheduler.queues.placement import may_make_children
from scheduler.queues.readers import scheduler_of, unread_by
from scheduler.queues.statements import MAY_SUBMIT, SHARE, Statement, Statements, about_settings
from scheduler.queues.tree import DEFAULT_QUEUE, Tree, locked_tree

OTHERS_SHOWN = 10
# The fair scheduler preempts only after a time-out, which by YARN's default is never.
FAIR_TIMEOUT_SECONDS = 60


class Changed(Struct):
    applied: bool
    said: list[str]  # what now holds
    warnings: list[str]


class Change:
    """Holds the tree's lock until the caller's transaction ends."""

    def __init__(self, actor: User) -> None:
        require_administrator(actor, "change the queues")
        self.actor, self.stored = actor, locked_tree()
        self.tree = self._copy(deepcopy(list(self.stored.queues.values())), self.stored)
        self.tree.settings = deepcopy(self.stored.settings)
        self._named: dict[str, set[str]] = {}  # the fields that were asked for, by queue
        self.warnings: list[str] = []

    def add(self, parent_path: str, name: str, values: Mapping[str, Any]) -> Queue:
        checks.check_name(name, parent_path)
        parent, path = self.tree.queues[parent_path], f"{parent_path}.{name}"
        old = self.tree.queues.get(path)
        if old and not old.retired:
            raise BadInput(f"There is already a queue {path}.", field="name")
        if parent.ordering == Ordering.FIFO:  # which only a leaf can have
            parent.ordering = Ordering.FAIR.value
        queue = Queue(pk=old.pk if old else None, path=path)  # a retired one's history is kept
        self.tree = self._copy(list((self.tree.queues | {path: queue}).values()), self.tree)
        access.open_like_siblings(self.tree, queue)
        self.edit(queue, values)
        dividing.make_room(self.tree, queue)
        return queue

    def edit(self, queue: Queue, values: Mapping[str, Any]) -> None:
        """Set fields of one of `tree`'s queues, and what must change with them on others."""
        was_retired = queue.retired
        for name, value in values.items():
            setattr(queue, name, value)
        self._named.setdefault(queue.path, set()).update(values)
        check_queue_fields(queue)
        if values.keys() & {"submit_users", "submit_groups"} and not access.is_open(queue):
            access.restrict(self.tree, queue)
            if still_open := access.open_below(self.tree, queue):
                self.warnings.append(
                    f"Everyone may still submit to {listed(still_open)}, below it."
                )
        if queue.path != ROOT and queue.retired and not was_retired:
            dividing.close_gap(self.tree, self.tree.queues[queue.parent_path])
        elif queue.path != ROOT and was_retired and not queue.retired and "capacity" not in values:
            queue.capacity = "1w"  # its siblings have taken what it had
            dividing.make_room(self.tree, queue)

    def give_share(self, queue: Queue, percent: float) -> None:
        self._named.setdefault(queue.path, set()).add("capacity")
        dividing.give_share(self.tree, queue, percent)

    def edit_settings(self, values: Mapping[str, Any]) -> None:
        tree, old = self.tree, scheduler_of(self.tree)
        for name, value in values.items():
            setattr(tree.settings, name, value)
        self._named.setdefault(SETTINGS, set()).update(values)
        if (new := scheduler_of(tree)) is not old:
            dividing.carry_over(tree, old)
            self.warnings += _left_behind(tree, old, new)
        if new is Kind.FAIR and tree.settings.preemption and values.keys() & {"kind", "preemption"}:
            timeouts = (
                (q.min_share_timeout_seconds, q.fair_share_timeout_seconds) for q in tree.in_use()
            )
            if set(timeouts) == {(None, None)}:
                self.edit(tree.queues[ROOT], {"fair_share_timeout_seconds": FAIR_TIMEOUT_SECONDS})

    def rename_group(self, old: str, new: str) -> None:
        """Rules name a group by its text."""

        def renamed(names: list[str]) -> list[str]:
            return list(dict.fromkeys(new if name == old else name for name in names))

        for queue in self.tree.queues.values():
            for field in GROUP_FIELDS:
                if old in getattr(queue, field):
                    setattr(queue, field, renamed(getattr(queue, field)))
                    self._named.setdefault(queue.path, set())
                if field in queue.child_template:
                    queue.child_template[field] = renamed(queue.child_template[field])
        for number, rule in enumerate(self.tree.settings.placement_rules, 1):
            if rule.get("group") == old:
                rule["group"] = new
            if re.search("%(primary|secondary)_group", rule["queue"] or ""):
                self.warnings.append(
                    f"Placement rule {number} names queues after groups, and now looks for {new}."
                )

    def store(self) -> Changed:
        """Raise, naming the field, if what was asked for would not hold."""
        stored, tree = self.stored, self._copy(list(self.tree.queues.values()), self.tree)
        checks.check_tree(tree)
        checks.check_work_is_kept(tree)
        root = tree.queues[ROOT]
        if stored.children(root) and not (tree.children(root) or may_make_children(tree, root)):
            raise Refused("That would leave no queue for jobs. Stop it instead.", field="retired")
        known = {each.text for each in objections(stored)} | set(checks.warnings(stored))
        warnings = list(checks.warnings(tree))
        for path, fields, text in objections(tree):
            if blamed := [field for field in fields if self._was_changed(tree, path, field)]:
                raise BadInput(text, field=blamed[0])
            warnings.append(text)
        self.warnings += [text for text in warnings if text not in known][:OTHERS_SHOWN]
        if _has_a_default(stored) and not _has_a_default(tree):
            self.warnings.append(
                "Jobs that name no queue will be refused, unless their owner has a default one. "
                "`clustermgr queues edit NAME --default-for everyone` gives them one."
            )
        said = list(dict.fromkeys(self._said(tree)))
        if self._named and not said and not _differ(stored, tree):
            said = ["That is how it is already."]
        editing.store(stored, tree, self.actor)
        return Changed(True, said, self.warnings)

    def _was_changed(self, tree: Tree, path: str, field: str) -> bool:
        if field not in self._named.get(path, ()):
            return False
        old, new = (
            each.queues.get(path) if path else each.settings for each in (self.stored, tree)
        )
        return old is None or getattr(old, field) != getattr(new, field)

    def _said(self, tree: Tree) -> Iterator[str]:
        old, new = about_settings(self.stored), about_settings(tree)
        yield from (sentence for key, sentence in new.items() if sentence != old.get(key))
        yield from (f"There is no longer {key}." for key in old if key not in new)
        before, after = Statements(self.stored), Statements(tree)
        others: list[str] = []
        for path, queue in tree.queues.items():
            was = self.stored.queues.get(path)
            is_new = was is None or was.retired
            if queue.retired:
                if not is_new:
                    yield f"Queue {queue} is retired. It takes no new jobs; those it has run on."
            elif path in self._named:
                if was and not is_new:
                    yield from _news(queue, before.of(was), after.of(queue))
                else:
                    yield f"Queue {queue} takes jobs with --queue {path.removeprefix('root.')}."
                    yield from _own(after.of(queue), after.of(tree.queues[queue.parent_path]))
                yield from self._about_earlier_jobs(queue)
            elif was and len(others) <= OTHERS_SHOWN:
                # What it only inherits from the queue that was changed has been said.
                news = set(after.of(queue)) - set(before.of(was))
                others += sorted(each.sentence for each in news if each.name in (SHARE, MAY_SUBMIT))
        yield from others[:OTHERS_SHOWN]
        if others[OTHERS_SHOWN:]:
            yield "Other queues change too: `clustermgr queues` lists them."

    def _about_earlier_jobs(self, queue: Queue) -> Iterator[str]:
        named = self._named[queue.path]
        below = Q(queue__path=queue.path) | Q(queue__path__startswith=f"{queue.path}.")
        groups = JobGroup.objects.filter(below, cluster__ended_at=None)
        limits = ("max_time_seconds", "default_time_seconds", "max_interactive_time_seconds")
        is_timed = any(name in named and getattr(queue, name) for name in limits)
        if is_timed and (count := groups.values("cluster").distinct().count()):
            yield f"The jobs of {plural(count, 'earlier job cluster')} keep their time limits."
        if "max_per_user" in named and queue.max_per_user and groups.filter(running__gt=0).exists():
            yield "Running jobs are not stopped: a user above a cap starts no more until below it."

    @staticmethod
    def _copy(queues: list[Queue], like: Tree) -> Tree:
        return Tree(like.settings, queues, like.labels, like.exemptions)


def _has_a_default(tree: Tree) -> bool:
    """For everyone's jobs that name no queue."""
    usual = tree.queues.get(DEFAULT_QUEUE)
    is_there = usual and not usual.retired and tree.is_leaf(usual)
    return bool(is_there or tree.default_for(EVERY, ()) or tree.settings.placement_rules)


def _differ(old: Tree, new: Tree) -> bool:
    def values(tree: Tree) -> list[dict[str, Any]]:
        queues = (audit.fields_of(queue, *STORED_FIELDS) for queue in tree.queues.values())
        return [audit.fields_of(tree.settings, *SETTINGS_FIELDS), *queues]

    return values(old) != values(new)


def _own(statements: list[Statement], parents: list[Statement]) -> Iterator[str]:
    inherited = {(each.name, each.text) for each in parents if each.name not in (SHARE, MAY_SUBMIT)}
    return (each.sentence for each in statements if (each.name, each.text) not in inherited)


def _news(queue: Queue, old: list[Statement], new: list[Statement]) -> Iterator[str]:
    yield from (each.sentence for each in new if each not in old)
    left = {(each.name, each.cap) for each in new}
    for gone in (each for each in old if (each.name, each.cap) not in left):
        if gone.name == "State":
            yield f"Queue {queue} takes jobs again."
        elif gone.name == MAY_SUBMIT:
            yield f"Queue {queue} names nobody. Each queue below it says who may submit there."
        else:
            yield f'Queue {queue} no longer has the rule "{gone.name}: {gone.text}".'


def _left_behind(tree: Tree, old: Kind, new: Kind) -> Iterator[str]:
    """Shares are carried over. What else the new scheduler does not read is kept, but named."""
    ignored = unread_by(new) - unread_by(old) - {"divides_labels"}
    if new is not Kind.FIFO:
        ignored -= {"capacity", "weight"}
    for name in sorted(ignored):
        if queues := [queue for queue in tree.in_use() if name in not_default(queue)]:
            words = name.replace("_", " ")
            yield f"The {tree.settings} does not read the {words} set on {listed(queues)}."
