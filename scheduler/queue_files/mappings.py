"""The capacity scheduler's two spellings of placement rules: lists of mappings, and JSON."""

import json
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from clustermgr.core.errors import BadInput
from scheduler.models import SchedulerSettings
from scheduler.queue_files.draft import Draft, choice, flag, names
from scheduler.queue_files.properties import Properties
from scheduler.queues.placement import SPECIFIED, Rule, parse_rules
from scheduler.queues.tree import DEFAULT_QUEUE

OVERRIDE = "queue-mappings-override.enable"
# Unless the mappings override it, a queue that the submission names comes before them all.
NAMED_QUEUE_FIRST = Rule(SPECIFIED, create=True, otherwise="reject")
_TARGETS = {
    "specified": SPECIFIED,
    "user": "%user",
    "applicationName": "%application",
    "primaryGroup": "%primary_group",
    "primaryGroupUser": "%primary_group.%user",
    "secondaryGroup": "%secondary_group",
    "secondaryGroupUser": "%secondary_group.%user",
}


class JsonRule(Struct, rename="camel"):
    type: Literal["user", "group", "application"]
    matches: str
    policy: str
    parent_queue: str = ""
    create: bool = True
    fallback_result: Literal["skip", "reject", "placeDefault"] = "skip"
    value: str = ""
    custom_placement: str = ""


class JsonRules(Struct):
    rules: list[JsonRule]


def read(properties: Properties, draft: Draft) -> list[dict[str, Any]]:
    if properties.get("mapping-rule-format", choice({"legacy": False, "json": True})):
        rules = properties.get("mapping-rule-json", lambda text: _json_rules(text, draft), [])
    else:
        rules = [
            *properties.get("queue-mappings", _mappings, []),
            *properties.get("yarn.scheduler.queue-placement-rules.app-name", _by_name, []),
        ]
    if not properties.get(OVERRIDE, flag) and rules:
        rules.insert(0, NAMED_QUEUE_FIRST)
    return msgspec.to_builtins(rules)


def _mappings(text: str) -> list[Rule]:
    rules = []
    for mapping in names(text):
        match [part.strip() for part in mapping.split(":")]:
            case ["u", user, queue]:
                rules.append(_legacy(queue, user=None if user == "%user" else user))
            case ["g", group, queue]:
                rules.append(_legacy(queue, group=group))
            case _:
                raise BadInput(f'"{mapping}" is not u:USER:QUEUE or g:GROUP:QUEUE.')
    return rules


def _by_name(text: str) -> list[Rule]:
    pairs = ([part.strip() for part in mapping.rpartition(":")] for mapping in names(text))
    return [
        _legacy(queue, application=None if name == "%application" else name)
        for name, _, queue in pairs
    ]


def _legacy(queue: str, **match: Any) -> Rule:
    return Rule(queue, create=True, otherwise="default", **match)


def _json_rules(text: str, draft: Draft) -> list[Rule]:
    try:
        stated = msgspec.json.decode(text, type=JsonRules).rules
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{error}.") from None
    rules, default = [], DEFAULT_QUEUE
    for number, rule in enumerate(stated, 1):
        match: dict[str, Any] = {} if rule.matches == "*" else {rule.type: rule.matches}
        if rule.policy != "setDefaultQueue":
            otherwise: Any = rule.fallback_result.replace("placeDefault", "skip")
            rules.append(
                Rule(_target(rule, default), create=rule.create, otherwise=otherwise, **match)
            )
            if rule.fallback_result == "placeDefault" and default == DEFAULT_QUEUE:
                rules[-1].otherwise = "default"
            elif rule.fallback_result == "placeDefault":
                rules.append(Rule(default, **match))
        elif match:
            draft.not_honoured.append(
                f"mapping-rule-json, rule {number}: setDefaultQueue works here only for everyone"
            )
        else:
            default = rule.value
    return rules


def _target(rule: JsonRule, default: str) -> str | None:
    whole = {
        "reject": None,
        "defaultQueue": default,
        "custom": rule.custom_placement.replace("%default", default),
    }
    if rule.policy in whole:
        return whole[rule.policy]
    if rule.policy not in _TARGETS:
        raise BadInput(f'"{rule.policy}" is not one of {", ".join([*_TARGETS, *whole])}.')
    return ".".join(filter(None, [rule.parent_queue, _TARGETS[rule.policy]]))


def write(settings: SchedulerSettings) -> Iterator[tuple[str, str]]:
    rules = parse_rules(settings.placement_rules)
    if not rules:
        return
    overrides = rules[0] != NAMED_QUEUE_FIRST
    yield OVERRIDE, str(overrides).lower()
    yield "mapping-rule-format", "json"
    stated = [_json_rule(rule) for rule in (rules if overrides else rules[1:])]
    # Escaped, so that no name is taken for a ${reference}.
    yield "mapping-rule-json", json.dumps({"rules": stated}).replace("$", r"\u0024")


def _json_rule(rule: Rule) -> dict[str, Any]:
    matches = {"user": rule.user, "group": rule.group, "application": rule.application}
    kind = next((kind for kind, name in matches.items() if name), "user")
    target = {"policy": "custom", "customPlacement": rule.queue}
    return {
        "type": kind,
        "matches": matches[kind] or "*",
        **(target if rule.queue else {"policy": "reject"}),
        "create": rule.create,
        "fallbackResult": rule.otherwise.replace("default", "placeDefault"),
    }
