"""Request bodies, read by msgspec: it is several times faster than json, and checks types."""

import re
from collections.abc import Iterable
from typing import IO, Any, TypeVar

import msgspec
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from clustermgr.core.errors import BadInput
from clustermgr.web.limits import MAX_JSON_DEPTH

T = TypeVar("T")

_ESCAPED_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")
_FIELD_IN_ERROR = re.compile(
    r"(?:.*? field `(?P<name>[^`]*)`)?.*?(?:`\$\.?(?P<path>[^`]*)`)?$", re.S
)
_TOO_DEEP = f"The body is nested more than {MAX_JSON_DEPTH} deep."


def decode(body: bytes, shape: type[T]) -> T:
    """Read JSON into a msgspec type, or raise BadInput with the field at fault."""
    if b"\\u0000" in body and _ESCAPED_NUL.search(body):
        raise BadInput("The body holds a NUL character, which no name, path or command can.")
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=shape)
    except msgspec.ValidationError as error:
        raise BadInput(f"{error}.", field=_field_in(str(error))) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"The body is not JSON in UTF-8: {error}.") from None
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None


def _field_in(message: str) -> str | None:
    match = _FIELD_IN_ERROR.match(message)
    return ".".join(filter(None, match.group("path", "name"))) or None if match else None


def check_depth(values: Iterable[Any]) -> None:
    level = list(values)
    for _ in range(MAX_JSON_DEPTH + 1):
        nests = [value for value in level if isinstance(value, dict | list)]
        if not nests:
            return
        level = [
            inner for nest in nests for inner in (nest.values() if isinstance(nest, dict) else nest)
        ]
    raise BadInput(_TOO_DEEP)


class JsonParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        data = decode(stream.read(), dict)
        check_depth([data])
        return data


class Negotiation(DefaultContentNegotiation):
    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        """With one format there is nothing to refuse: a view may answer with a file or text."""
        if len(renderers) == 1:
            return renderers[0], renderers[0].media_type
        return super().select_renderer(request, renderers, format_suffix)

    def select_parser(self, request: Request, parsers: Iterable[BaseParser]) -> BaseParser | None:
        """`curl -d` labels every body as a form. With no cookie, no login can be ridden on."""
        parsers = list(parsers)
        from_curl = request.content_type in ("", "application/x-www-form-urlencoded")
        if from_curl and not request.COOKIES:
            return parsers[0]
        return super().select_parser(request, parsers)
