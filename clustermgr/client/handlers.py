"""Functions to call when something happens to a job, and the three ways to set one."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from msgspec import Struct

from clustermgr.core.errors import BadInput
from clustermgr.core.states import EventType, Status

if TYPE_CHECKING:
    from clustermgr.client.job import Job


class Event(Struct, frozen=True):
    """Something that happened to one job."""

    job: "Job"
    type: EventType
    at: datetime
    status: Status  # the job's, right after the event; `job.status` is its status now
    detail: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.job.id} {self.at.astimezone():%Y-%m-%d %H:%M:%S} {self.type}"

    @property
    def exit_code(self) -> int | None:
        return self.detail.get("exit_code")


Callback = Callable[[Event], object]


class Handler(NamedTuple):
    callback: Callback
    types: frozenset[EventType]
    status: Status | None = None

    def wants(self, type: EventType, status: Status) -> bool:
        return type in self.types and self.status in (None, status)


class HasHandlers:
    """What a description, a job cluster and a job share. Each call adds a handler."""

    def on_success(self, callback: Callback) -> Self:
        """Call `callback(event)` when a job has COMPLETED."""
        return self._on(callback, EventType.JOB_TERMINATED, status=Status.COMPLETED)

    def on_failure(self, callback: Callback) -> Self:
        """Call `callback(event)` when a job has FAILED with no retries left, not when removed."""
        return self._on(callback, EventType.JOB_TERMINATED, status=Status.FAILED)

    def on_event(self, callback: Callback, *types: EventType | str) -> Self:
        """Call `callback(event)` on events of these types, or on every event."""
        return self._on(callback, *(types or EventType))

    def _on(self, callback: Callback, *types: str, status: Status | None = None) -> Self:
        if not callable(callback):
            raise BadInput(f"A handler is a function that takes an event, not {callback!r}.")
        for name in types:
            if name not in EventType.__members__:
                raise BadInput(f'"{name}" is not an event type. Use {", ".join(EventType)}.')
        self._add_handler(Handler(callback, frozenset(map(EventType, types)), status))
        return self

    def _add_handler(self, handler: Handler) -> None:
        raise NotImplementedError


class HandlerList(HasHandlers):
    """Handlers that wait for a submission."""

    def __init__(self) -> None:
        self.handlers: list[Handler] = []

    def _add_handler(self, handler: Handler) -> None:
        self.handlers.append(handler)
