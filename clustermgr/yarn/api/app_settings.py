"""The parts of an application that can be read and changed one by one."""

from datetime import datetime
from typing import Any

from django.utils import timezone
from msgspec import Struct
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import caller
from clustermgr.control import actions
from clustermgr.core.errors import BadInput
from clustermgr.core.ids import JobRange
from clustermgr.core.specs import MAX_SECONDS, Name
from clustermgr.yarn.api.base import YarnViewSet
from clustermgr.yarn.api.lookup import find_app, find_own_app
from clustermgr.yarn.documents import Fields, stringified, unwrapped, wrapped
from clustermgr.yarn.errors import named_in_the_request
from clustermgr.yarn.parsers import read
from clustermgr.yarn.serializers.apps import timeout_info
from jobs.models import Application, Stop


class AppState(Struct):
    state: str
    diagnostics: str | None = None


class AppQueue(Struct):
    queue: Name


class AppPriority(Struct):
    priority: int


class AppTimeout(Struct, rename="camel"):
    type: str
    expiry_time: str


def _only(job: Application) -> list[JobRange]:
    return [JobRange(job.cluster_id, job.index, job.index)]


def _state_of(job: Application) -> str:
    is_dying = job.attempts.filter(ended_at=None, stop=Stop.REMOVE).exists()
    return "KILLING" if is_dying else job.state


def _timeout_of(job: Application) -> Fields:
    return timeout_info(job.expires_at, job.ended_at, timezone.now())


def _check_timeout_type(name: str) -> None:
    if name.strip().upper() != "LIFETIME":
        raise BadInput(f"Invalid application-timeout-type {name}. It should be one of [LIFETIME]")


def _expiry(text: str) -> datetime | None:
    if text == "UNLIMITED":
        return None
    try:
        at = datetime.fromisoformat(text)
        seconds = (at - timezone.now()).total_seconds()
    except (ValueError, TypeError):
        raise BadInput(
            f'expiryTime "{text}" is not a time with a zone, such as 2027-01-05T22:51:00.104+0000.'
        ) from None
    if not 0 < seconds <= MAX_SECONDS:
        raise BadInput(f"expiryTime {text} must lie in the future, by ten years at most.")
    return at


class AppSettingsViewSet(YarnViewSet):
    def state(self, request: Request, app_id: str) -> Response:
        return stringified("appstate", {"state": _state_of(find_app(app_id))})

    def kill(self, request: Request, app_id: str) -> Response:
        job = find_own_app(app_id, caller(request), "kill")
        asked = read(request.data, AppState)
        if asked.state == "KILLED":
            reason = (asked.diagnostics or "")[: actions.MAX_REASON_LENGTH]
            actions.remove(_only(job), caller(request), reason)
            job.refresh_from_db()
            if job.ended_at is None:
                headers = {"Location": request.build_absolute_uri(request.path)}
                return stringified("appstate", {"state": "KILLING"}, status=202, headers=headers)
        elif asked.state not in (job.state, _state_of(job)):
            raise BadInput("Only 'KILLED' is allowed as a target state.")
        return self.state(request, app_id)

    def queue(self, request: Request, app_id: str) -> Response:
        return unwrapped("appqueue", {"queue": find_app(app_id).group.queue.path})

    def move(self, request: Request, app_id: str) -> Response:
        job = find_own_app(app_id, caller(request), "move")
        queue = read(request.data, AppQueue).queue
        if job.ended_at:
            raise BadInput(f"App in {job.state} state cannot be moved.")
        self._edit(job, queue=queue)
        return self.queue(request, app_id)

    def priority(self, request: Request, app_id: str) -> Response:
        return unwrapped("applicationpriority", {"priority": find_app(app_id).group.priority})

    def set_priority(self, request: Request, app_id: str) -> Response:
        job = find_own_app(app_id, caller(request), "change priority of")
        self._edit(job, priority=read(request.data, AppPriority).priority)
        return self.priority(request, app_id)

    def timeouts(self, request: Request, app_id: str) -> Response:
        return wrapped("timeouts", {"timeout": [_timeout_of(find_app(app_id))]})

    def timeout(self, request: Request, app_id: str, kind: str) -> Response:
        job = find_app(app_id)
        _check_timeout_type(kind)
        return wrapped("timeout", _timeout_of(job))

    def set_timeout(self, request: Request, app_id: str) -> Response:
        job = find_own_app(app_id, caller(request), "change timeout of")
        body = read(request.data, dict)
        asked = read(body.get("timeout", body), AppTimeout)  # XML's root element is already off
        _check_timeout_type(asked.type)
        actions.set_lifetime(job, caller(request), _expiry(asked.expiry_time))
        return wrapped("timeout", _timeout_of(job))

    def _edit(self, job: Application, **changes: Any) -> None:
        with named_in_the_request():
            actions.edit(_only(job), caller(self.request), read(changes, actions.Edit))
