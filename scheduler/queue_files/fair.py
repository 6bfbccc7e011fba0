"""fair-scheduler.xml."""

import re
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element, SubElement

from clustermgr.core.errors import BadInput
from scheduler.models.queues import EVERY, ROOT, Queue
from scheduler.models.settings import SchedulerSettings
from scheduler.policies.amounts import Amount, Part, Unit
from scheduler.policies.config import Kind
from scheduler.queue_files import fair_rules
from scheduler.queue_files.draft import (
    NO_MASTER,
    OWN_PREFIX,
    Draft,
    Key,
    acl_fields,
    choice,
    flag,
    limit,
    number,
    reading,
    write_acl,
    write_value,
)
from scheduler.queues.fields import not_default
from scheduler.queues.notation import format_amount, parse_amount
from scheduler.queues.tree import Tree

ROOT_TAG = "allocations"
QUEUE_TAGS = ("queue", "pool")
ACLS = {"aclSubmitApps": "submit", "aclAdministerApps": "administer"}
_FIGURE = r"([0-9]{1,15}(?:\.[0-9]{0,20})?) ?(mb|gb|vcores?|% ?cpu|% ?memory)"
_MEANINGS = {
    "mb": ("memory_mib", Unit.ABSOLUTE, 1),
    "gb": ("memory_mib", Unit.ABSOLUTE, 1024),
    "vcore": ("cpus", Unit.ABSOLUTE, 1),
    "%cpu": ("cpus", Unit.PERCENT, 1),
    "%memory": ("memory_mib", Unit.PERCENT, 1),
}


def _resources(text: str) -> str:
    """Read "1024 mb, 2 vcores", "60% cpu, 40% memory", "50%" or "memory-mb=1024, vcores=2"."""
    text = " ".join(text.lower().split())
    if "=" in text or text.endswith("%"):
        return format_amount(parse_amount(text))
    if not re.fullmatch(f"{_FIGURE}(?: ?,? ?{_FIGURE})?", text):
        raise BadInput(f'"{text}" is not an amount such as "4096 mb, 2 vcores" or "50%".')
    parts = {}
    for figure, word in re.findall(_FIGURE, text):
        resource, unit, factor = _MEANINGS[word.replace(" ", "").removesuffix("s")]
        value = float(figure) * factor
        parts[resource] = Part(int(value) if unit is Unit.ABSOLUTE else value, unit)
    return format_amount(Amount(**parts))


def _write_resources(text: str) -> str:
    return format_amount(parse_amount(text)).strip("[]").replace("memory=", "memory-mb=")


def _threshold(text: str) -> float:
    return min(max(number(text), 0), 1)


_POLICIES = {"fair": "fair", "drf": "drf", "fifo": "fifo"}
_policy = choice(
    _POLICIES
    | {"FairSharePolicy": "fair", "DominantResourceFairnessPolicy": "drf", "FifoPolicy": "fifo"}
)


KEYS = [
    Key("weight", "weight", number, write_value, 1),
    Key("minResources", "minimum", _resources, _write_resources, ""),
    Key("maxResources", "maximum", _resources, _write_resources, ""),
    Key("maxContainerAllocation", "largest_container", _resources, _write_resources, ""),
    Key("maxRunningApps", "max_running", limit),
    Key("schedulingPolicy", "ordering", _policy, lambda name: _POLICIES.get(name, "fair"), "fair"),
    Key("minSharePreemptionTimeout", "min_share_timeout_seconds", limit),
    Key("fairSharePreemptionTimeout", "fair_share_timeout_seconds", limit),
    Key("fairSharePreemptionThreshold", "fair_share_threshold", _threshold, write_value),
    Key("allowPreemptionFrom", "preemptable", flag, write_value, True),
]
_BY_TAG = {key.name: key for key in KEYS}
_BY_TAG["schedulingMode"] = _BY_TAG["schedulingPolicy"]
# Elements at the top of the file that give a default to every queue, or to root to hand down.
_FOR_EVERY_QUEUE = {
    "queueMaxResourcesDefault": "maxResources",
    "queueMaxAppsDefault": "maxRunningApps",
    "defaultQueueSchedulingPolicy": "schedulingPolicy",
    "defaultQueueSchedulingMode": "schedulingPolicy",
}
_FOR_ROOT = {
    "defaultMinSharePreemptionTimeout": "minSharePreemptionTimeout",
    "defaultFairSharePreemptionTimeout": "fairSharePreemptionTimeout",
    "fairSharePreemptionTimeout": "fairSharePreemptionTimeout",
    "defaultFairSharePreemptionThreshold": "fairSharePreemptionThreshold",
}
_EXCUSES = {
    "maxAMShare": NO_MASTER,
    "queueMaxAMShareDefault": NO_MASTER,
    "reservation": "capacity cannot be booked in advance here",
    "maxRunningJobs": "an old spelling, which YARN ignores too. Use maxRunningApps",
    "minShare": "Spark's own, which YARN ignores too. Use minResources",
}


def read(element: Element) -> Draft:
    draft = Draft(SchedulerSettings(kind=Kind.FAIR.value))
    policy = next(reversed(element.findall(fair_rules.TAG)), None)  # the last one counts
    draft.settings.placement_rules = fair_rules.read(policy, draft)
    root, defaults = draft.queues[ROOT], dict[str, Any]()
    root.submit_users = [EVERY]
    for child in element:
        with reading(f"<{child.tag}>"):
            _read_top_level(child, draft, defaults)
    queues = [child for child in element if child.tag in QUEUE_TAGS]
    if any(_name(queue).lower() == ROOT for queue in queues):
        if len(queues) > 1:
            raise BadInput("Queue root cannot have siblings. Put the other queues inside it.")
        _read_queue(queues[0], draft, root, defaults)
    else:
        implied = Element("queue")
        implied.extend(queues)
        _read_queue(implied, draft, root, defaults)
    return draft


def _read_top_level(element: Element, draft: Draft, defaults: dict[str, Any]) -> None:
    tag = element.tag
    if tag in _FOR_EVERY_QUEUE:
        key = _BY_TAG[_FOR_EVERY_QUEUE[tag]]
        defaults[key.field] = key.read(_text(element))
    elif tag in _FOR_ROOT:
        key = _BY_TAG[_FOR_ROOT[tag]]
        setattr(draft.queues[ROOT], key.field, key.read(_text(element)))
    elif tag == "userMaxAppsDefault":
        draft.settings.user_max_running = limit(_text(element))
    elif tag == "user":
        for child in element:
            if child.tag == "maxRunningApps":
                most = limit(_text(child))
                draft.settings.max_running_by_user[_name(element)] = (
                    2**31 - 1 if most is None else most
                )
            else:
                _skip(draft, child, f" of user {_name(element)}")
    elif tag == OWN_PREFIX:
        draft.own_keys[_name(element)] = _text(element)
    elif tag not in (*QUEUE_TAGS, fair_rules.TAG):
        _skip(draft, element, "")


def _read_queue(element: Element, draft: Draft, queue: Queue, defaults: dict[str, Any]) -> None:
    children = [child for child in element if child.tag in QUEUE_TAGS]
    queue.makes_children = element.get("type", "").strip().lower() == "parent"
    for name in sorted(element.attrib.keys() - {"name", "type"}):
        draft.not_honoured.append(f"{name}= of queue {queue}: only name and type are attributes")
    values, template = dict(defaults), dict(defaults)
    if queue.path == ROOT:
        values.pop("maximum", None)
    is_parent = children or queue.makes_children or queue.path == ROOT
    if is_parent and values.get("ordering") == "fifo":
        del values["ordering"]  # a default that only leaves can follow
    for child in element:
        with reading(f"Queue {queue}, <{child.tag}>"):
            if key := _BY_TAG.get(child.tag):
                values[key.field] = key.read(_text(child))
            elif child.tag in ACLS:
                values |= acl_fields(ACLS[child.tag], child.text or "")
            elif child.tag == "maxChildResources":
                template["maximum"] = _resources(_text(child))
            elif child.tag not in QUEUE_TAGS:
                _skip(draft, child, f" of queue {queue}")
    if is_parent:
        values["child_template"] = not_default(Queue(**template))
    for name, value in values.items():
        setattr(queue, name, value)
    for child in children:
        _read_queue(child, draft, draft.add(queue, _name(child)), defaults)


def _name(element: Element) -> str:
    return element.get("name", "").strip()


def _text(element: Element) -> str:
    return (element.text or "").strip()


def _skip(draft: Draft, element: Element, whose: str) -> None:
    excuse = _EXCUSES.get(element.tag, "there is no such setting here")
    draft.not_honoured.append(f"<{element.tag}>{whose}: {excuse}")


def write(tree: Tree, own_keys: Mapping[str, str]) -> Element:
    top, settings = Element(ROOT_TAG), tree.settings
    _write_queue(top, tree, tree.queues[ROOT])
    for user, most in settings.max_running_by_user.items():
        SubElement(SubElement(top, "user", name=user), "maxRunningApps").text = str(most)
    if settings.user_max_running is not None:
        SubElement(top, "userMaxAppsDefault").text = str(settings.user_max_running)
    top.append(fair_rules.write(settings))
    for name, value in own_keys.items():
        SubElement(top, OWN_PREFIX, name=name).text = value
    return top


def _write_queue(parent: Element, tree: Tree, queue: Queue) -> None:
    element = SubElement(parent, "queue", name=queue.name)
    if queue.makes_children:
        element.set("type", "parent")
    for key in KEYS:
        if (value := getattr(queue, key.field)) != key.default:
            SubElement(element, key.name).text = key.write(value)
    for tag, right in ACLS.items():
        if acl := write_acl(queue, right):
            SubElement(element, tag).text = acl
    if maximum := queue.child_template.get("maximum"):
        SubElement(element, "maxChildResources").text = _write_resources(maximum)
    for child in tree.children(queue):
        _write_queue(element, tree, child)
