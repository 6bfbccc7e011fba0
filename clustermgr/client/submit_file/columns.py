"""Text that stands for all the jobs of a queue statement at once.

Macros are expanded once per statement, not once per job. Where jobs differ, the result holds a
mark: one character that stands for a column with a value for each job. Marks that survive
splitting and checking become placeholders, which is why a million jobs cost as much as one.
A step that needs the real text asks `per_job` for it, and from there on works on an `Each`.
"""

import re
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

from clustermgr.client.submit_file.context import CLUSTER, Context
from clustermgr.client.submit_file.server import NoClusterId
from clustermgr.core.errors import BadInput

# Marks are high surrogates, which decoding UTF-8 never yields.
NODE, PROCESS = "\ud801", "\ud802"  # after CLUSTER
_FIRST_COLUMN = 0xD803
MAX_COLUMNS = 190  # a submission may have 200 variables
_MAX_FOLDED_COLUMNS = 100
_PROCESS_WIDTH = 6

ANY_MARK = re.compile("[\ud800-\udbfe]")
JOB_MARK = re.compile("[\ud802-\udbfe]")
# A variable's value is never scanned again, so these must stay in the spec's own text.
_FILLED_LATER = re.compile(rf"{ANY_MARK.pattern}|\$\$\(")


class Each(list[Any]):
    """One value per job, in place of one value for all."""


def across(function: Callable[..., Any], *values: Any) -> Any:
    """Call the function once if no value is an Each, and else for each job."""
    if Each not in map(type, values):
        return function(*values)
    return Each(map(function, *(each if type(each) is Each else repeat(each) for each in values)))


def refuse_late_marks(text: str) -> str:
    """These are known only once the jobs are stored, or started."""
    if CLUSTER in text:
        raise NoClusterId("$(Cluster) cannot be used here: while a file is read, it has no jobs.")
    if NODE in text:
        raise BadInput("$(Node) works only as plain text in arguments, environment and outputs.")
    return text


class _Unfoldable(Exception):
    pass


class Columns:
    """The columns of the jobs numbered `first` to `first + size - 1`."""

    def __init__(self, context: Context, first: int, size: int) -> None:
        self.context, self.first, self.size = context, first, size
        self.values: dict[str, Sequence[str]] = {}
        self._widths = {PROCESS: _PROCESS_WIDTH}
        self._lengths = {PROCESS: _PROCESS_WIDTH * size}

    def add(self, values: Sequence[str] | str) -> str:
        """The text that stands for these values. They may hold late marks, but no others."""
        if isinstance(values, str):
            return values
        if values.count(values[0]) == len(values):
            return values[0]
        if len(self.values) == MAX_COLUMNS:
            raise BadInput(f"more than {MAX_COLUMNS} macros differ from job to job.")
        mark = chr(_FIRST_COLUMN + len(self.values))
        self.values[mark] = values
        self._widths[mark], self._lengths[mark] = max(map(len, values)), sum(map(len, values))
        self.context.spend(self._lengths[mark] + self.size)
        return mark

    def column(self, mark: str) -> Sequence[str]:
        if mark == PROCESS:
            return list(map(str, range(self.first, self.first + self.size)))
        return self.values[mark]

    def longest(self, text: str) -> int:
        """The most characters that the text can come to for one job."""
        return len(text) + sum(self._widths[mark] for mark in JOB_MARK.findall(text))

    def per_job(self, text: str, unless_free_of: re.Pattern[str] | None = None) -> Any:
        """The text with its marks replaced: one text, or an Each.

        Given a pattern of what is special to the caller, keep the marks of columns in which no
        value is empty or special, since the caller would treat all their values alike.
        """
        marks = [
            mark
            for mark in dict.fromkeys(JOB_MARK.findall(text))
            if unless_free_of is None or self._has(mark, unless_free_of)
        ]
        if not marks:
            return text
        self.context.spend(
            len(text) * self.size + sum(text.count(mark) * self._lengths[mark] for mark in marks)
        )
        slots = {ord(mark): f"{{{number}}}" for number, mark in enumerate(marks)}
        template = text.translate({ord("{"): "{{", ord("}"): "}}"} | slots)
        texts = Each(map(template.format, *map(self.column, marks)))
        return texts[0] if self.size == 1 else texts

    def _has(self, mark: str, special: re.Pattern[str]) -> bool:
        if mark == PROCESS:
            return False
        joined = "\0".join(("", *self.values[mark], ""))
        return "\0\0" in joined or bool(special.search(joined) or _FILLED_LATER.search(joined))

    def fold(self, value: Any) -> Any:
        """One value with marks in place of an Each, if only the text in its values differs."""
        if type(value) is not Each:
            return value
        try:
            return self._fold(value)
        except _Unfoldable:
            return value

    def _fold(self, values: Sequence[Any]) -> Any:
        first = values[0]
        if values.count(first) == len(values):
            return first
        if set(map(type, values)) != {type(first)}:
            raise _Unfoldable
        if isinstance(first, str):
            if len(self.values) >= _MAX_FOLDED_COLUMNS or _FILLED_LATER.search("".join(values)):
                raise _Unfoldable
            return self.add(values)
        if isinstance(first, list) and len(set(map(len, values))) == 1:
            return [self._fold(column) for column in zip(*values, strict=True)]
        if isinstance(first, dict) and all(value.keys() == first.keys() for value in values):
            return {key: self._fold([value[key] for value in values]) for key in first}
        raise _Unfoldable
