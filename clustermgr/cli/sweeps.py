"""How `run` turns --array, --each, --range and --each-line into jobs."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clustermgr.cli.output import warn
from clustermgr.client.text_files import read_text
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import VARIABLE_NAME, fill, literal
from clustermgr.core.specs import MAX_JOBS

# A quote counts only around a whole value, so that `it's` needs no care.
_VALUE = re.compile(r"""\s*(?:"((?:[^"]|"")*)"\s*|'((?:[^']|'')*)'\s*|([^,]*)),""")
_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})(?:\.\.([0-9]{1,18}))?")


class Axis(NamedTuple):
    name: str
    values: list[str]


class Sweep(NamedTuple):
    size: int
    variables: list[str]
    items: list[list[str]]

    def varies(self, text: str) -> bool:
        return any(mentions(text, name) for name in ("index", *self.variables))

    def each(self, text: str) -> Iterator[str]:
        """What a person typed, as each job gets it."""
        for index in range(self.size):
            values = dict(zip(self.variables, self.items[index], strict=True)) if self.items else {}
            yield fill(template(text), cluster=0, index=index, values=values)


def mentions(text: str, name: str) -> bool:
    """Whether the text holds the placeholder `{name}`."""
    return f"{{{name}}}" in text.replace("${", "")


def template(text: str) -> str:
    """What a person typed. Only programs write `{@...}`, so a shell's `${@}` must survive."""
    return text.replace("{@", literal("{@"))


def parse_each(text: str) -> Axis:
    """NAME=A,B, where a value in quotes may hold commas."""
    name, listed = _named(text)
    values = []
    for double, single, bare in (match.groups() for match in _VALUE.finditer(f"{listed},")):
        if bare is None:
            values.append(
                single.replace("''", "'") if double is None else double.replace('""', '"')
            )
        elif bare.strip():
            values.append(bare.strip())
        else:
            raise BadInput(f'{text} has an empty value. Write {name}=A,B, or "" to mean nothing.')
        if bare and _is_cut(bare) and listed != bare:
            warn(
                f"--each {name} has the value {bare.strip()}, as commas part the values. "
                f"""To keep one whole, quote it: --each '{name}="A,B","C,D"'."""
            )
    if len(values) == 1 and _RANGE.fullmatch(listed):
        warn(f"--each {text} is one value. For a job per number, write --range {text}.")
    return Axis(name, values)


def _is_cut(value: str) -> bool:
    is_open = any(value.count(left) > value.count(right) for left, right in ("()", "[]", "{}"))
    return is_open or value.count('"') % 2 == 1


def parse_range(text: str) -> Axis:
    """NAME=FIRST..LAST or NAME=FIRST..LAST..STEP, with the numbers that bash's braces give."""
    name, span = _named(text)
    match = _RANGE.fullmatch(span.strip())
    if not match or not (step := int(match[3] or 1)):
        raise BadInput(
            f'"{span}" is not a range. Give whole numbers: 1..5, or 0..100..10 with a step.'
        )
    first, last = int(match[1]), int(match[2])
    numbers = range(first, last + 1, step) if first <= last else range(first, last - 1, -step)
    _check_size(len(numbers))
    is_padded = any(re.match("-?0[0-9]", end) for end in (match[1], match[2]))
    width = max(len(match[1]), len(match[2])) if is_padded else 1
    return Axis(name, [f"{number:0{width}}" for number in numbers])


def _named(text: str) -> tuple[str, str]:
    name, equals, values = text.partition("=")
    if not name or not equals:
        raise BadInput(f'"{text}" is not of the form NAME=VALUE.')
    if not re.fullmatch(VARIABLE_NAME, name) or name.startswith("_"):
        raise BadInput(f'"{name}" is not a name. Use a letter, then letters or digits.')
    return name, values


def plan_sweep(array: int | None, given: Sequence[Axis], lines_from: str | None) -> Sweep:
    """Every combination of the values, each `array` times. The last variable changes fastest."""
    axes = {"line": _read_lines(lines_from)} if lines_from else {}
    for name, values in given:
        if name == "index" or name in axes:
            raise BadInput(f"{{{name}}} already has a meaning. Choose another name.")
        axes[name] = values
    repeats = array or 1
    size = repeats * math.prod(map(len, axes.values()))
    _check_size(size)
    combinations = itertools.product(*axes.values()) if axes else ()
    return Sweep(size, list(axes), [list(row) for row in combinations for _ in range(repeats)])


def _check_size(size: int) -> None:
    if size > MAX_JOBS:
        raise BadInput(f"That makes {size:,} jobs, but a job cluster has at most {MAX_JOBS:,}.")


def _read_lines(path: str) -> list[str]:
    lines = [stripped for line in read_text(path).split("\n") if (stripped := line.strip())]
    if not lines:
        raise BadInput(f"--each-line: {path} has no lines, so there is nothing to run.")
    return lines
