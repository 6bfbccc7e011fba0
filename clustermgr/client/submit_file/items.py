"""The queue statement: how many jobs, and the items that they go through."""

import csv
import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from clustermgr.client.submit_file import leftovers
from clustermgr.client.submit_file.columns import refuse_late_marks
from clustermgr.client.submit_file.context import Context, Place, quoted
from clustermgr.client.submit_file.lines import REMARK, Lines, file_text
from clustermgr.client.submit_file.values import number
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import VARIABLE_NAME
from clustermgr.core.specs import MAX_JOBS

MAX_VARIABLES = 100

_KEYWORD = re.compile(r"(?<![^\s,])(in|from|matching)(?![^\s(\[])", re.IGNORECASE | re.ASCII)
_OPTION = re.compile(r"\s*(files?|dirs?|any|table)(?=[\s(\[])", re.IGNORECASE | re.ASCII)
_BOUND = r" *+(-?[0-9]{1,9})? *+"
_SLICE = re.compile(rf"\s*\[{_BOUND}(?::{_BOUND})?(?::{_BOUND})?\](?=[\s(]|$)")
_WORD = re.compile(r"[^ \t\n,]+")
_LIST_END = re.compile(r"\)\s*(#.*)?")
_FIELD_END = re.compile(r"[ \t]*+,[ \t]*|[ \t]+")


@dataclass(frozen=True)
class Queue:
    """Jobs are made item by item, `count` for each."""

    place: Place
    count: int = 1
    items: dict[str, Sequence[str]] = field(default_factory=dict)  # by variable, as written
    positions: range = range(1)  # of the items, in the list before slicing
    first_step: int = 0

    @property
    def size(self) -> int:
        return self.count * len(self.positions)

    @cached_property
    def names(self) -> dict[str, str]:
        return {name.lower(): name for name in self.items}

    def values(self, name: str) -> Sequence[str]:
        """A variable's value for each job."""
        items = self.items[self.names[name.lower()]]
        return items if self.count == 1 else [item for item in items for _ in range(self.count)]

    def steps(self) -> Sequence[int]:
        steps = range(self.first_step, self.first_step + self.count)
        return steps if len(self.positions) == 1 else [*steps] * len(self.positions)

    def rows(self) -> Sequence[int]:
        if self.count == 1:
            return self.positions
        return [position for position in self.positions for _ in range(self.count)]

    def only(self, job: int) -> "Queue":
        row, step = divmod(job, self.count)
        items = {name: values[row : row + 1] for name, values in self.items.items()}
        return Queue(self.place, 1, items, self.positions[row : row + 1], self.first_step + step)


def parse_queue(text: str, lines: Lines, place: Place, context: Context) -> Queue:
    """`text` follows the word queue, with macros expanded. A list may go on in `lines`."""
    keyword = _KEYWORD.search(text)
    if not keyword:
        return Queue(place, _count(text))
    head, kind, rest = text[: keyword.start()], keyword[1].lower(), text[keyword.end() :]
    names: list[str] = []
    for word in reversed(list(_WORD.finditer(head))):
        if not re.fullmatch(VARIABLE_NAME, word[0]):
            break
        names.append(word[0])
        head = head[: word.start()]
    names = checked_names(names[::-1] or ["Item"])
    count = _count(head)

    option = ""
    if kind != "in" and (match := _OPTION.match(rest)):
        option, rest = match[1].lower(), rest[match.end() :]
        if (option == "table") != (kind == "from"):
            option, rest = "", match[0] + rest
    chosen = slice(None)
    if match := _SLICE.match(rest):
        chosen, rest = (
            slice(*(bound and int(bound) for bound in match.groups())),
            rest[match.end() :],
        )
        if chosen.step is not None and chosen.step < 1:
            raise BadInput("the step of a slice must be 1 or more.")

    rest = rest.strip()
    if option == "table" and not rest.startswith("("):
        rows = file_text(rest, context).split("\n")
    else:
        rows = _rows(kind, rest, lines, context)
    if (kind != "from" or rest.startswith("(")) and REMARK.search("\0".join(rows)):
        context.warn(place, "# starts a comment only on a line of its own, so it is in the list.")
    if kind != "from":
        rows = [word for row in rows for word in _WORD.findall(row)]
    if kind == "matching":
        rows = _matching(rows, option, context.folder)
    if option == "table":
        names, table = _table(rows)
    positions = range(len(table if option == "table" else rows))[chosen]
    check_size(count * len(positions))
    context.spend(len(names) * count * len(positions))
    if kind == "from":
        odd = (
            leftovers.in_table(table[chosen]) if option else leftovers.in_list(rows[chosen], names)
        )
        for text in odd:
            context.warn(place, text)
    if option == "table":
        fields = table[chosen]
    elif kind == "from" and len(names) > 1:
        fields = [_FIELD_END.split(row, len(names) - 1) for row in rows[chosen]]
        if fields and max(map(len, fields)) < len(names):
            text = f"no item has a value for {names[-1]}. Fields are split at commas and blanks."
            context.warn(place, text)
    else:
        others = dict.fromkeys(names[1:], [""] * len(positions))
        return Queue(place, count, {names[0]: rows[chosen], **others}, positions)
    items: dict[str, Sequence[str]] = {
        name: [row[column] if column < len(row) else "" for row in fields]
        for column, name in enumerate(names)
    }
    return Queue(place, count, items, positions)


def check_size(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise BadInput(f"this makes {jobs:,} jobs, but a job cluster may have {MAX_JOBS:,}.")


def checked_names(names: list[str]) -> list[str]:
    if len(names) > MAX_VARIABLES:
        raise BadInput(f"there are {len(names):,} variables, and the limit is {MAX_VARIABLES}.")
    for name in names:
        if not re.fullmatch(VARIABLE_NAME, name) or len(name) > 255:
            raise BadInput(f"{quoted(name)} cannot name a variable. Use letters, digits and _.")
    if len({name.lower() for name in names}) < len(names):
        raise BadInput(f"a variable is named twice in {', '.join(names)}.")
    return names


def _count(text: str) -> int:
    text = refuse_late_marks(text).strip(" \t,")
    try:
        count = int(number(text or "1"))
    except BadInput:
        raise BadInput(
            f"{quoted(text)} is not a number of jobs. Write queue [COUNT] [VARIABLES in LIST | "
            f"from FILE | matching PATTERN]."
        ) from None
    if count < 0:
        raise BadInput(f"the number of jobs is {count}, but cannot be negative.")
    return count


def _rows(kind: str, rest: str, lines: Lines, context: Context) -> list[str]:
    if rest.startswith("(") and rest.endswith(")"):
        return [row] if (row := rest[1:-1].strip()) else []
    if rest.startswith("("):
        rows = [row] if (row := rest[1:].strip()) and row[0] != "#" else []
        for line in lines:
            if _LIST_END.fullmatch(line):
                return rows
            if kind != "from" and line.endswith(")") and "(" not in line:
                return [*rows, line[:-1]]
            rows.append(line)
        raise BadInput("the list that starts here is not closed. End it with ) on its own line.")
    if kind != "from":
        return [rest]
    text = file_text(rest, context)
    if "\\" in text:
        text = re.sub(r"\\[ \t]*\n[ \t]*", "", text)
    return [row for line in text.split("\n") if (row := line.strip())]


def _matching(patterns: list[str], only: str, folder: str) -> list[str]:
    found: dict[str, None] = {}
    for pattern in map(refuse_late_marks, patterns):
        pattern = pattern.replace("[^", "[!")  # Python's glob knows only the second spelling
        for hit in sorted(glob.glob(pattern, root_dir=folder), key=os.fsencode):
            is_folder = os.path.isdir(os.path.join(folder, hit))
            if not only.startswith("file" if is_folder else "dir"):
                found[os.path.join(hit, "") if is_folder else hit] = None
    return list(found)


def _table(rows: list[str]) -> tuple[list[str], list[list[str]]]:
    """The names in the header of a CSV file, and the rows below it."""
    first = next((row for row in rows if row.strip()), "")
    delimiter = next((mark for mark in ",;\t" if mark in first), ",")  # names hold none of them
    try:
        reader = csv.reader(
            (f"{row}\n" for row in rows), delimiter=delimiter, skipinitialspace=True
        )
        cells = ([cell.strip() for cell in row] for row in reader)
        header, *table = [row for row in cells if any(row)] or [["Item"]]
    except csv.Error as error:
        raise BadInput(f"the table is not valid CSV: {error}.") from None
    while not header[-1]:
        header.pop()
    names = checked_names(header)
    for row in table:
        if any(row[len(names) :]):
            raise BadInput(f"the row {quoted(','.join(row))} has more fields than the header.")
    return names, table
