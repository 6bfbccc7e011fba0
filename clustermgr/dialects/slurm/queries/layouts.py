"""The three ways in which Slurm lays out a table: -o's letters, -O's names, and reports."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from clustermgr.core.briefs import Part
from clustermgr.dialects.slurm.arguments import items

NULL = "(null)"
_LETTER = re.compile(r"%(\.?)([0-9]{0,4})([^%]?)([^%]*)")
_NAME = re.compile(r"([^:]*)(?::(\.?)([0-9]{0,4})(.*))?", re.DOTALL)
_REPORTED = re.compile(r"([^%]*)(?:%(-?)([0-9]{1,4}))?")
_UNITS = "KMGTP"


class Field(NamedTuple):
    title: str
    value: Callable[[Any], object]
    part: Part | None = None  # what must be read for it
    width: int = 10  # in a report. Negative: to the left


class Column(NamedTuple):
    field: Field
    width: int = 0  # 0: as wide as each value. Negative: to the left
    suffix: str = ""


def always(text: object) -> Callable[[Any], object]:
    return lambda _: text


def parts_of(fields: Iterable[Field]) -> set[Part]:
    return {field.part for field in fields if field.part}


def by_letter_and_name(fields: Mapping[str, Field]) -> tuple[dict[str, Field], dict[str, Field]]:
    """From keys that hold both, such as "j name"."""
    words = [(word, field) for key, field in fields.items() for word in key.split()]
    return {w: field for w, field in words if not w[1:]}, {w: field for w, field in words if w[1:]}


def by_letters(
    text: str, fields: Mapping[str, Field], complain: Callable[[str], None]
) -> list[Column]:
    """As in "%.10i %j". What Slurm does not know, it complains of and prints as it is."""
    if text == "%all":
        text = "|".join(f"%{letter}" for letter in fields)
    columns = [_text(text.partition("%")[0])] if text[:1] != "%" else []
    for match in _LETTER.finditer(text):
        right, width, letter, suffix = match.groups()
        if letter in fields:
            columns.append(Column(fields[letter], int(width or 0) * (1 if right else -1), suffix))
        elif letter:
            complain(letter)
            columns.append(_text(match[0]))
    return columns


def _text(text: str) -> Column:
    return Column(Field("", always("")), suffix=text)


def by_names(
    text: str, fields: Mapping[str, Field], complain: Callable[[str], None]
) -> list[Column]:
    """As in "JobID,Name:.30|". The fields' names are in lower case."""
    columns = []
    for word in filter(None, text.split(",")):
        match = _NAME.fullmatch(word)
        assert match
        name, right, width, suffix = match.groups()
        if field := fields.get(name.strip().lower()):
            size = 20 if width is None else int(width or 0)
            columns.append(Column(field, size if right else -size, suffix or ""))
        else:
            complain(name)
    return columns


def print_table(columns: Sequence[Column], rows: Sequence[Any], *, header: bool) -> None:
    """What is too long is cut."""
    pattern = "".join(
        (f"%{width}.{abs(width)}s" if width else "%s") + suffix.replace("%", "%%")
        for _, width, suffix in columns
    )
    titles = [tuple(column.field.title for column in columns)] * header
    _print(pattern, [*titles, *zip(*(map(c.field.value, rows) for c in columns), strict=True)])


def report_columns(text: str, fields: Mapping[str, Field]) -> list[Column]:
    """As in "JobID,JobName%-30". Any start of a name will do. Raises KeyError with a bad one."""
    columns = []
    for word in items(text.replace(" ", ",")):
        if not (match := _REPORTED.fullmatch(word)) or not match[1]:
            raise KeyError(word)
        name = match[1].lower()
        starts = (field for known, field in fields.items() if known.startswith(name))
        if not (field := fields.get(name) or next(starts, None)):
            raise KeyError(match[1])
        columns.append(Column(field, int(match[2] + match[3]) if match[3] else field.width))
    return columns


def print_report(
    columns: Sequence[Column], cells: Sequence[Iterable[object]], options: Mapping[str, str]
) -> None:
    """`cells` are by column. The options are noheader, parsable, parsable2 and delimiter."""
    titles = [tuple(column.field.title for column in columns)]
    if ends := [name for name in options if name in ("parsable", "parsable2")]:
        between = options.get("delimiter", "|").replace("%", "%%")
        pattern = between.join(["%s"] * len(columns)) + between * (ends[-1] == "parsable")
    else:
        pattern = "".join(f"%{w}.{abs(w)}s " if w else "%s " for _, w, _ in columns)
        titles.append(tuple("-" * abs(column.width) for column in columns))
        cells = [_cut(own, abs(column.width)) for own, column in zip(cells, columns, strict=True)]
    _print(pattern, [*titles * ("noheader" not in options), *zip(*cells, strict=True)])


def _cut(values: Iterable[object], width: int) -> list[str]:
    texts = list(map(str, values))
    if not width or max(map(len, texts), default=0) <= width:
        return texts
    return [text if len(text) <= width else f"{text[: width - 1]}+" for text in texts]


def _print(pattern: str, rows: Iterable[tuple[object, ...]]) -> None:
    sys.stdout.write("".join(map(f"{pattern}\n".__mod__, rows)))


@cache
def memory(mib: float, unit: str = "") -> str:
    """In the largest unit that holds it to a half, unless one is given: 100M, 1.50G."""
    amount, place = mib * 1024, 0
    while place < len(_UNITS) - 1 and (
        _UNITS[place] != unit if unit else not place or (amount >= 1024 and not amount % 512)
    ):
        amount, place = amount / 1024, place + 1
    if not amount:
        return "0"
    return f"{amount:.{0 if amount == int(amount) else 2}f}{_UNITS[place]}"
