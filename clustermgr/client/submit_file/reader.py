"""Reading a submit file top to bottom: assignments, `if`, `include` and `queue`."""

import operator
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from clustermgr.client.submit_file import keys
from clustermgr.client.submit_file.columns import refuse_late_marks
from clustermgr.client.submit_file.context import COMMAND_LINE, Place, at, quoted
from clustermgr.client.submit_file.items import Queue, parse_queue
from clustermgr.client.submit_file.lines import REMARK, Lines, file_text
from clustermgr.client.submit_file.macros import Scope, Table, canonical
from clustermgr.client.text_files import decoded
from clustermgr.core.errors import BadInput

MAX_INCLUDE_DEPTH = 20
MAX_INCLUDES = 1000
HTCONDOR_VERSION = (25, 7, 2)  # what `if version >= ...` compares with

NAME = r"\+?[A-Za-z0-9_.]+"
_ASSIGNMENT = re.compile(rf"({NAME})\s*+(@?=)\s*+(.*)", re.DOTALL)
_STATEMENT = re.compile(r"([A-Za-z]*+)(?!\w)\s*+(.*)", re.DOTALL)
_VERSION_TEST = re.compile(r"version\s*([<>]=?|[=!]=)\s*([0-9]{1,9}(?:\.[0-9]{1,9}){0,2})")
_COMPARISONS: dict[str, Any] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_DAG_COMMANDS = ("job", "parent", "subdag", "splice", "vars")
_STATEMENTS = ["queue", "if", "elif", "else", "endif", "include"]
ABOUT_DAGS = "`clustermgr submit` runs one, if its name ends in .dag."


def is_assignment(line: str) -> bool:
    return bool(_ASSIGNMENT.fullmatch(line))


def typed(text: str) -> str:
    """Arguments are bytes, and must pass the same check as a file's."""
    return decoded(os.fsencode(text), COMMAND_LINE)


@dataclass
class _Branch:
    """An `if` whose `endif` is still to come."""

    place: Place
    active: bool  # lines are being obeyed
    settled: bool  # no later `elif` or `else` can be
    has_else: bool = False


class Reader:
    """Fills a table, and yields each queue statement while the table stands as it does there."""

    def __init__(self, table: Table, appended: Sequence[str] = ()) -> None:
        self.table, self.context = table, table.context
        self.appended = appended  # lines that override the file, just before each queue
        self.includes = 0
        self.unqueued: dict[str, None] = {}  # the macros set since the last queue statement

    def read(self, text: str, source: str, depth: int = 0) -> Iterator[Queue]:
        lines = Lines(text, source)
        branches: list[_Branch] = []
        for line in lines:
            place = lines.place
            with at(place):
                queue = self._line(line, lines, branches, depth)
            if queue:
                self.unqueued.clear()
                yield queue
        if branches:
            with at(branches[-1].place):
                raise BadInput("this if has no endif.")

    def include(self, text: str, source: str, depth: int = 1) -> None:
        for _ in self.read(text, source, depth):
            pass  # nothing comes: a queue statement is refused at this depth

    def add_lines(self, lines: Sequence[str]) -> None:
        """Obey lines from the command line."""
        self.include(typed("\n".join(lines)), COMMAND_LINE)

    def _line(self, line: str, lines: Lines, branches: list[_Branch], depth: int) -> Queue | None:
        place, active = lines.place, not branches or branches[-1].active
        if assignment := _ASSIGNMENT.fullmatch(line):
            name, sign, value = assignment.groups()
            if sign == "@=":
                value = lines.block(value)
            elif active and REMARK.search(value) and not value[0] == value[-1] == '"':
                remark = f"# starts a comment only on a line of its own, so it is part of {name}."
                self.context.warn(place, remark)
            if active:
                self.table.assign(name, value, place)
                self.unqueued[canonical(name)] = None
            return None
        statement = _STATEMENT.fullmatch(line)
        word, rest = (statement[1].lower(), statement[2]) if statement else ("", line)
        if word in ("if", "elif", "else", "endif"):
            self._branch(word, rest, place, branches)
        elif not active:
            pass
        elif word == "queue" and depth:
            raise BadInput("only the submit file itself may have a queue statement.")
        elif word == "queue":
            self.add_lines(self.appended)
            return parse_queue(self._expanded(rest, place), lines, place, self.context)
        elif word == "include" and ":" in rest:
            self._include(rest, place, depth)
        elif word == "error" and rest.startswith(":"):
            raise BadInput(self._expanded(rest[1:], place))
        elif word == "warning" and rest.startswith(":"):
            self.context.warn(place, self._expanded(rest[1:], place))
        else:
            raise BadInput(_not_understood(line, word))
        return None

    def _expanded(self, text: str, place: Place) -> str:
        """While the file is being read there are no jobs yet, and $(Process) is 0."""
        if "$" not in text:
            return text.strip()
        scope = Scope(self.table, Queue(place))
        return scope.columns.per_job(scope.expand(text, place)).strip()

    def _branch(self, word: str, rest: str, place: Place, branches: list[_Branch]) -> None:
        if word == "if":
            skipped = bool(branches) and not branches[-1].active
            holds = not skipped and self._holds(rest, place)
            branches.append(_Branch(place, active=holds, settled=holds or skipped))
            return
        if word != "elif" and rest and rest[0] != "#":
            raise BadInput(f"nothing may follow {word}. For another test, write elif.")
        if not branches or (word != "endif" and branches[-1].has_else):
            raise BadInput(f"this {word} belongs to no if.")
        if word == "endif":
            branches.pop()
            return
        branch = branches[-1]
        branch.has_else = word == "else"
        branch.active = not branch.settled and (branch.has_else or self._holds(rest, place))
        branch.settled |= branch.active

    def _holds(self, condition: str, place: Place) -> bool:
        text = refuse_late_marks(self._expanded(condition, place)).lower()
        negated = text.startswith("!")
        text = text.removeprefix("!").strip()
        if defined := re.fullmatch(r"defined(?:\s+(.*))?", text):
            name = canonical(defined[1] or "")
            if "$" in condition and name not in self.table:  # `defined $(x)`: is x not empty?
                return bool(name) != negated
            self.table.used.add(name)
            return (name in self.table and bool(self.table[name].text)) != negated
        if test := _VERSION_TEST.fullmatch(text):
            version = tuple(map(int, test[2].split(".")))
            return _COMPARISONS[test[1]](HTCONDOR_VERSION[: len(version)], version) != negated
        if text in ("true", "yes", "false", "no", ""):
            return (text in ("true", "yes")) != negated
        if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?", text):
            return bool(float(text)) != negated
        raise BadInput(
            f"{quoted(text)} is not a condition. Use `defined NAME`, true, false or a number; "
            "to compare, write `if $INT(test)` after `test = $(x) > 2`."
        )

    def _include(self, rest: str, place: Place, depth: int) -> None:
        head, _, name = rest.partition(":")
        options, name = set(head.lower().split()), refuse_late_marks(self._expanded(name, place))
        if not options <= {"ifexist", "command"}:
            raise BadInput("write include [ifexist] : FILE, or include command : COMMAND.")
        if "command" in options:
            name = name.removesuffix("|") + " |"
        elif "ifexist" in options and not os.path.exists(os.path.join(self.context.folder, name)):
            return
        self.includes += 1
        if depth >= MAX_INCLUDE_DEPTH or self.includes > MAX_INCLUDES:
            raise BadInput(
                f"includes go past the limit of {MAX_INCLUDE_DEPTH} levels or {MAX_INCLUDES:,} "
                f"files. Does {name} include itself?"
            )
        self.include(file_text(name, self.context), name, depth + 1)


def _not_understood(line: str, word: str) -> str:
    if word in _DAG_COMMANDS:
        return f"{word.upper()} belongs in a DAGMan file. {ABOUT_DAGS}"
    if word == "use":
        return "HTCondor's configuration templates (use) are not available here."
    hint = keys.suggestion(word, _STATEMENTS)
    if (first := line.split()[0].rstrip(":")).lower() in keys.KEY_OF:
        hint = f" Did you mean {first} = ...?"
    return f"{quoted(line)} is neither NAME = VALUE nor a statement.{hint}"
