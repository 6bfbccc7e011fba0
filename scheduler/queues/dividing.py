"""Giving one queue a share, with the arithmetic on its siblings done for it.

These change the queues of the tree that they are given, which must be the caller's own copy.
"""

from collections.abc import Sequence

from clustermgr.core.errors import BadInput
from clustermgr.core.resources import Resources
from scheduler import registered_nodes
from scheduler.models import Queue
from scheduler.policies.amounts import Unit
from scheduler.policies.config import Kind
from scheduler.policies.shares import divide
from scheduler.policies.vectors import vector
from scheduler.queues.notation import format_number, parse_amount, units_of
from scheduler.queues.readers import scheduler_of
from scheduler.queues.tree import Tree

_DIGITS = 6


def give_share(tree: Tree, queue: Queue, percent: float) -> None:
    """Of its parent's. Siblings keep what they were given, as far as that leaves room."""
    parent = tree.queues[queue.parent_path]
    family = _declared(tree, parent)
    others = [sibling for sibling in family if sibling is not queue]
    if not others and percent < 100 and not parent.makes_children:
        raise BadInput(
            f"Queue {queue} is the only one below {parent}, so it gets all of that. "
            "Add the others first.",
            field="share",
        )
    is_fair = scheduler_of(tree) is Kind.FAIR
    until_now = others if queue.pk is None else family
    if is_fair:
        _weights_to_capacities(until_now)
    _fit(parent, others, 100 - percent, until_now)
    queue.capacity = _percent(percent)
    for ancestor in tree.lineage(parent):
        ancestor.divides_labels = True
    if is_fair:
        _capacities_to_weights(family)


def make_room(tree: Tree, queue: Queue) -> None:
    """For a queue that joins its siblings with a weight: see that it gets something."""
    others = [each for each in _declared(tree, tree.queues[queue.parent_path]) if each is not queue]
    is_capacity = scheduler_of(tree) is Kind.CAPACITY
    if is_capacity and _is_in(queue, Unit.WEIGHT) and percent_taken(others) >= 100 - 0.05:
        percent = 100 / (len(others) + 1)
        _fit(tree.queues[queue.parent_path], others, 100 - percent, others)
        queue.capacity = _percent(percent)


def close_gap(tree: Tree, parent: Queue) -> None:
    """Once a queue is retired, its siblings' percentages add up again."""
    family = _declared(tree, parent)
    if family and all(_is_in(queue, Unit.PERCENT) for queue in family):
        _fit(parent, family, 100, family)


def carry_over(tree: Tree, old: Kind) -> None:
    """On leaving a scheduler, state its shares in the other's terms too."""
    for family in filter(None, (_declared(tree, parent) for parent in tree.in_use())):
        if old is Kind.CAPACITY:
            _capacities_to_weights(family)
        elif old is Kind.FAIR:
            _weights_to_capacities(family)


def percent_taken(queues: Sequence[Queue]) -> float:
    parts = (parse_amount(queue.capacity).cpus for queue in queues if _is_in(queue, Unit.PERCENT))
    return sum(part.value for part in parts if part)


def _fit(parent: Queue, queues: Sequence[Queue], percent: float, family: Sequence[Queue]) -> None:
    """Have the queues take so much between them, in the proportions that they have in `family`.

    Weights take what percentages leave, so while there is some left nothing has to change.
    """
    relative = [q for q in queues if _is_in(q, Unit.PERCENT) or _is_in(q, Unit.WEIGHT)]
    has_weights = parent.makes_children or any(_is_in(queue, Unit.WEIGHT) for queue in relative)
    taken = percent_taken(relative)
    if taken < percent if has_weights else abs(taken - percent) < 1e-9:
        return
    had = dict(zip((queue.path for queue in family), _by_capacity(family), strict=True))
    for queue, part in zip(relative, _normalized([had[q.path] for q in relative]), strict=True):
        queue.capacity = _percent(percent * part)


def _capacities_to_weights(queues: Sequence[Queue]) -> None:
    parts = _by_capacity(queues)
    if not _agree(parts, _by_weight(queues)):
        for queue, part in zip(queues, parts, strict=True):
            queue.weight = round(part * len(queues), _DIGITS)  # 1 is still an equal share


def _weights_to_capacities(queues: Sequence[Queue]) -> None:
    if not _agree(_by_capacity(queues), _by_weight(queues)):
        for queue in queues:
            queue.capacity = f"{format_number(queue.weight)}w"


def _by_capacity(queues: Sequence[Queue]) -> list[float]:
    amounts = [parse_amount(queue.capacity) for queue in queues]
    size = Resources(1, 1, 1)
    if any(Unit.ABSOLUTE in units_of(amount) for amount in amounts):
        size = sum(registered_nodes.partition_sizes().values(), Resources()) or size
    columns = [
        [each / total for each in divide(total, [amount.parts[r] for amount in amounts])]
        for r, total in enumerate(vector(size))
        if total
    ]
    return _normalized([max(parts) for parts in zip(*columns, strict=True)])


def _by_weight(queues: Sequence[Queue]) -> list[float]:
    return _normalized([queue.weight for queue in queues])


def _normalized(figures: Sequence[float]) -> list[float]:
    total = sum(figures)
    return [figure / total if total else 1 / len(figures) for figure in figures]


def _agree(these: Sequence[float], those: Sequence[float]) -> bool:
    return all(abs(one - other) < 1e-5 for one, other in zip(these, those, strict=True))


def _declared(tree: Tree, parent: Queue) -> list[Queue]:
    return [child for child in tree.children(parent) if not child.on_demand]


def _is_in(queue: Queue, unit: Unit) -> bool:
    amount = parse_amount(queue.capacity)
    return all(amount.parts) and units_of(amount) == {unit} and len(set(amount.parts)) == 1


def _percent(value: float) -> str:
    return f"{format_number(round(value, _DIGITS))}%"
