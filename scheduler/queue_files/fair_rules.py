"""The fair scheduler's spelling of placement rules."""

from typing import Any
from xml.etree.ElementTree import Element, SubElement

import msgspec

from clustermgr.core.errors import BadInput
from scheduler.models.queues import ROOT
from scheduler.models.settings import SchedulerSettings
from scheduler.queue_files.draft import Draft, flag, reading
from scheduler.queues.placement import SPECIFIED, VARIABLE, Rule, parse_rules

TAG = "queuePlacementPolicy"
NESTED = "nestedUserQueue"
SECONDARY = "secondaryGroupExistingQueue"
_TARGETS = {
    "specified": SPECIFIED,
    "user": "root.%user",
    "primaryGroup": "root.%primary_group",
    SECONDARY: "root.%secondary_group",
    "reject": None,
}
_NAMES = {target: name for name, target in _TARGETS.items()}


def read(policy: Element | None, draft: Draft) -> list[dict[str, Any]]:
    if policy is None:  # YARN's default gives each user a queue
        rules = [Rule(_TARGETS[name], create=True) for name in ("specified", "user")]
        return msgspec.to_builtins(rules)
    rules = []
    for number, element in enumerate(policy, 1):
        with reading(f"<{TAG}>, rule {number}"):
            rules.append(_rule(element))
    deciding = [number for number, rule in enumerate(rules, 1) if _always_decides(rule)]
    if not deciding:
        draft.warnings.append(
            "No placement rule always decides. Other jobs go to the queue they name, or to default."
        )
    elif deciding[0] < len(rules):
        draft.warnings.append(
            f"Placement rule {deciding[0]} always decides, so the rules after it are not reached."
        )
    return msgspec.to_builtins(rules)


def _rule(element: Element) -> Rule:
    name = element.get("name", "").strip()
    create = flag(element.get("create", "true").strip()) and name not in (SECONDARY, "reject")
    if name == "default":
        queue = element.get("queue", "default").strip()
        is_path = queue.partition(".")[0] == ROOT
        return Rule(queue if is_path else f"{ROOT}.{queue}", create=create)
    if name == NESTED:
        if len(element) != 1 or element[0].get("name", "").strip() in (NESTED, "reject"):
            raise BadInput(f"{NESTED} needs one rule inside it, which names a parent queue.")
        parent = _rule(element[0])
        return Rule(f"{parent.queue}.%user", create=create, create_parent=parent.create)
    if name not in _TARGETS:
        raise BadInput(f'"{name}" is not one of {", ".join([*_TARGETS, NESTED, "default"])}.')
    return Rule(_TARGETS[name], create=create)


def _always_decides(rule: Rule) -> bool:
    if rule.queue is None:
        return True
    return rule.create and SPECIFIED not in rule.queue and "%secondary_group" not in rule.queue


def write(settings: SchedulerSettings) -> Element:
    """The rules that this format can state: those that hold for every submitter."""
    policy = Element(TAG)
    for rule in parse_rules(settings.placement_rules):
        if rule.user or rule.group or rule.application:
            continue
        above = (rule.queue or "").removesuffix(".%user")
        if attributes := _attributes(rule.queue, create=rule.create):
            SubElement(policy, "rule", attributes)
        elif attributes := _attributes(above, create=rule.create_parent):
            nested = SubElement(policy, "rule", name=NESTED, create=str(rule.create).lower())
            SubElement(nested, "rule", attributes)
    return policy


def _attributes(target: str | None, *, create: bool) -> dict[str, str] | None:
    if target is None:
        return {"name": "reject"}
    if target in _NAMES:
        return {"name": _NAMES[target], "create": str(create).lower()}
    if VARIABLE.search(target):
        return None
    return {"name": "default", "create": str(create).lower(), "queue": target}
