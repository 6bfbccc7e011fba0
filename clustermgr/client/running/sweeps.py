"""Which jobs there are, and with which values."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clustermgr.client.running.tables import Table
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


def plan_sweep(
    array: int | None, given: Sequence[Axis], lines_from: str | None, table: Table | None = None
) -> Sweep:
    """Every combination of the values, each `array` times. The last variable changes fastest."""
    axes = [Axis("line", _read_lines(lines_from))] if lines_from else []
    tables = [Table([name], [[value] for value in values]) for name, values in (*axes, *given)]
    if table:
        tables.insert(len(axes), table)
    variables = [name for each in tables for name in each.names]
    for position, name in enumerate(variables):
        if name in ("index", *variables[:position]):
            raise BadInput(f"{{{name}}} already has a meaning. Choose another name.")
    repeats = array or 1
    size = repeats * math.prod(len(each.rows) for each in tables)
    check_size(size)
    combinations = itertools.product(*(each.rows for each in tables)) if tables else ()
    items = [[*itertools.chain(*rows)] for rows in combinations for _ in range(repeats)]
    return Sweep(size, variables, items)


def check_size(size: int) -> None:
    if size > MAX_JOBS:
        raise BadInput(f"That makes {size:,} jobs, but a job cluster has at most {MAX_JOBS:,}.")


def _read_lines(path: str) -> list[str]:
    lines = [stripped for line in read_text(path).split("\n") if (stripped := line.strip())]
    if not lines:
        raise BadInput(f"--each-line: {path} has no lines, so there is nothing to run.")
    return lines
