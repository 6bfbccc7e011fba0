"""How `run` turns --array, --each and --each-line into jobs."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from clustermgr.client.text_files import read_text
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import VARIABLE_NAME, literal
from clustermgr.core.specs import MAX_JOBS


class Sweep(NamedTuple):
    size: int
    variables: list[str]
    items: list[list[str]]


def mentions(text: str, name: str) -> bool:
    """Whether the text holds the placeholder `{name}`."""
    return f"{{{name}}}" in text.replace("${", "")


def template(text: str) -> str:
    """What a person typed. Only programs write `{@...}`, so a shell's `${@}` must survive."""
    return text.replace("{@", literal("{@"))


def plan_sweep(array: int | None, each: Sequence[tuple[str, str]], lines_from: str | None) -> Sweep:
    """Every combination of the values, each `array` times. The last variable changes fastest."""
    axes = {"line": _read_lines(lines_from)} if lines_from else {}
    for name, values in each:
        if not re.fullmatch(VARIABLE_NAME, name) or name.startswith("_"):
            raise BadInput(f'--each: "{name}" is not a name. Use a letter, then letters or digits.')
        if name == "index" or name in axes:
            raise BadInput(f"--each: {{{name}}} already has a meaning. Choose another name.")
        axes[name] = [value.strip() for value in values.split(",")]
        if not all(axes[name]):
            raise BadInput(f"--each {name}={values} has an empty value. Write {name}=A,B.")
    repeats = array or 1
    size = repeats * math.prod(map(len, axes.values()))
    if size > MAX_JOBS:
        raise BadInput(f"That makes {size:,} jobs, but a job cluster has at most {MAX_JOBS:,}.")
    combinations = itertools.product(*axes.values()) if axes else ()
    return Sweep(size, list(axes), [list(row) for row in combinations for _ in range(repeats)])


def _read_lines(path: str) -> list[str]:
    lines = [stripped for line in read_text(path).split("\n") if (stripped := line.strip())]
    if not lines:
        raise BadInput(f"--each-line: {path} has no lines, so there is nothing to run.")
    return lines
