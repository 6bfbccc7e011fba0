"""Request bodies: JSON or XML, where a number may be text and a list of one may be that one."""

from collections.abc import Iterable
from contextlib import suppress
from typing import IO, Any, TypeVar
from xml.etree.ElementTree import Element

import msgspec
from django.http.request import MediaType
from rest_framework.exceptions import NotAcceptable
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from clustermgr.core.errors import BadInput
from clustermgr.web.limits import MAX_JSON_DEPTH
from clustermgr.web.xml import parse_xml

T = TypeVar("T")

_ANY = ("*/*", "application/*")


class XmlParser(BaseParser):
    media_type = "application/xml"

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        return _as_json(parse_xml(stream.read()), 0) or {}


def _as_json(element: Element, depth: int) -> Any:
    if depth > MAX_JSON_DEPTH:
        raise BadInput(f"The body is nested more than {MAX_JSON_DEPTH} deep.")
    if not len(element):
        text = element.text or ""
        return text.strip() if "\n" in text else text
    members: dict[str, list[Any]] = {}
    for child in element:
        if value := _as_json(child, depth + 1):
            members.setdefault(child.tag, []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in members.items()}


class Negotiation(BaseContentNegotiation):
    """JSON, unless the caller sends or prefers XML."""

    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser:
        json, xml = parsers
        return xml if request.content_type.partition(";")[0].strip().endswith("xml") else json

    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        with suppress(ValueError):  # a header that cannot be read
            for accepted in request.accepted_types or [MediaType("*/*")]:  # best first
                name = f"{accepted.main_type}/{accepted.sub_type}"
                for renderer in renderers:
                    if name in (renderer.media_type, *_ANY):
                        return renderer, renderer.media_type
        raise NotAcceptable("Accept application/json or application/xml.")


def read(data: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(data, shape, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{error}.") from None


def each(one_or_many: T | list[T] | None) -> list[T]:
    if isinstance(one_or_many, list):
        return one_or_many
    return [] if one_or_many is None else [one_or_many]
