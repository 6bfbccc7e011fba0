"""Replies, in YARN's three styles of JSON and in XML."""

import re
from enum import StrEnum
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

import msgspec
from rest_framework.renderers import BaseRenderer
from rest_framework.response import Response

Fields = dict[str, Any]

_PROLOG = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>'
_XSI = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
_NUMBERS = (int, float)
_PLAIN = re.compile(r"[A-Za-z0-9 _./:-]*").fullmatch
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class JavaType(StrEnum):
    """The value of a `type` key that XML writes as the attribute xsi:type."""

    CAPACITY = "capacityScheduler"
    CAPACITY_LEAF = "capacitySchedulerLeafQueueInfo"
    FAIR = "fairScheduler"
    FAIR_LEAF = "fairSchedulerLeafQueueInfo"
    FIFO = "fifoScheduler"


class Document(NamedTuple):
    root: str  # XML always has it
    fields: Fields
    is_wrapped: bool = False  # JSON has it too


def wrapped(root: str, fields: Fields, **options: Any) -> Response:
    return Response(Document(root, fields, is_wrapped=True), **options)


def unwrapped(root: str, fields: Fields, **options: Any) -> Response:
    return Response(Document(root, fields), **options)


def stringified(root: str, fields: Fields, **options: Any) -> Response:
    """The style in which every value is text, a list of one is that one, and {} is null."""
    return unwrapped(root, _as_text(fields) or {}, **options)


def present(fields: Fields) -> Fields:
    """YARN writes neither null nor an empty list."""
    return {name: value for name, value in fields.items() if value is not None and value != []}


def _as_text(value: Any) -> Any:
    match value:
        case dict():
            return {name: _as_text(inner) for name, inner in present(value).items()} or None
        case [only]:
            return _as_text(only)
        case list():
            return [_as_text(inner) for inner in value]
        case bool():
            return str(value).lower()
    return str(value)


class JsonRenderer(BaseRenderer):
    media_type = "application/json"

    def render(self, data: Any, accepted_media_type: Any = None, context: Any = None) -> bytes:
        if data is None:
            return b""
        return msgspec.json.encode({data.root: data.fields} if data.is_wrapped else data.fields)


class XmlRenderer(BaseRenderer):
    """Joins strings: for 10,000 nodes, ElementTree takes several seconds."""

    media_type = "application/xml"

    def render(self, data: Any, accepted_media_type: Any = None, context: Any = None) -> bytes:
        return b"" if data is None else (_PROLOG + _element(data.root, data.fields, {})).encode()


def _element(name: str, value: Any, written: dict[int, str]) -> str:
    kind = type(value)  # `match` would take half as long again
    if kind is str:
        text = value if _PLAIN(value) else escape(_NOT_IN_XML.sub("\ufffd", value))
        return f"<{name}>{text}</{name}>"
    if kind is dict:
        java_type = value.get("type")
        start = f'{name} {_XSI} xsi:type="{java_type}"' if type(java_type) is JavaType else name
        inside = value and (written.get(id(value)) or _inside(value, written))
        return f"<{start}>{inside}</{name}>" if inside else f"<{start}/>"
    if kind is list:
        return "".join([_element(name, inner, written) for inner in value])
    if kind is JavaType:
        return ""
    if value is None:
        return f"<{name}/>"
    return _element(name, str(value).lower() if kind is bool else str(value), written)


def _inside(fields: Fields, written: dict[int, str]) -> str:
    inside = "".join(
        [
            f"<{name}>{value}</{name}>"
            if type(value) in _NUMBERS
            else _element(name, value, written)
            for name, value in fields.items()
        ]
    )
    if "vCores" in fields:  # most of a long list is the same few resource objects over and over
        written[id(fields)] = inside
    return inside
