"""Numbers, sizes and truth values, which submit files may write as constant expressions."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from clustermgr.client.submit_file.context import quoted
from clustermgr.core.errors import BadInput
from clustermgr.core.expressions import ERROR, UNDEFINED, Value, parse
from clustermgr.core.specs import MAX_MIB
from clustermgr.core.units import format_size, parse_size

_DIGITS = re.compile(r"-?[0-9]{1,18}")
_ARITHMETIC = re.compile(r"[-+*/%(). 0-9]{1,200}")
_INTEGER = re.compile(r"(?<![.0-9])([0-9]{1,18})(?![.0-9])")
_WITH_UNIT = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*([KMGT])B?", re.IGNORECASE | re.ASCII)


def constant(text: str, attributes: Mapping[str, Any] | None = None) -> Value:
    if _DIGITS.fullmatch(text):
        return int(text)
    if _ARITHMETIC.fullmatch(text):  # a sweep's sums differ only in their numbers: parse one
        parts = _INTEGER.split(text)
        names = [f"n{position}" for position in range(len(parts) // 2)]
        attributes = dict(zip(names, map(int, parts[1::2]), strict=True))
        parts[1::2] = names
        value = parse("".join(parts)).evaluate(attributes)
    else:
        value = parse(text).evaluate(attributes or {})
    if value is UNDEFINED or value is ERROR:
        raise BadInput(f"{quoted(text)} has no value when the jobs are submitted.")
    return value


def number(text: str, attributes: Mapping[str, Any] | None = None) -> float:
    try:
        value = constant(text, attributes)
    except BadInput:
        value = ERROR
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise BadInput(f"{quoted(text)} is not a number.")
    return value


def integer(lowest: int, highest: int) -> Callable[[str], int]:
    return lambda text: within(lowest, highest, math.trunc(number(text)))


def within(lowest: int, highest: int, value: int) -> int:
    if not lowest <= value <= highest:
        raise BadInput(f"{value:,} is out of range. Give {lowest:,} to {highest:,}.")
    return value


def boolean(text: str) -> bool:
    try:
        return bool(number(text))
    except BadInput:
        raise BadInput(f"{quoted(text)} is neither true nor false.") from None


def switch(text: str) -> bool:
    """A boolean for which HTCondor takes yes and no too, but then ignores them."""
    return text.lower() == "yes" or (text.lower() != "no" and boolean(text))


def size_mib(text: str, bare_unit: str = "MiB", attributes: Mapping[str, Any] | None = None) -> int:
    """Whole MiB, rounded up. A number with no unit is in `bare_unit`: MiB or KiB."""
    try:
        if match := _WITH_UNIT.fullmatch(text):
            mib = parse_size(f"{float(match[1]):f}{match[2]}")
        else:
            mib = math.ceil(number(text, attributes) / (1024 if bare_unit == "KiB" else 1))
    except BadInput:
        raise BadInput(
            f"{quoted(text)} is not a size. Give a number of {bare_unit}, or a number with "
            "KB, MB, GB or TB, such as 4GB."
        ) from None
    if not 0 <= mib <= MAX_MIB:
        raise BadInput(f"{quoted(text)} is out of range. Give 0 to {format_size(MAX_MIB)}.")
    return mib


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def one_of(choices: Mapping[str, Any]) -> Callable[[str], Any]:
    """Read a word, in any case. The message lists only the first word for each meaning."""

    def read(text: str) -> Any:
        if (word := unquoted(text).upper()) not in choices:
            words = {meaning: word for word, meaning in reversed(list(choices.items()))}
            raise BadInput(f"{quoted(text)} is not one of {', '.join(sorted(words.values()))}.")
        return choices[word]

    return read
