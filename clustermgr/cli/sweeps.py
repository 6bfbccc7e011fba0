"""The values of --each and --range."""

import re

from clustermgr.cli.output import warn
from clustermgr.client.running.sweeps import Axis, check_name, check_size
from clustermgr.core.errors import BadInput

# A quote counts only around a whole value, so that `it's` needs no care.
_VALUE = re.compile(r"""\s*(?:"((?:[^"]|"")*)"\s*|'((?:[^']|'')*)'\s*|([^,]*)),""")
_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})(?:\.\.([0-9]{1,18}))?")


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
    check_size(len(numbers))
    is_padded = any(re.match("-?0[0-9]", end) for end in (match[1], match[2]))
    width = max(len(match[1]), len(match[2])) if is_padded else 1
    return Axis(name, [f"{number:0{width}}" for number in numbers])


def _named(text: str) -> tuple[str, str]:
    name, equals, values = text.partition("=")
    if not name or not equals:
        raise BadInput(f'"{text}" is not of the form NAME=VALUE.')
    check_name(name)
    return name, values
