"""The table of macros that a submit file fills, and their expansion for a queue statement."""

import platform
import re
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from clustermgr.client.submit_file import keys, templates
from clustermgr.client.submit_file.columns import (
    ANY_MARK,
    JOB_MARK,
    NODE,
    PROCESS,
    Columns,
    Each,
    across,
    refuse_late_marks,
)
from clustermgr.client.submit_file.context import CLUSTER, Context, Place, at
from clustermgr.client.submit_file.items import Queue
from clustermgr.client.submit_file.macro_functions import (
    FUNCTIONS,
    environment_variable,
    file_parts,
)
from clustermgr.client.submit_file.server import NoClusterId
from clustermgr.client.submit_file.templates import Reference, Template
from clustermgr.core.errors import BadInput

MAX_DEPTH = 100
MAX_CHARACTERS = 1_000_000  # in one value

_NAME = re.compile(r"\+?[A-Za-z0-9_.]+")
_PLAIN = rf"\$\(({_NAME.pattern})\)"
_DRAWS = re.compile(r"\brandom\s*\(", re.IGNORECASE)
_BARE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
_DATE_FORMATS = {"year": "%Y", "month": "%m", "day": "%d"}
_FIXED = {"dollar": "$", "arch": platform.machine().upper(), "opsys": "LINUX"}
_COUNTERS = {
    **dict.fromkeys(("cluster", "clusterid"), CLUSTER),
    **dict.fromkeys(("process", "procid"), PROCESS),
    "jobid": f"{CLUSTER}.{PROCESS}",
}


def canonical(name: str) -> str:
    return "my." + name[1:].lower() if name.startswith("+") else name.lower()


def _bounded(length: int) -> None:
    if length > MAX_CHARACTERS:
        raise BadInput(f"the value expands to more than {MAX_CHARACTERS:,} characters, the limit.")


def _with_old_value(template: Template, name: str, old: str) -> str:
    """The template's text, with `old` in place of its references to `name`."""
    parts, length = [], 0
    for part in template:
        if isinstance(part, Reference):
            head, *default = templates.split(part.body, ":", 1)
            written = "".join(piece if isinstance(piece, str) else piece.text for piece in head)
            if part.function or canonical(written) != name:
                part = f"${part.function}({_with_old_value(part.body, name, old)})"
            else:
                part = old or _with_old_value(default[0] if default else (), name, old)
        parts.append(part)
        _bounded(length := length + len(part))
    return "".join(parts)


class Macro(NamedTuple):
    name: str  # as written
    text: str
    place: Place


class Table(dict[str, Macro]):
    """Macros by canonical name, as they stand at one point of the file."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.used: set[str] = set()
        self.attributes: dict[str, None] = {}  # the names that start with "my.", in order

    def assign(self, written: str, text: str, place: Place) -> None:
        """A reference to the macro itself takes the old value at once, so that it appends."""
        name = canonical(written)
        if "$" in text and name.removeprefix("my.") in text.lower():
            old = self[name].text if name in self else ""
            call = re.compile(rf"(\$(?!ENV)\w+\(\s*){re.escape(written)}(?=\s*[,)])", re.IGNORECASE)
            if call.search(text):
                text = call.sub(rf"\g<1>{self._set_aside(old or written, place)}", text)
            text = _with_old_value(templates.parse(text), name, old).strip()
            self.context.spend(len(text))
        self[name] = Macro(written, text, place)
        if name.startswith("my."):
            self.attributes[name] = None

    def _set_aside(self, old: str, place: Place) -> str:
        """A new name for an old value, so that `f = $Fn(f)` can still vary from job to job."""
        for other in filter(self.__contains__, map(canonical, re.findall(_PLAIN, old))):
            self.used.add(other)
            old = _with_old_value(templates.parse(old), other, self[other].text)
            self.context.spend(len(old))
        name = f"_old.{len(self)}"
        self[name] = Macro(name, old, place)
        self.used.add(name)
        return name


class Scope:
    """Expands macros for all the jobs of one queue statement. See `columns` for the marks."""

    def __init__(self, table: Table, queue: Queue, first: int = 0) -> None:
        self.table, self.queue, self.context = table, queue, table.context
        self.columns = Columns(self.context, first, queue.size)
        self.variable_marks: dict[str, str] = {}  # the variable behind a mark, for showing
        self._values: dict[str, str | None] = {}
        self._calls: dict[str, str] = {}
        self._open: list[str] = []  # the macros being expanded, outermost first
        self._depth = 0

    def expand(self, text: str, place: Place) -> str:
        return self._expand(templates.parse(text), place) if "$" in text else text

    def value(self, name: str) -> str | None:
        """The expanded value of a variable, macro or built-in. None if there is no such name."""
        if name not in self._values:
            if name in self._open:
                cycle = " -> ".join((*self._open[self._open.index(name) :], name))
                raise BadInput(f"macros refer to each other in a cycle: {cycle}.")
            self._open.append(name)
            self._values[name] = self._look_up(name)
            self._open.pop()
        return self._values[name]

    def _look_up(self, name: str) -> str | None:
        self.table.used.add(name)
        if name in self.queue.names:
            return self._variable(name)
        macro = self.table.get(name)
        if macro and name in ("cluster", "process"):  # the other built-ins give way to a macro
            text = f"$({macro.name}) is always set by the queue statement. Choose another name."
            self.context.warn(macro.place, text)
        elif macro:
            with at(macro.place, macro.name):
                return self.expand(macro.text, macro.place)
        for spelling in keys.SPELLINGS.get(name, ()):
            if spelling in self.table and spelling not in self._open:
                return self.value(spelling)
        return self._built_in(name)

    def _variable(self, name: str) -> str:
        values = self.queue.values(name)
        if "$" in "".join(values):
            return self._for_each_job(lambda scope, n: scope.expand(values[n], self.queue.place))
        text = self.columns.add(values)
        self.variable_marks[text] = self.queue.names[name]
        return text

    def _position(self, name: str) -> str:
        numbers = self.queue.steps() if name == "step" else self.queue.rows()
        if numbers == range(self.columns.first, self.columns.first + self.columns.size):
            return PROCESS
        return self.columns.add(list(map(str, numbers)))

    def _built_in(self, name: str) -> str | None:
        if name in ("step", "row", "itemindex"):
            return self._position(name)
        if name == "node":  # elsewhere it is an ordinary name, as in $(node:any)
            return NODE if self._may_be_parallel() else None
        if name in _DATE_FORMATS:
            return time.strftime(_DATE_FORMATS[name], time.localtime(self.context.now))
        changing = {"submit_file": self.context.source, "submit_time": str(int(self.context.now))}
        return (_COUNTERS | _FIXED | changing).get(name)

    def _may_be_parallel(self) -> bool:
        universe = self.value("universe") or ""
        return universe.strip().lower() == "parallel" or bool(JOB_MARK.search(universe))

    def _for_each_job(self, expand: Callable[["Scope", int], str]) -> str:
        """The slow way, for when jobs differ in which macros they refer to."""
        texts = []
        for number in range(self.columns.size):
            scope = Scope(self.table, self.queue.only(number), self.columns.first + number)
            scope._open, scope._depth = self._open, self._depth
            texts.append(scope.columns.per_job(expand(scope, number)))
        return self.columns.add(texts)

    def _expand(self, template: Template, place: Place) -> str:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise BadInput(f"macros refer to macros more than {MAX_DEPTH} levels deep.")
        parts, length = [], 0
        for part in template:
            if isinstance(part, Reference):
                part = self._call(part, place) if part.function else self._macro(part, place)
            parts.append(part)
            _bounded(length := length + len(part))
        self.context.spend(length + 100 * len(parts))
        self._depth -= 1
        text = "".join(parts)
        _bounded(self.columns.longest(text))
        return text

    def _macro(self, reference: Reference, place: Place) -> str:
        head, *default = templates.split(reference.body, ":", 1)
        written = self._expand(head, place)
        if not _NAME.fullmatch(ANY_MARK.sub("x", written)):
            return f"$({self._expand(reference.body, place)})"
        names = self.columns.per_job(refuse_late_marks(self.context.with_cluster_id(written)))
        if type(names) is Each:
            return self._for_each_job(lambda scope, _: scope._macro(reference, place))
        is_own_name = place.is_data and canonical(names) in self._open
        value = None if is_own_name else self.value(canonical(names))
        if default and not (value and JOB_MARK.sub("", value)):
            if not value:
                return self._expand(default[0], place)
            values = self.columns.per_job(value)
            if type(values) is Each and "" in values:
                otherwise = self.columns.per_job(self._expand(default[0], place))
                return self.columns.add(across(lambda own, other: own or other, values, otherwise))
        if value is not None:
            return value
        if not is_own_name:
            self._warn_undefined(names, place)
        return reference.text if place.is_data else ""

    def _warn_undefined(self, name: str, place: Place) -> None:
        if ("undefined", name.lower()) in self.context.warnings or self.context.warned_enough:
            return
        hint = keys.suggestion(name.lower(), [*self.table, *self.queue.names, *_COUNTERS])
        if name in self.context.environ:
            hint = f" For the environment variable, write $ENV({name})."
        text = f"$({name}) is not defined, so it {'stays' if place.is_data else 'is empty'}.{hint}"
        if hint or not place.is_data:
            self.context.warn(place, text, about=("undefined", name.lower()))

    def _call(self, reference: Reference, place: Place) -> str:
        if reference.text in self._calls:
            return self._calls[reference.text]
        name = reference.function.upper()
        bound, arguments = self._bound(reference, place)

        def function(*own: str) -> str:
            try:
                result = bound(*own)
            except NoClusterId:
                result = bound(*map(self.context.with_cluster_id, own))
            self.context.spend(len(result))
            return result

        values = [self.columns.per_job(argument) for argument in arguments]
        with at(place, reference.text[:80]):
            # What is random is drawn again for each job and each use.
            if name.startswith("RANDOM") or any(map(_DRAWS.search, arguments)):
                jobs = Each(range(self.columns.size))
                return self.columns.add(across(lambda _, *own: function(*own), jobs, *values))
            self._calls[reference.text] = self.columns.add(across(cache(function), *values))
        return self._calls[reference.text]

    def _bound(self, call: Reference, place: Place) -> tuple[Callable[..., str], Sequence[str]]:
        """A call's function, and its arguments with bare macro names replaced by their values."""
        name = call.function.upper()
        if name == "ENV":
            function = partial(environment_variable, self.context.environ)
            return function, [self._expand(call.body, place)]
        pieces = [call.body] if name in ("EVAL", "DIRNAME") else templates.split(call.body, ",")
        arguments = [self._expand(piece, place).strip() for piece in pieces]
        file_function = (partial(file_parts, call.function[1:], self.context.folder), 1, 1)
        chosen, fewest, most = FUNCTIONS.get(name, file_function)
        if not fewest <= len(arguments) <= most:
            raise BadInput(f"{call.text[:80]} has the wrong number of arguments.")
        if name == "EVAL":
            return chosen, [self._with_macro_values(arguments[0])]
        bare = {  # how many of the first arguments may be names
            "CHOICE": 1 + (len(arguments) == 2),
            "RANDOM_CHOICE": len(arguments) == 1,
            "SUBSTR": 3,
        }
        for number, argument in enumerate(arguments[: bare.get(name, 1)]):
            if _BARE_NAME.fullmatch(argument):
                value = self.value(canonical(argument))
                if value is None and pieces[number] == (argument,) and name != "RANDOM_CHOICE":
                    self._warn_undefined(argument, place._replace(is_data=False))
                    value = argument if name in ("INT", "REAL", "CHOICE") else ""
                arguments[number] = argument if value is None else value.strip()
        return chosen, arguments

    def _with_macro_values(self, expression: str) -> str:
        """In `$EVAL`, names outside strings are macros."""

        def replacement(word: re.Match[str]) -> str:
            value = self.value(canonical(word[1])) if word[1] else None
            self.context.spend(len(value or ""))
            return word[0] if value is None else f"({value})"

        return re.sub(rf'"[^"]*"|\b({_BARE_NAME.pattern})\b(?!\()', replacement, expression)
