"""Making a restriction on who may submit hold. A right on any queue above would undo it.

These change the queues of the tree that they are given, which must be the caller's own copy.
"""

from itertools import pairwise

from scheduler.models.queues import EVERY, Queue
from scheduler.queues.placement import may_make_children
from scheduler.queues.tree import Tree


def is_open(queue: Queue) -> bool:
    return EVERY in queue.submit_users or EVERY in queue.submit_groups


def restrict(tree: Tree, queue: Queue) -> None:
    """Take * off the queues above it, and give it to the others that had it from them."""
    was_open = False
    for ancestor, on_the_way in pairwise(reversed(list(tree.lineage(queue)))):
        was_open = was_open or is_open(ancestor)
        if was_open:
            _close(ancestor)
            for child in tree.children(ancestor, retired=True):
                if child is not on_the_way:
                    _open(child)
            if may_make_children(tree, ancestor):
                ancestor.child_template = ancestor.child_template | {"submit_users": [EVERY]}


def open_below(tree: Tree, queue: Queue) -> list[Queue]:
    return [below for below in tree.subtree(queue) if is_open(below) and not below.retired]


def close_below(tree: Tree, queue: Queue) -> None:
    for below in tree.subtree(queue):
        _close(below)
        if EVERY in below.child_template.get("submit_users", ()):
            below.child_template = below.child_template | {"submit_users": []}


def open_like_siblings(tree: Tree, queue: Queue) -> None:
    """For a new queue that names nobody, where `restrict` has moved * down from its parent."""
    siblings = tree.children(tree.queues[queue.parent_path])
    if any(map(is_open, siblings)) and not any(map(is_open, tree.lineage(queue))):
        _open(queue)


def _open(queue: Queue) -> None:
    if not is_open(queue):
        queue.submit_users = [EVERY, *queue.submit_users]


def _close(queue: Queue) -> None:
    queue.submit_users = [name for name in queue.submit_users if name != EVERY]
    queue.submit_groups = [name for name in queue.submit_groups if name != EVERY]
