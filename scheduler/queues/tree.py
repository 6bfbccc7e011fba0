"""The queues and settings of one revision, in memory."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from django.db import transaction

from clustermgr.core.errors import BadInput, NotFound
from clustermgr.web.queries import Compiled
from jobs.models import JobGroup
from nodes.models import NodeLabel
from scheduler.models.queues import EVERY, ROOT, Queue
from scheduler.models.settings import CapException, SchedulerSettings
from scheduler.policies.caps import caps_in_force
from scheduler.policies.config import DEFAULT_PARTITION, Exemption
from scheduler.policies.wording import listed

DEFAULT_QUEUE = "root.default"
DEFAULT_MEMORY_MIB = 512
NO_LABELS = "-"


class Tree:
    """Shared between threads, so nothing in it may be changed. Its queues need not be saved."""

    def __init__(
        self,
        settings: SchedulerSettings,
        queues: Iterable[Queue],
        labels: Mapping[str, bool],
        exemptions: Mapping[str, Exemption] = {},
    ) -> None:
        self.settings, self.exemptions = settings, exemptions
        self.labels = labels  # whether each is exclusive
        # Parents come first, and retired queues are included.
        self.queues = {q.path: q for q in sorted(queues, key=lambda q: q.path.split("."))}
        self._children: dict[str, list[Queue]] = defaultdict(list)
        for queue in self.queues.values():
            self._children[queue.parent_path].append(queue)

    def in_use(self) -> list[Queue]:
        return [queue for queue in self.queues.values() if not queue.retired]

    def children(self, queue: Queue, *, retired: bool = False) -> list[Queue]:
        return [q for q in self._children.get(queue.path, ()) if retired or not q.retired]

    def is_leaf(self, queue: Queue) -> bool:
        below = self._children.get(queue.path, ())
        if queue.path == ROOT or queue.makes_children:
            return False
        return not any(queue.retired or not child.retired for child in below)

    def lineage(self, queue: Queue) -> Iterator[Queue]:
        """The queue, then its ancestors up to root."""
        yield queue
        while queue.path != ROOT:
            queue = self.queues[queue.parent_path]
            yield queue

    def subtree(self, queue: Queue) -> Iterator[Queue]:
        """The queue, then all below it. Retired ones are included."""
        yield queue
        for child in self.children(queue, retired=True):
            yield from self.subtree(child)

    def inherited(self, queue: Queue, field: str, default: Any = None) -> Any:
        values = (getattr(ancestor, field) for ancestor in self.lineage(queue))
        return next((value for value in values if value not in (None, "")), default)

    def stopped_at(self, queue: Queue) -> Queue | None:
        return next((ancestor for ancestor in self.lineage(queue) if ancestor.stopped), None)

    def default_memory_mib(self, queue: Queue) -> int:
        return self.inherited(queue, "default_memory_mib", DEFAULT_MEMORY_MIB)

    def max_lifetime_seconds(self, queue: Queue) -> int | None:
        return self.inherited(queue, "max_lifetime_seconds") or None

    def lifetime_seconds(self, queue: Queue) -> int | None:
        limits = (
            self.inherited(queue, "default_lifetime_seconds"),
            self.max_lifetime_seconds(queue),
        )
        return min(filter(None, limits), default=None)

    def max_time_seconds(self, queue: Queue, *, interactive: bool = False) -> int | None:
        limits = [ancestor.max_time_seconds for ancestor in self.lineage(queue)]
        if interactive:
            limits += [ancestor.max_interactive_time_seconds for ancestor in self.lineage(queue)]
        return min(filter(None, limits), default=None)

    def default_time_seconds(self, queue: Queue, *, interactive: bool = False) -> int | None:
        longest = self.max_time_seconds(queue, interactive=interactive)
        return min(
            filter(None, (self.inherited(queue, "default_time_seconds"), longest)), default=None
        )

    def idle_gpu_rule(self, queue: Queue) -> tuple[int, bool] | None:
        """For how many seconds a job may leave its GPUs idle, and whether it is only warned."""
        seconds = self.inherited(queue, "idle_gpu_time_seconds")
        return (seconds, self.inherited(queue, "idle_gpu_action") == "warn") if seconds else None

    @cached_property
    def has_caps(self) -> bool:
        return bool(self.exemptions) or any(queue.max_per_user for queue in self.queues.values())

    def caps_on(self, queue: Queue, user: str | None) -> dict[str, Mapping[str, int]]:
        """The caps that bind a user's jobs in the queue, by the queue over which each holds."""
        stated = [(ancestor.path, ancestor.max_per_user) for ancestor in self.lineage(queue)]
        return caps_in_force(reversed(stated), self.exemptions.get(user or ""), time.time())

    @cached_property
    def defaults(self) -> list[Queue]:
        """The queues that are someone's default."""
        leaves = filter(self.is_leaf, self.in_use())
        return [leaf for leaf in leaves if leaf.default_for_users or leaf.default_for_groups]

    def default_for(self, user: str, groups: Sequence[str]) -> Queue | None:
        """By name, then by the group joined first, then everyone's."""
        candidates = (
            *(queue for queue in self.defaults if user in queue.default_for_users),
            *(q for group in groups for q in self.defaults if group in q.default_for_groups),
            *(queue for queue in self.defaults if EVERY in queue.default_for_users),
        )
        return candidates[0] if candidates else None

    def accessible_labels(self, queue: Queue) -> list[str]:
        return split_labels(self.inherited(queue, "labels", EVERY))

    def may_use_label(self, queue: Queue, label: str) -> bool:
        return not {EVERY, label}.isdisjoint(self.accessible_labels(queue))

    def default_label(self, queue: Queue) -> str | None:
        label = self.inherited(queue, "default_label")
        return label if label and self.may_use_label(queue, label) else None

    def partitions_for(self, label: str | None) -> frozenset[str]:
        """Where a job may run: on its label's nodes, or on unlabelled ones and those that lend."""
        lenders = (name for name, exclusive in self.labels.items() if not exclusive)
        return frozenset([label] if label else [DEFAULT_PARTITION, *lenders])

    def grants(self, queue: Queue, right: str, user: str, groups: Collection[str]) -> bool:
        """Whether the queue or an ancestor gives the right to "submit" or to "administer"."""
        return any(
            not {EVERY, user}.isdisjoint(getattr(ancestor, f"{right}_users"))
            or not {EVERY, *groups}.isdisjoint(getattr(ancestor, f"{right}_groups"))
            for ancestor in self.lineage(queue)
        )

    def lookup(self, name: str, *, retired: bool = False) -> Queue | None:
        """Find a queue by its path, with or without "root.", or by a unique end of its path."""
        for path in (name, f"{ROOT}.{name}"):
            if (queue := self.queues.get(path)) and (retired or not queue.retired):
                return queue
        matches = [
            queue
            for queue in self.queues.values()
            if queue.path.endswith(f".{name}") and (retired or not queue.retired)
        ]
        if len(matches) > 1:
            raise BadInput(
                f'"{name}" could be {listed(matches, "or")}. Give the whole path.', field="queue"
            )
        return matches[0] if matches else None

    def find(self, name: str) -> Queue:
        """As `lookup`, but a retired queue is found too if no other has the name."""
        if queue := self.lookup(name) or self.lookup(name, retired=True):
            return queue
        raise NotFound(f'There is no queue "{name}".{self.choices()}', field="queue")

    def choices(self) -> str:
        """A sentence to follow a refusal."""
        leaves = [queue for queue in self.in_use() if self.is_leaf(queue)]
        return f" Jobs can go in {listed(leaves, 'or')}." if leaves else ""


def split_labels(text: str) -> list[str]:
    return [name for name in map(str.strip, text.split(",")) if name not in ("", NO_LABELS)]


def read_tree() -> Tree:
    """The stored tree, as the caller's own copy. A new installation gets its first queues here."""
    # The revision is read first, so that a tree is never older than its number.
    settings = SchedulerSettings.load()
    queues = list(Queue.objects.all())
    if not queues:
        with transaction.atomic():
            root, _ = Queue.objects.get_or_create(path=ROOT, defaults={"submit_users": [EVERY]})
            Queue.objects.get_or_create(path=DEFAULT_QUEUE, defaults={"parent": root})
        return read_tree()
    exceptions = CapException.objects.values_list("user__username", "caps", "until")
    exemptions = {
        user: Exemption(caps, until.timestamp() if until else math.inf)
        for user, caps, until in exceptions
    }
    labels = dict(NodeLabel.objects.values_list("name", "exclusive"))
    return Tree(settings, queues, labels, exemptions)


def locked_tree() -> Tree:
    """The stored tree, which nobody else can change until the transaction ends."""
    SchedulerSettings.objects.select_for_update().get_or_create(pk=1)
    return read_tree()


_REVISION = Compiled(SchedulerSettings.objects.values_list("revision", flat=True))
_latest: Tree | None = None


def current_tree() -> Tree:
    """The stored tree, at the cost of one small query while it is unchanged."""
    global _latest
    tree = _latest
    if tree is None or tree.settings.revision != _REVISION.first():
        tree = _latest = read_tree()
    return tree


def find(name: str) -> Queue:
    """A queue by any of its names, as a row that the caller may change and save."""
    return Queue.objects.get(pk=current_tree().find(name).pk)


def paths_with_work() -> set[str]:
    """The queues that hold jobs that have not ended."""
    groups = JobGroup.objects.filter(cluster__ended_at=None)
    return set(groups.values_list("queue__path", flat=True).distinct())


def shown_paths(tree: Tree) -> set[str]:
    """The queues in use, and the retired ones that still hold work, with their ancestors."""
    shown = {queue.path for queue in tree.in_use()}
    if len(shown) < len(tree.queues):
        for path in (paths_with_work() & tree.queues.keys()) - shown:
            shown.update(ancestor.path for ancestor in tree.lineage(tree.queues[path]))
    return shown
