"""YARN's query parameters, translated for the filtersets that the pages and our own API use."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.http import QueryDict
from django.utils.datastructures import MultiValueDict
from django_filters import CharFilter, IsoDateTimeFilter

from clustermgr.core.errors import BadInput, NotFound
from clustermgr.core.states import TRANSIENT_STATES, NodeState, State
from clustermgr.yarn.errors import no_such_constant
from jobs.filters import ApplicationFilter
from jobs.models import Application
from nodes.filters import NodeFilter
from scheduler.policies.config import Kind
from scheduler.queues import current_tree

APP_STATES = (*TRANSIENT_STATES, *(state.value for state in State))
FINAL_STATUSES = ("UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED")
OPTIONAL_FIELDS = (
    *("resourceRequests", "timeouts", "appNodeLabelExpression", "amNodeLabelExpression"),
    "resourceInfo",
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_MILLISECOND = 250 * 10**12  # Java's "for ever" is far beyond Python's last year


class NodeStateFilter(NodeFilter):
    def __init__(self, data: QueryDict, **options: Any) -> None:
        names = [
            name.strip().upper() for text in data.getlist("states") for name in text.split(",")
        ]
        for name in names:
            if name not in NodeState.__members__:
                raise no_such_constant("NodeState", name)
        super().__init__(MultiValueDict({"states": list(set(names))}), **options)


class AppFilter(ApplicationFilter):
    name = CharFilter("cluster__name", strip=False)
    ended_before = IsoDateTimeFilter(method="not_ended_after")

    def __init__(self, data: QueryDict, **options: Any) -> None:
        final_status = data.get("finalStatus", "").strip().upper()
        if final_status not in ("", *FINAL_STATUSES):
            raise no_such_constant("FinalApplicationStatus", final_status)
        ours = {
            "states": app_states(data, "states", "state"),
            "final_status": [final_status],
            "owner": data.getlist("user"),
            "name": data.getlist("name"),
            "queue": [_queue_path(name) for name in data.getlist("queue")[-1:] if name],
            "types": data.getlist("applicationTypes"),
            "tags": data.getlist("applicationTags"),
            **_period(data, "startedTime", "submitted"),
            **_period(data, "finishedTime", "ended"),
        }
        super().__init__(MultiValueDict({k: v for k, v in ours.items() if v}), **options)

    def not_ended_after(self, jobs: QuerySet[Application], _: str, at: datetime) -> Any:
        """A live application's finishedTime is 0, which is before any time."""
        return jobs.filter(Q(ended_at=None) | Q(ended_at__lte=at))


def items(data: QueryDict, *parameters: str) -> list[str]:
    texts = (text for parameter in parameters for text in data.getlist(parameter))
    return [item for text in texts for item in map(str.strip, text.split(",")) if item]


def app_states(data: QueryDict, *parameters: str) -> list[str]:
    named = items(data, *parameters)
    for name in named:
        if name.upper() not in APP_STATES:
            raise BadInput(
                f"Invalid application-state {name} specified. "
                f"It should be one of [{', '.join(APP_STATES)}]"
            )
    return list(dict.fromkeys(name.upper() for name in named))


def deselected(data: QueryDict) -> Collection[str]:
    known = {name.lower(): name for name in OPTIONAL_FIELDS}
    try:
        return {known[name.lower()] for name in items(data, "deSelects")}
    except KeyError as error:
        raise BadInput(
            f"Invalid deSelects string {error.args[0]} specified. "
            f"It should be one of [{', '.join(OPTIONAL_FIELDS)}]"
        ) from None


def whole_number(data: QueryDict, parameter: str, least: int = 0) -> int | None:
    text = data.get(parameter, "").strip()
    if text and not (re.fullmatch(r"\+?[0-9]{1,19}", text) and int(text) >= least):
        raise BadInput(f'{parameter} must be a whole number from {least} up, not "{text}"')
    return int(text) if text else None


def _period(data: QueryDict, theirs: str, ours: str) -> dict[str, list[str]]:
    begin, end = whole_number(data, f"{theirs}Begin"), whole_number(data, f"{theirs}End")
    if begin and end is not None and begin > end:
        raise BadInput(f"{theirs}End must be greater than {theirs}Begin")
    return {
        f"{ours}_after": [_instant(begin)] if begin else [],
        f"{ours}_before": [] if end is None else [_instant(end, microseconds=999)],
    }


def _instant(milliseconds: int, microseconds: int = 0) -> str:
    since = timedelta(milliseconds=min(milliseconds, _LAST_MILLISECOND), microseconds=microseconds)
    return (_EPOCH + since).isoformat()


def _queue_path(name: str) -> str:
    tree = current_tree()
    try:
        return tree.find(name).path
    except NotFound as error:
        if tree.settings.kind == Kind.CAPACITY:
            raise BadInput(str(error)) from None
        return f"root.{name}"  # the other schedulers just list nothing
