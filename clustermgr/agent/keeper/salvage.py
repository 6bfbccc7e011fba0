"""Decoding a batch so that a part which cannot be read costs only itself."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, get_args, get_origin

import msgspec
from msgspec import Raw, Struct, msgpack

from clustermgr.agent.keeper.wire import UNREADABLE

Batch = TypeVar("Batch", bound=Struct)


class Unreadable(Struct):
    """As much as can be told of such a part."""

    container: int | None = None
    ending: Any = None
    field: str = "message"
    cause: str = ""


class SalvagingDecoder(Generic[Batch]):
    """For a message whose fields all have defaults. `on_unreadable` may add to the batch."""

    def __init__(
        self, kind: type[Batch], on_unreadable: Callable[[Batch, Unreadable], None]
    ) -> None:
        self._kind, self._on_unreadable = kind, on_unreadable
        self._whole = msgpack.Decoder(kind)

    def decode(self, payload: bytearray, /) -> Batch:
        try:
            return self._whole.decode(payload)
        except UNREADABLE:
            batch, unreadable = _in_parts(payload, self._kind)
        for part in unreadable:
            self._on_unreadable(batch, part)
        return batch


def _in_parts(payload: bytearray, kind: type[Batch]) -> tuple[Batch, list[Unreadable]]:
    batch, unreadable = kind(), []

    def read(part: Raw, shape: Any, field: str) -> Any:
        try:
            return msgpack.decode(part, type=shape)
        except UNREADABLE as error:
            gist = _gist(part)
            unreadable.append(Unreadable(gist.container, gist.ending, field, str(error)))
            return None

    sent = read(Raw(payload), dict[str, Raw], "message") or {}
    for field in msgspec.structs.fields(kind):
        if field.name not in sent:
            continue
        if get_origin(field.type) is list:
            parts = read(sent[field.name], list[Raw], field.name) or ()
            values = [read(part, get_args(field.type)[0], field.name) for part in parts]
            setattr(batch, field.name, [value for value in values if value is not None])
        elif (value := read(sent[field.name], field.type, field.name)) is not None:
            setattr(batch, field.name, value)
    return batch, unreadable


def _gist(part: Raw) -> Unreadable:
    try:
        return msgpack.decode(part, type=Unreadable)
    except UNREADABLE:
        return Unreadable()
