"""Which jobs there are, and with which values."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from clustermgr.client.running.tables import Table
from clustermgr.client.text_files import MAX_BYTES, read_text
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import VARIABLE_NAME, fill, literal
from clustermgr.core.specs import MAX_JOBS

T = TypeVar("T")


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
    # A value is written out for each job that has it.
    if sum(_characters(each) * (size // len(each.rows)) for each in tables) > MAX_BYTES:
        raise BadInput(
            f"The jobs' values take more than {MAX_BYTES // 2**20} MiB. Put long ones in files."
        )
    combinations = itertools.product(*(each.rows for each in tables)) if tables else ()
    items = [[*itertools.chain(*rows)] for rows in combinations for _ in range(repeats)]
    return Sweep(size, variables, items)


def _characters(table: Table) -> int:
    return sum(map(len, itertools.chain.from_iterable(table.rows)))


def one_per_job(values: Iterable[T]) -> list[T]:
    """They may have no end, so no more are read than could be used."""
    some = list(itertools.islice(values, MAX_JOBS + 1))
    if len(some) > MAX_JOBS:
        raise BadInput(f"That makes too many jobs: a job cluster has at most {MAX_JOBS:,}.")
    return some


def check_size(size: int) -> None:
    if size > MAX_JOBS:
        raise BadInput(f"That makes {size:,} jobs, but a job cluster has at most {MAX_JOBS:,}.")


def _read_lines(path: str) -> list[str]:
    lines = one_per_job(line[0].rstrip() for line in re.finditer(r"\S.*", read_text(path)))
    if not lines:
        raise BadInput(f"--each-line: {path} has no lines, so there is nothing to run.")
    return lines
