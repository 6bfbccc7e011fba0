"""Slurm's short form for a list of names: n[1-3,5],gpu[08-10]."""

import math
import re
from collections.abc import Iterable
from itertools import groupby, product

from clustermgr.core.errors import BadInput

MAX_NAMES, MAX_NAME_CHARACTERS = 100_000, 255
_NAME = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_NUMBERED = re.compile(r"(.*?)([0-9]{0,18})", re.DOTALL)


def expand(text: str) -> list[str]:
    if _NAME.sub("", text).replace(",", "").strip():
        raise _invalid(text)
    names: list[str] = []
    for name in _NAME.findall(text):
        # Plain text and the insides of brackets alternate.
        parts = re.split(r"[\[\]]", name)
        spans = [[_span(each, text) for each in part.split(",")] for part in parts[1::2]]
        digits = (max(max(len(str(own[-1])), width) for own, width in each) for each in spans)
        if sum(map(len, parts[::2])) + sum(digits) > MAX_NAME_CHARACTERS:
            raise BadInput(f"A name in a host list may have {MAX_NAME_CHARACTERS} characters.")
        count = math.prod(sum(len(numbers) for numbers, _ in each) for each in spans)
        if len(names) + count > MAX_NAMES:
            raise BadInput(f"A host list may hold {MAX_NAMES:,} names.")
        choices = [[part] for part in parts]
        choices[1::2] = [
            [str(number).zfill(width) for numbers, width in each for number in numbers]
            for each in spans
        ]
        names += map("".join, product(*choices))
    return names


def _span(text: str, whole: str) -> tuple[range, int]:
    """Its numbers, and their width."""
    bounds = _RANGE.fullmatch(text)
    if not bounds or int(bounds[1]) > int(bounds[2] or bounds[1]):
        raise _invalid(whole)
    return range(int(bounds[1]), int(bounds[2] or bounds[1]) + 1), len(bounds[1])


def _invalid(text: str) -> BadInput:
    return BadInput(f"Invalid hostlist: {text}. Give one such as n[1-3,5],gpu1.")


def compress(names: Iterable[str]) -> str:
    """In the order given."""
    lists = []
    for (prefix, has_number), alike in groupby(map(_split, names), lambda n: (n[0], bool(n[1]))):
        numbers = [number for _, number in alike]
        if has_number and len(numbers) > 1:
            lists.append(f"{prefix}[{_ranges(numbers)}]")
        else:
            lists += [prefix + number for number in numbers]
    return ",".join(lists)


def _ranges(numbers: list[str]) -> str:
    spans: list[list[str]] = []
    for number in numbers:
        if spans and number == str(int(spans[-1][-1]) + 1).zfill(len(spans[-1][0])):
            spans[-1][1:] = [number]
        else:
            spans.append([number])
    return ",".join(map("-".join, spans))


def in_order(names: Iterable[str]) -> list[str]:
    """n9 comes before n10."""
    return sorted(names, key=lambda name: (_split(name)[0], len(name), name))


def _split(name: str) -> tuple[str, str]:
    parts = _NUMBERED.fullmatch(name)
    assert parts
    return parts[1], parts[2]
