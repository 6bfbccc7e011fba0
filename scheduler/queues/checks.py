"""The rules for a whole queue tree. Imported files and edits in the admin both pass them."""

from collections.abc import Iterator

from clustermgr.core.errors import BadInput, Refused
from scheduler.models.queues import EVERY, ROOT, Queue
from scheduler.policies.amounts import Amount, Part, Unit
from scheduler.policies.config import DEFAULT_PARTITION, Kind, Ordering
from scheduler.policies.vectors import RESOURCES
from scheduler.policies.wording import amount_text, listed
from scheduler.queues import placement
from scheduler.queues.fields import check_queue_fields, check_settings_fields
from scheduler.queues.notation import format_number, format_part, parse_amount
from scheduler.queues.tree import Tree, paths_with_work, split_labels

PERCENT_TOLERANCE = 0.05  # three times 33.333 is 100


def check_name(name: str, parent_path: str) -> None:
    if not placement.QUEUE_NAME.fullmatch(name):
        raise BadInput(
            f'"{name}", below {parent_path}, is not a queue name. '
            "A name has letters, digits, _ and -, and no dots or blanks.",
            field="name",
        )
    path = f"{parent_path}.{name}"
    if len(path) > placement.MAX_PATH_LENGTH or path.count(".") >= placement.MAX_DEPTH:
        raise BadInput(
            f"Queue {path[:300]} is too deep. A path has at most {placement.MAX_DEPTH} levels "
            f"and {placement.MAX_PATH_LENGTH} characters.",
            field="name",
        )


def check_count(count: int) -> None:
    if count > placement.MAX_QUEUES:
        raise BadInput(f"There may be at most {placement.MAX_QUEUES:,} queues.")


def check_fields(tree: Tree) -> None:
    """Each value by itself. The other checks rely on it."""
    check_count(len(tree.in_use()))
    check_settings_fields(tree.settings)
    for queue in tree.in_use():
        check_queue_fields(queue)


def check_tree(tree: Tree) -> None:
    """Raise BadInput, naming the queue, at the first broken rule."""
    check_fields(tree)
    if tree.queues[ROOT].retired:
        raise BadInput("Queue root cannot be retired.")
    for queue in tree.in_use():
        for field, complaint in _complaints(tree, queue):
            raise BadInput(f"Queue {queue}: {complaint}", field=field)


def check_work_is_kept(tree: Tree) -> None:
    """Jobs can only be scheduled from a leaf, so the shape around them has to stay."""
    for path in sorted(paths_with_work() & tree.queues.keys()):
        queue, *ancestors = tree.lineage(tree.queues[path])
        if not queue.retired and not tree.is_leaf(queue):
            raise Refused(
                f"Queue {queue} holds unfinished jobs, so it cannot have queues below it yet. "
                "Move or remove them, or stop the queue and let them end."
            )
        if leaf := next(filter(tree.is_leaf, ancestors), None):
            raise Refused(
                f"Queue {leaf} cannot take jobs of its own while {queue} holds unfinished ones. "
                "Move or remove them, or stop that queue and let them end."
            )


def check_some_queue_is_left(old: Tree, new: Tree) -> None:
    """A list of no queues is a slip, and would shut the cluster."""
    root = new.queues[ROOT]
    is_shut = not new.children(root) and not placement.may_make_children(new, root)
    if is_shut and (retired := old.children(old.queues[ROOT])):
        raise BadInput(
            f"root.queues names no queue, which would retire {listed(retired)} and leave nowhere "
            "for jobs to go. Name at least one. To take no new jobs for a while, stop root."
        )


def labels_named(queue: Queue) -> set[str]:
    names = {*split_labels(queue.labels), *queue.label_capacities, *queue.label_maximums}
    names.add(queue.default_label)
    if queue.child_template:
        names |= labels_named(Queue(**queue.child_template))
    return names - {"", EVERY}


def _complaints(tree: Tree, queue: Queue) -> Iterator[tuple[str, str]]:
    """Each with the field to blame."""
    parent = tree.queues.get(queue.parent_path)
    if parent and parent.retired:
        yield "retired", f"it is in use, so its parent {parent} cannot be retired."
    if queue.ordering == Ordering.FIFO and not tree.is_leaf(queue):
        yield "ordering", "fifo orders jobs, and this queue holds other queues. Use fair or drf."
    longest = tree.max_lifetime_seconds(queue)
    if longest and (queue.default_lifetime_seconds or 0) > longest:
        text = f"its default lifetime is above its maximum of {longest:,} seconds."
        yield "default_lifetime_seconds", text
    for label in sorted(labels_named(queue) - tree.labels.keys()):
        yield _field_naming(queue, label), f'there is no node label "{label}".'
    for label in split_labels(queue.labels):
        if parent and not tree.may_use_label(parent, label):
            text = f'it cannot have the label "{label}", which its parent {parent} may not use.'
            yield "labels", text
    if queue.default_label and not tree.may_use_label(queue, queue.default_label):
        text = f'its default label "{queue.default_label}" is not one that it may use.'
        yield "default_label", text
    children = [child for child in tree.children(queue) if not child.on_demand]
    if children and tree.settings.kind == Kind.CAPACITY:
        labels = {label for child in children for label in child.label_capacities}
        for partition in (DEFAULT_PARTITION, *sorted(labels)):
            for resource in RESOURCES:
                for text in _sum_complaints(queue, children, partition, resource):
                    yield "label_capacities" if partition else "capacity", text


def _field_naming(queue: Queue, label: str) -> str:
    named = {
        "default_label": [queue.default_label],
        "labels": split_labels(queue.labels),
        "label_capacities": queue.label_capacities,
        "label_maximums": queue.label_maximums,
    }
    return next((field for field, labels in named.items() if label in labels), "child_template")


def _capacity(queue: Queue, partition: str) -> Amount:
    if queue.path == ROOT:
        return Amount.percent(100)
    return parse_amount(queue.label_capacities.get(partition, "") if partition else queue.capacity)


def _sum_complaints(
    parent: Queue, children: list[Queue], partition: str, resource: int
) -> Iterator[str]:
    parts = {
        child.name: part
        for child in children
        if (part := _capacity(child, partition).parts[resource])
    }
    units = {part.unit for part in parts.values()}
    percent, amount = (
        sum(part.value for part in parts.values() if part.unit is unit)
        for unit in (Unit.PERCENT, Unit.ABSOLUTE)
    )
    own = _capacity(parent, partition).parts[resource] or Part(0, Unit.PERCENT)
    where = f' on the label "{partition}"' if partition else ""
    figures = listed([f"{name} {format_part(part)}" for name, part in parts.items()])
    # Weights and queues made on demand take up whatever the percentages leave.
    must_fill = units == {Unit.PERCENT} and not parent.makes_children
    may_be_zero = parent.allow_zero_capacity_sum or not own.value or partition
    too_little = must_fill and percent < 100 - PERCENT_TOLERANCE and (percent or not may_be_zero)
    if too_little or percent > 100 + PERCENT_TOLERANCE:
        yield (
            f"its children's capacities{where} add up to {format_number(percent)}%, "
            f"not 100% ({figures})."
        )
    if percent and own == Part(0, Unit.PERCENT) and not parent.allow_zero_capacity_sum:
        yield f"it has no capacity{where} to give its children ({figures})."
    if own.unit is Unit.ABSOLUTE and amount > own.value:
        yield (
            f"it has {amount_text(resource, own.value)}{where}, "
            f"but its children are given {amount_text(resource, amount)}."
        )


def warnings(tree: Tree) -> Iterator[str]:
    """What is allowed, but probably not meant."""
    for queue in tree.in_use():
        for resource, part in zip(RESOURCES, parse_amount(queue.maximum).parts, strict=True):
            if part and not part.value and resource != RESOURCES[-1]:
                yield f"Queue {queue} has a maximum of {amount_text(resource, 0)}: nothing can run."
                break
        if EVERY in (*queue.administer_users, *queue.administer_groups):
            yield f"In queue {queue}, everyone may remove and change other people's jobs."
    has_time_out = any(
        queue.min_share_timeout_seconds is not None or queue.fair_share_timeout_seconds is not None
        for queue in tree.in_use()
    )
    if has_time_out and not tree.settings.preemption:
        yield "Preemption time-outs do nothing until preemption is turned on."
    if tree.settings.preemption and tree.settings.kind == Kind.FAIR and not has_time_out:
        yield "The fair scheduler preempts only after a time-out, and no queue has one."
    for number, rule in enumerate(placement.parse_rules(tree.settings.placement_rules), 1):
        is_fixed = rule.queue and not placement.VARIABLE.search(rule.queue)
        if rule.queue and is_fixed and not placement.usable_path(tree, rule.queue, rule):
            yield f'Placement rule {number} names "{rule.queue}", where no job can go.'
