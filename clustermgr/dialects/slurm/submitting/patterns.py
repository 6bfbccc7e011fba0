"""File names such as slurm-%j.out."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

NO_TASK = "4294967294"  # what Slurm gives for %a outside an array
_FIELD = re.compile(r"%([0-9]{0,2})([%AaJjNnstux])")
_NUMBERS, _WIDEST = "AaJjnt", 10


class Field(NamedTuple):
    letter: str
    width: int  # to pad it to with zeros


def parts(pattern: str) -> Iterator[str | Field]:
    """As in Slurm, a backslash anywhere turns all fields off."""
    if "\\" in pattern:
        yield pattern.replace("\\", "")
        return
    pieces = _FIELD.split(pattern)
    yield pieces[0]
    for width, letter, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        is_padded = width and letter in _NUMBERS
        yield "%" if letter == "%" else Field(letter, min(int(width), _WIDEST) if is_padded else 0)
        yield text


def fill(pattern: str, values: Mapping[str, str]) -> str:
    return "".join(
        part if isinstance(part, str) else values[part.letter].zfill(part.width)
        for part in parts(pattern)
    )
