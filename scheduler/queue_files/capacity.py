"""capacity-scheduler.xml."""

from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element

from clustermgr.core.errors import BadInput
from scheduler.models.queues import EVERY, ROOT, Queue
from scheduler.models.settings import SchedulerSettings
from scheduler.policies.amounts import Amount
from scheduler.policies.config import Kind
from scheduler.policies.shares import lineage
from scheduler.queue_files import mappings
from scheduler.queue_files.draft import (
    NO_MASTER,
    OWN_PREFIX,
    Draft,
    Key,
    acl_fields,
    choice,
    flag,
    integer,
    limit,
    names,
    number,
    reading,
    write_acl,
    write_value,
)
from scheduler.queue_files.properties import PREFIX, Properties, as_element
from scheduler.queues.fields import not_default
from scheduler.queues.notation import format_amount, parse_amount
from scheduler.queues.tree import NO_LABELS, Tree

ROOT_TAG = "configuration"
LABELS = "accessible-node-labels"
DYNAMIC = "auto-queue-creation-v2"
ACLS = {"submit": "acl_submit_applications", "administer": "acl_administer_queue"}
CALCULATORS = {"DefaultResourceCalculator": False, "DominantResourceCalculator": True}


def _amount(text: str) -> str:
    return format_amount(parse_amount(text))


def _amount_if_set(text: str) -> str:
    return "" if text in ("-1", "-1.0") else _amount(text)


def _maximum(text: str) -> str:
    amount = _amount_if_set(text)
    return "" if amount == "100%" else amount


def _write_amount(text: str) -> str:
    return _amount(text).removesuffix("%")


def _factor(text: str) -> float | None:
    return None if number(text) == -1 else number(text)


def _write_factor(factor: float | None) -> str:
    return write_value(-1 if factor is None else factor)


def _negated(name: str, field: str) -> Key:
    return Key(name, field, lambda text: not flag(text), lambda on: write_value(not on), True)


_PROTECTIONS = [
    _negated("disable_preemption", "preemptable"),
    _negated("intra-queue-preemption.disable_preemption", "preempt_between_users"),
]
KEYS = [
    Key("maximum-capacity", "maximum", _maximum, _write_amount, ""),
    Key("max-parallel-apps", "max_running", limit),
    Key("priority", "priority", integer, default=0),
    Key("maximum-application-lifetime", "max_lifetime_seconds", limit),
    Key("default-application-lifetime", "default_lifetime_seconds", limit),
    Key("default-node-label-expression", "default_label", str, default=""),
    Key("maximum-allocation", "largest_container", _amount, lambda t: _amount(t).strip("[]"), ""),
    Key("allow-zero-capacity-sum", "allow_zero_capacity_sum", flag, write_value, False),
    Key(
        "state", "stopped", choice({"RUNNING": False, "STOPPED": True}), lambda _: "STOPPED", False
    ),
    *_PROTECTIONS,
]
CAPACITY = Key("capacity", "capacity", _amount, _write_amount, "0%")
_ORDERINGS = {"fifo": "fifo", "fair": "fair"}
_ordering = choice(_ORDERINGS | {"FifoOrderingPolicy": "fifo", "FairOrderingPolicy": "fair"})
_SIZE_BASED = "ordering-policy.fair.enable-size-based-weight"
LEAF_KEYS = [
    Key("ordering-policy", "ordering", _ordering, lambda o: _ORDERINGS.get(o, "fair"), "fifo"),
    Key(_SIZE_BASED, "size_based_weight", flag, write_value, False),
    Key("minimum-user-limit-percent", "minimum_user_limit_percent", number, write_value, 100),
    Key("user-limit-factor", "user_limit_factor", _factor, _write_factor, 1),
    Key("maximum-applications", "max_applications", limit),
    Key("default-application-priority", "default_priority", integer, default=0),
]
_NOT_FOR_ROOT = {"capacity", "maximum", "labels", "label_capacities", "label_maximums"}
# Keys with no queue in them, which give every queue its default.
GLOBAL_KEYS = {
    "max-parallel-apps": "max-parallel-apps",
    "minimum-user-limit-percent": "minimum-user-limit-percent",
    "user-limit-factor": "user-limit-factor",
    "maximum-applications": "global-queue-max-application",
}
_parent_ordering = choice({"utilization": "fair", "priority-utilization": "priority-utilization"})


def read(element: Element) -> Draft:
    draft = Draft(SchedulerSettings(kind=Kind.CAPACITY.value))
    properties = Properties(element, draft)
    root = draft.queues[ROOT]
    _read_queue(properties, draft, root)
    if properties.untrimmed(f"{ROOT}.queues") is None and not root.makes_children:
        raise BadInput(f"The file has no {PREFIX}root.queues, so it is no capacity-scheduler.xml.")
    if properties.untrimmed(f"{ROOT}.{ACLS['submit']}") is None:
        root.submit_users = [EVERY]
    _read_settings(properties, draft)
    for key in properties.between(f"{OWN_PREFIX}."):
        draft.own_keys[key] = properties.literal(f"{OWN_PREFIX}.{key}")
    draft.not_honoured += [f"{key}: {_excuse(draft, key)}" for key in properties.unread()]
    return draft


def _read_queue(properties: Properties, draft: Draft, queue: Queue) -> None:
    path, parent = queue.path, draft.queues.get(queue.parent_path)
    children = properties.get(f"{path}.queues", names, [])
    values = _read_creation(properties, path)
    is_leaf = not (children or values or path == ROOT)
    values |= _read_fields(properties, [f"{path}."], is_leaf=is_leaf)
    if not is_leaf:
        inherited = parent.ordering if parent else "fair"
        values["ordering"] = properties.get(f"{path}.ordering-policy", _parent_ordering, inherited)
    if parent is None:  # root is all of every partition, whatever the file says
        values = {name: values[name] for name in values.keys() - _NOT_FOR_ROOT}
    for name, value in values.items():
        setattr(queue, name, value)
    _inherit_user_weights(queue, parent)
    _note_protections(properties, draft, queue)
    if not queue.stopped and properties.get(f"{path}.state", str):
        _check_may_run(draft, queue)
    for name in children:
        _read_queue(properties, draft, draft.add(queue, name))


def _inherit_user_weights(queue: Queue, parent: Queue | None) -> None:
    if parent:
        queue.user_weights = parent.user_weights | queue.user_weights
    if queue.makes_children and queue.user_weights:
        own = queue.child_template.get("user_weights", {})
        queue.child_template["user_weights"] = queue.user_weights | own


def _note_protections(properties: Properties, draft: Draft, queue: Queue) -> None:
    """YARN lets a queue give up the protection of one above it. Here that covers all below."""
    for key in _PROTECTIONS:
        if properties.get(f"{queue}.{key.name}", key.read):
            above = (draft.queues[path] for path in lineage(queue.path))
            if protected := next((each for each in above if not getattr(each, key.field)), None):
                draft.not_honoured.append(
                    f"{queue}.{key.name}: it is true for {protected}, which covers all below. "
                    "Set it on each queue that needs it instead"
                )


def _check_may_run(draft: Draft, queue: Queue) -> None:
    for path in lineage(queue.path):
        if draft.queues[path].stopped:
            raise BadInput(f"Queue {queue} is RUNNING, but {path} above it is STOPPED.")


def _read_fields(
    properties: Properties, starts: list[str], *, is_leaf: bool, **defaults: Any
) -> dict[str, Any]:
    """A queue's fields, or a template's. Keys with a later start win."""
    keys = [CAPACITY, *KEYS, *(LEAF_KEYS if is_leaf else ())]
    values = {key.field: key.default for key in keys}
    for key in keys:
        if key.name in GLOBAL_KEYS:
            values[key.field] = properties.get(GLOBAL_KEYS[key.name], key.read, key.default)
    values |= defaults
    for start in starts:
        largest = parse_amount(values["largest_container"])
        for key in keys:
            values[key.field] = properties.get(start + key.name, key.read, values[key.field])
        largest = parse_amount(values["largest_container"]).filled_from(largest)
        values["largest_container"] = format_amount(_read_largest(properties, start, largest))
        for name, value in _read_others(properties, start).items():
            values[name] = values.get(name, {}) | value if isinstance(value, dict) else value
    return values


def _read_largest(properties: Properties, start: str, otherwise: Amount) -> Amount:
    keys = (f"{start}maximum-allocation-{unit}" for unit in ("vcores", "mb"))
    cpus, memory_mib = (properties.get(key, limit) or None for key in keys)
    return Amount.absolute(cpus, memory_mib).filled_from(otherwise)


def _read_others(properties: Properties, start: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for right, name in ACLS.items():
        if (text := properties.untrimmed(start + name)) is not None:
            with reading(start + name):
                values |= acl_fields(right, text)
    if text := properties.untrimmed(start + LABELS):
        values["labels"] = ",".join(names(text)) or NO_LABELS
    for field, middle, end, read in (
        ("label_capacities", f"{LABELS}.", ".capacity", _amount_if_set),
        ("label_maximums", f"{LABELS}.", ".maximum-capacity", _maximum),
        ("user_weights", "user-settings.", ".weight", number),
    ):
        for name in properties.between(start + middle, end):
            if (value := properties.get(start + middle + name + end, read, "")) != "":
                values.setdefault(field, {})[name] = value
    return values


def _read_creation(properties: Properties, path: str) -> dict[str, Any]:
    """The fields that make a queue create its children on demand, if it does."""
    if properties.get(f"{path}.{DYNAMIC}.enabled", flag):
        starts = [f"{path}.{DYNAMIC}.template.", f"{path}.{DYNAMIC}.leaf-template."]
        defaults = {"capacity": "1w", "user_limit_factor": None}
        most = properties.get(f"{path}.{DYNAMIC}.max-queues", integer, 1000)
    elif properties.get(f"{path}.auto-create-child-queue.enabled", flag):
        starts, defaults = [f"{path}.leaf-queue-template."], {}
        most = properties.get(f"{path}.auto-create-child-queue.max-queues", integer, 1000)
    else:
        return {}
    template = Queue(**_read_fields(properties, starts, is_leaf=True, **defaults))
    return {"makes_children": True, "max_children": most, "child_template": not_default(template)}


def _read_settings(properties: Properties, draft: Draft) -> None:
    settings = draft.settings
    settings.dominant_resource = properties.get("resource-calculator", choice(CALCULATORS), False)
    settings.max_applications = properties.get("maximum-applications", limit)
    settings.user_max_running = properties.get("user.max-parallel-apps", limit)
    for user in properties.between("user.", ".max-parallel-apps"):
        most = properties.get(f"user.{user}.max-parallel-apps", limit)
        settings.max_running_by_user[user] = 2**31 - 1 if most is None else most
    properties.get("legacy-queue-mode.enabled", flag)  # forms may be mixed here in either mode
    settings.placement_rules = mappings.read(properties, draft)


def _excuse(draft: Draft, key: str) -> str:
    if key.endswith("maximum-am-resource-percent"):
        return NO_MASTER
    path, _, last = key.rpartition(".")
    if path in draft.queues and last.startswith(("acl_administer_", "acl_submit_")):
        return f"an old spelling, which YARN ignores too. Use {' or '.join(ACLS.values())}"
    if path in draft.queues and last in (key.name for key in LEAF_KEYS):
        return "it has no effect on a parent queue"
    if path.startswith(f"{ROOT}.") and last in (key.name for key in (CAPACITY, *KEYS, *LEAF_KEYS)):
        return f"no list of queues names {path}"
    return "there is no such setting here"


def write(tree: Tree, own_keys: Mapping[str, str]) -> Element:
    properties = [*_write_settings(tree.settings), *mappings.write(tree.settings)]
    for queue in tree.queues.values():
        properties += [(f"{queue}.{name}", value) for name, value in _write_queue(tree, queue)]
    named = [(PREFIX + name, value) for name, value in properties]
    return as_element([*named, *((f"{OWN_PREFIX}.{key}", own_keys[key]) for key in own_keys)])


def _write_settings(settings: SchedulerSettings) -> Iterator[tuple[str, str]]:
    calculator = list(CALCULATORS)[settings.dominant_resource]
    yield "resource-calculator", f"org.apache.hadoop.yarn.util.resource.{calculator}"
    yield "legacy-queue-mode.enabled", "false"
    limits = {
        "maximum-applications": settings.max_applications,
        "user.max-parallel-apps": settings.user_max_running,
        **{f"user.{user}.max-parallel-apps": n for user, n in settings.max_running_by_user.items()},
    }
    yield from ((name, str(most)) for name, most in limits.items() if most is not None)


def _write_queue(tree: Tree, queue: Queue) -> Iterator[tuple[str, str]]:
    if (children := tree.children(queue)) or queue.path == ROOT:
        yield "queues", ",".join(child.name for child in children)
    is_leaf = tree.is_leaf(queue)
    yield from _write_fields(queue, is_leaf=is_leaf)
    inherited = tree.queues[queue.parent_path].ordering if queue.path != ROOT else "fair"
    if not is_leaf and queue.ordering != inherited:
        by_priority = queue.ordering == "priority-utilization"
        yield "ordering-policy", queue.ordering if by_priority else "utilization"
    if queue.makes_children:
        yield f"{DYNAMIC}.enabled", "true"
        yield f"{DYNAMIC}.max-queues", str(queue.max_children)
        for name, value in _write_fields(Queue(**queue.child_template), is_leaf=True):
            yield f"{DYNAMIC}.leaf-template.{name}", value


def _write_fields(queue: Queue, *, is_leaf: bool) -> Iterator[tuple[str, str]]:
    if queue.path != ROOT:
        yield CAPACITY.name, CAPACITY.write(queue.capacity)
    for key in (*KEYS, *(LEAF_KEYS if is_leaf else ())):
        if (value := getattr(queue, key.field)) != key.default:
            yield key.name, key.write(value)
    for right, name in ACLS.items():
        if acl := write_acl(queue, right):
            yield name, acl
    if queue.labels:
        yield LABELS, " " if queue.labels == NO_LABELS else queue.labels
    for label, text in queue.label_capacities.items():
        yield f"{LABELS}.{label}.capacity", _write_amount(text)
    for label, text in queue.label_maximums.items():
        yield f"{LABELS}.{label}.maximum-capacity", _write_amount(text)
    for user, weight in queue.user_weights.items():
        yield f"user-settings.{user}.weight", write_value(weight)
