"""The functions of strings, and of the lists that are written in them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from clustermgr.core.expressions.values import (
    ERROR,
    MAX_TEXT,
    UNDEFINED,
    Value,
    as_string,
    folded,
)

_ASCII_UPPER = {code: code - 32 for code in range(ord("a"), ord("z") + 1)}


def _substr(text: str, start: int, length: int | None = None) -> str:
    return str.__getitem__(text, slice(start, None))[:length]


def words(text: str, separators: str = ", ") -> tuple[str, ...]:
    blanked = text.translate(dict.fromkeys(map(ord, separators), "\0"))
    return tuple(word.strip() for word in blanked.split("\0") if word.strip())


def _split(text: str, separators: str = ", \t") -> tuple[str, ...]:
    """A separator that repeats leaves an empty field, unless it is a blank."""
    fields, start, previous = [], 0, ""
    for place, character in enumerate(str.__str__(text)):
        if character not in separators:
            continue
        if place > start or character == previous:
            fields.append(text[start:place])
        start, previous = place + 1, previous if character.isspace() else character
    return (*fields, text[start:]) if text[start:] else tuple(fields)


def _join(*arguments: Any) -> Value:
    """What is UNDEFINED is left out."""
    is_list_alone = len(arguments) == 1 and isinstance(arguments[0], tuple)
    separator, *parts = ("", *arguments) if is_list_alone else arguments
    if len(parts) == 1 and isinstance(parts[0], tuple):
        parts = list(parts[0])
    known = [part for part in parts if part is not UNDEFINED]
    if ERROR in (separator, *parts):
        return ERROR
    if parts and not known:
        return UNDEFINED
    separator = "" if separator is UNDEFINED else as_string(separator)
    if len(separator) * len(known) > MAX_TEXT:
        raise OverflowError
    return separator.join(map(as_string, known))


def _order(left: Any, right: Any) -> int:
    return (left > right) - (left < right)


def _version(text: str) -> list[tuple[int, str]]:
    """Runs of digits compare as numbers."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(part) if n % 2 else 0, part) for n, part in enumerate(parts)]


def _of_versions(*orders: int) -> Callable[[str, str], bool]:
    return lambda left, right: _order(_version(left), _version(right)) in orders


def _name_and_place(text: str, *, bare_is_place: bool) -> tuple[str, str]:
    name, at, place = str.partition(text, "@")
    return ("", name) if bare_is_place and not at else (name, place)


def _intersect(left: str, right: str, separators: str = ", ") -> bool:
    return not set(words(left, separators)).isdisjoint(words(right, separators))


def _is_subset(part: str, whole: str, separators: str = ", ") -> bool:
    return set(words(part, separators)) <= set(words(whole, separators))


def _of_listed_numbers(
    combine: Callable[[list[float]], float], empty: Value
) -> Callable[..., Value]:
    def function(text: str, separators: str = ", ") -> Value:
        listed = words(text, separators)
        if not listed:
            return empty
        result = combine(list(map(float, listed)))
        return int(result) if all(word.lstrip("+-").isdigit() for word in listed) else result

    return function


# These give ERROR or UNDEFINED if an argument is.
STRICT: dict[str, Callable[..., Value]] = {
    "string": as_string,
    "strcat": lambda *parts: "".join(map(as_string, parts)),
    "substr": _substr,
    "toupper": lambda value: as_string(value).translate(_ASCII_UPPER),
    "tolower": lambda value: folded(as_string(value)),
    "strcmp": lambda left, right: _order(as_string(left), as_string(right)),
    "stricmp": lambda left, right: _order(folded(as_string(left)), folded(as_string(right))),
    "versioncmp": lambda left, right: _order(_version(left), _version(right)),
    "versionlt": _of_versions(-1),
    "versionle": _of_versions(-1, 0),
    "versioneq": _of_versions(0),
    "versionge": _of_versions(0, 1),
    "versiongt": _of_versions(1),
    "version_in_range": lambda text, low, high: _version(low) <= _version(text) <= _version(high),
    "stringlistsintersect": _intersect,
    "stringlistmember": lambda word, *text: str.strip(word) in words(*text),
    "stringlistimember": lambda word, *text: folded(word) in map(folded, words(*text)),
    "stringlistsubsetmatch": _is_subset,
    "stringlistisubsetmatch": lambda a, b, *rest: _is_subset(folded(a), folded(b), *rest),
}
# To these, a word or a list that a machine lacks is an empty one.
EMPTY_IF_UNDEFINED = frozenset(name for name in STRICT if name.endswith(("member", "subsetmatch")))
# These take UNDEFINED and ERROR like any other argument.
OTHERS: dict[str, Callable[..., Value]] = {
    "join": _join,
    "split": _split,
    "splitusername": partial(_name_and_place, bare_is_place=False),
    "splitslotname": partial(_name_and_place, bare_is_place=True),
    "stringlistsize": lambda *text: len(words(*text)),
    "stringlistsum": _of_listed_numbers(sum, 0.0),
    "stringlistavg": _of_listed_numbers(lambda numbers: sum(numbers) / len(numbers), 0.0),
    "stringlistmin": _of_listed_numbers(min, UNDEFINED),
    "stringlistmax": _of_listed_numbers(max, UNDEFINED),
}
