"""Which jobs there are, and with which values."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clustermgr.client.text_files import read_text
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import VARIABLE_NAME, fill, literal
from clustermgr.core.specs import MAX_JOBS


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


def check_name(name: str) -> None:
    if not re.fullmatch(VARIABLE_NAME, name) or name.startswith("_"):
        raise BadInput(f'"{name}" is not a name. Use a letter, then letters or digits.')


def plan_sweep(array: int | None, given: Sequence[Axis], lines_from: str | None) -> Sweep:
    """Every combination of the values, each `array` times. The last variable changes fastest."""
    axes = {"line": _read_lines(lines_from)} if lines_from else {}
    for name, values in given:
        if name == "index" or name in axes:
            raise BadInput(f"{{{name}}} already has a meaning. Choose another name.")
        axes[name] = values
    repeats = array or 1
    size = repeats * math.prod(map(len, axes.values()))
    check_size(size)
    combinations = itertools.product(*axes.values()) if axes else ()
    return Sweep(size, list(axes), [list(row) for row in combinations for _ in range(repeats)])


def check_size(size: int) -> None:
    if size > MAX_JOBS:
        raise BadInput(f"That makes {size:,} jobs, but a job cluster has at most {MAX_JOBS:,}.")


def _read_lines(path: str) -> list[str]:
    lines = [stripped for line in read_text(path).split("\n") if (stripped := line.strip())]
    if not lines:
        raise BadInput(f"--each-line: {path} has no lines, so there is nothing to run.")
    return lines
