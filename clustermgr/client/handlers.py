"""Functions to call when something happens to a job, and the three ways to set one."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, Self, TypeVar

from clustermgr.core.errors import BadInput
from clustermgr.core.states import EventType, Status

E = TypeVar("E")  # always Event, which cannot be named here as it holds a Job
Callback = Callable[[E], object]


class Handler(NamedTuple):
    callback: Callback[Any]
    types: frozenset[EventType]
    status: Status | None = None

    def wants(self, type: EventType, status: Status) -> bool:
        return type in self.types and self.status in (None, status)


class HasHandlers(Generic[E]):
    """What a description, a job cluster and a job share. Each call adds a handler."""

    def on_success(self, callback: Callback[E]) -> Self:
        """Call `callback(event)` when a job has COMPLETED."""
        return self._on(callback, EventType.JOB_TERMINATED, status=Status.COMPLETED)

    def on_failure(self, callback: Callback[E]) -> Self:
        """Call `callback(event)` when a job has FAILED with no retries left, not when removed."""
        return self._on(callback, EventType.JOB_TERMINATED, status=Status.FAILED)

    def on_event(self, callback: Callback[E], *types: EventType | str) -> Self:
        """Call `callback(event)` on events of these types, or on every event."""
        return self._on(callback, *(types or EventType))

    def _on(self, callback: Callback[E], *types: str, status: Status | None = None) -> Self:
        if not callable(callback):
            raise BadInput(f"A handler is a function that takes an event, not {callback!r}.")
        for name in types:
            if name not in EventType.__members__:
                raise BadInput(f'"{name}" is not an event type. Use {", ".join(EventType)}.')
        self._add_handler(Handler(callback, frozenset(map(EventType, types)), status))
        return self

    def _add_handler(self, handler: Handler) -> None:
        raise NotImplementedError


class HandlerList(HasHandlers[E]):
    """Handlers that wait for a submission."""

    def __init__(self) -> None:
        self.handlers: list[Handler] = []

    def _add_handler(self, handler: Handler) -> None:
        self.handlers.append(handler)
