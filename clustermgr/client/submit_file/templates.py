"""Finding the `$(name)` and `$FUNCTION(...)` references in a value."""

import re
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from clustermgr.core.errors import BadInput

MAX_NESTING = 50

_FUNCTIONS = "ENV|INT|REAL|STRING|CHOICE|RANDOM_CHOICE|RANDOM_INTEGER|SUBSTR|EVAL|BASENAME|DIRNAME"
# `$$(` belongs to the agent, which fills it in from the machine.
_OPENER = re.compile(rf"\$\$|\$((?i:{_FUNCTIONS})|F[abdfnpquwx]*)?\(")


class Reference(NamedTuple):
    function: str  # "" for a plain macro
    body: "Template"
    text: str  # as written


Template: TypeAlias = tuple[str | Reference, ...]


@lru_cache(maxsize=1024)
def parse(text: str) -> Template:
    """What is no reference, such as an unclosed `$(x`, stays as written."""
    closers: dict[int, int] = {}
    opened: list[int] = []
    for bracket in re.finditer(r"[()]", text):
        if bracket[0] == "(":
            opened.append(bracket.end())
        elif opened:
            closers[opened.pop()] = bracket.start()

    def between(start: int, end: int, nesting: int) -> Template:
        if nesting > MAX_NESTING:
            raise BadInput(f"macros are nested more than {MAX_NESTING} levels deep.")
        parts: list[str | Reference] = []
        position = start
        while opener := _OPENER.search(text, position, end):
            position = opener.end()
            if opener[0] != "$$" and (closer := closers.get(position)):
                body = between(position, closer, nesting + 1)
                parts.append(text[start : opener.start()])
                parts.append(Reference(opener[1] or "", body, text[opener.start() : closer + 1]))
                start = position = closer + 1
        return tuple(filter(None, (*parts, text[start:end])))

    return between(0, len(text), 0)


def split(template: Template, separator: str, limit: int = -1) -> list[Template]:
    """Split at a separator that is written in the template itself, and not in brackets."""
    pieces: list[list[str | Reference]] = [[]]
    depth = 0
    for part in template:
        for token in re.split(r"([(){},:])", part) if isinstance(part, str) else (part,):
            depth += (token in ("(", "{")) - (token in (")", "}"))
            if token == separator and depth <= 0 and len(pieces) - 1 != limit:
                pieces.append([])
            elif token:
                pieces[-1].append(token)
    return [tuple(piece) for piece in pieces]
