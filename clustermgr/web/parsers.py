"""Request bodies, read by msgspec: it is several times faster than json, and checks types."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import IO, Any, TypeVar, cast

import msgspec
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from clustermgr.core.errors import BadInput
from clustermgr.web.limits import MAX_JSON_DEPTH

T = TypeVar("T")

_ESCAPED_NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")
_COMPLAINT = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$\.?([^`]*)`)?", re.DOTALL)
_ABOUT_A_MEMBER = re.compile(r"Object (missing required|contains unknown) field `(.*)`", re.DOTALL)
# msgspec's words, and ours. People read these on the command line too.
_WORDING = {
    r"Expected `\w+` of length >= 1": "must not be empty",
    r"Expected `str` of length <= (\d+)": r"must have at most \1 characters",
    r"Expected `\w+` of length <= (\d+)": r"must have at most \1 items",
    r"Expected `\w+` <= (.*)": r"must be at most \1",
    r"Expected `\w+` >= (.*)": r"must be at least \1",
    r"Expected `str` matching regex (.*)": r"must match \1",
    r"Expected `(.*)`, got `(.*)`": r"must be of type \1, not \2",
    r"Invalid enum value (.*)": r"cannot be \1",
    r"(.*)": r"is wrong: \1",
}
_TOO_DEEP = f"The body is nested more than {MAX_JSON_DEPTH} deep."


def decode(body: bytes, shape: type[T]) -> T:
    """Read JSON into a msgspec type, or raise BadInput with the field at fault."""
    if b"\\u0000" in body and _ESCAPED_NUL.search(body):
        raise BadInput("The body holds a NUL character, which no name, path or command can.")
    try:
        return msgspec.json.decode(body.removeprefix(b"\xef\xbb\xbf"), type=shape)
    except msgspec.ValidationError as error:
        raise _in_plain_words(error, shape) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"The body is not JSON in UTF-8: {error}.") from None
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None


def _in_plain_words(error: msgspec.ValidationError, shape: type) -> BadInput:
    complaint, path = cast(re.Match[str], _COMPLAINT.fullmatch(str(error))).groups()
    if member := _ABOUT_A_MEMBER.fullmatch(complaint):
        field = ".".join(filter(None, (path, member[2][:100])))
        if member[1] == "missing required":
            return BadInput(f"{field} is missing.", field=field)
        known = () if path else getattr(shape, "__struct_encode_fields__", ())
        longer = [name for name in known if name.startswith(f"{field}_")]  # with its unit
        close = longer or get_close_matches(field, known, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        return BadInput(f"{field} is an unknown field.{hint}", field=field)
    fault = next(
        match.expand(ours)
        for theirs, ours in _WORDING.items()
        if (match := re.fullmatch(theirs, complaint[:300], re.DOTALL))
    )
    return BadInput(f"{path or 'The body'} {fault}.", field=path or None)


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
