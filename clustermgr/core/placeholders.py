"""Placeholders in a job's text, which stay unfilled until launch so that arrays stay small.

People write `{index}` and `{NAME}` for a sweep variable. Other braces, and `${...}`, stay.
Programs write `{@index}`, `{@cluster}` and `{@NAME}`, which are filled even after a `$`,
and pass all other text through `literal`.
"""

import re
from collections.abc import Mapping

VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_.]*"
_PLACEHOLDER = re.compile(rf"\{{@({VARIABLE_NAME})?\}}|(?<!\$)\{{({VARIABLE_NAME})\}}")
_OPEN_BRACE = "{@}"


def placeholder(name: str) -> str:
    return f"{{@{name}}}"


def literal(text: str) -> str:
    """Text that `fill` gives back unchanged, whatever it is joined to."""
    return text.replace("{", _OPEN_BRACE)


def fill(text: str, *, cluster: int, index: int, values: Mapping[str, str]) -> str:
    """Fill placeholders in one pass: a value is never scanned for more."""
    if "{" not in text:
        return text

    def replacement(match: re.Match[str]) -> str:
        if match[0] == _OPEN_BRACE:
            return "{"
        if match[1] == "cluster":
            return str(cluster)
        name = match[1] or match[2]
        return str(index) if name == "index" else values.get(name, match[0])

    return _PLACEHOLDER.sub(replacement, text)
