"""The commands that say something of one node, or of ALL_NODES."""

import re
from collections.abc import Callable
from functools import partial

from clustermgr.client.submit_file.context import quoted
from clustermgr.core.errors import BadInput
from clustermgr.dialects.dag.graph import Node, Script

Setting = Callable[[Node], None]

_VARIABLE = re.compile(r'\s*(\+?[A-Za-z0-9_.]+)\s*=\s*"((?:[^"\\]|\\.)*+)"')
_USAGE = {
    "VARS": 'VARS NODE [PREPEND | APPEND] NAME="VALUE"...',
    "RETRY": "RETRY NODE COUNT [UNLESS-EXIT CODE]",
    "SCRIPT": "SCRIPT [DEFER CODE SECONDS] [DEBUG FILE STREAM] PRE|POST NODE PROGRAM [ARGUMENTS]",
    "PRE_SKIP": "PRE_SKIP NODE CODE",
    "PRIORITY": "PRIORITY NODE NUMBER",
    "CATEGORY": "CATEGORY NODE NAME",
    "ABORT-DAG-ON": "ABORT-DAG-ON NODE CODE [RETURN CODE]",
    "DONE": "DONE NODE",
}
COMMANDS = frozenset(_USAGE)


def whole_number(text: str, lowest: int = -1_000_000, highest: int = 1_000_000) -> int:
    if not (re.fullmatch(r"[-+]?[0-9]{1,9}", text) and lowest <= int(text) <= highest):
        raise BadInput(f"{quoted(text)} is not a whole number from {lowest:,} to {highest:,}.")
    return int(text)


def read(command: str, rest: str, prefix: str) -> tuple[str, Setting]:
    """The node that a line names, and what it does to it. `prefix` is its splice's."""
    words = rest.split()
    match command, words:
        case "SCRIPT", _:
            return _script(words)
        case "VARS", [name, _, *_]:
            return name, _variables(rest.split(maxsplit=1)[1])
        case "RETRY", [name, count, *more] if _is_option(more, "UNLESS-EXIT"):
            unless = whole_number(more[1]) if more else None
            return name, _sets(retries=whole_number(count, 0), unless_exit=unless)
        case "ABORT-DAG-ON", [name, value, *more] if _is_option(more, "RETURN"):
            code = whole_number(more[1], 0, 255) if more else None
            return name, _sets(abort_on=whole_number(value), abort_code=code)
        case "PRE_SKIP", [name, value]:
            return name, _sets(pre_skip=whole_number(value, 1, 255))
        case "PRIORITY", [name, value]:
            return name, _sets(priority=whole_number(value))
        case "CATEGORY", [name, category]:
            return name, _sets(category=scoped(category, prefix))
        case "DONE", [name]:
            return name, _sets(done=True)
    raise BadInput(f"write {_USAGE[command]}.")


def scoped(category: str, prefix: str) -> str:
    """A splice's categories are its own, unless they start with +."""
    return category if category.startswith("+") else prefix + category


def _is_option(words: list[str], name: str) -> bool:
    return not words or (len(words) == 2 and words[0].upper() == name)


def _sets(**fields: object) -> Setting:
    def setting(node: Node) -> None:
        for name, value in fields.items():
            setattr(node, name, value)

    return setting


def _script(words: list[str]) -> tuple[str, Setting]:
    script = Script([])
    unused = {"DEFER", "DEBUG"}
    while len(words) > 3 and (option := words[0].upper()) in unused:
        unused.remove(option)
        if option == "DEFER":
            script.defer = whole_number(words[1], 1, 255), whole_number(words[2], 0)
        elif words[2].upper() in ("STDOUT", "STDERR", "ALL"):
            script.debug = words[1], words[2].upper()
        else:
            raise BadInput(f"{quoted(words[2])} is not one of STDOUT, STDERR and ALL.")
        words = words[3:]
    if len(words) < 3 or words[0].upper() not in ("PRE", "POST"):
        raise BadInput(f"write {_USAGE['SCRIPT']}.")
    script.words = words[2:]
    return words[1], _sets(**{words[0].lower(): script})


def _variables(text: str) -> Setting:
    order = re.match(r"(PREPEND|APPEND)\s+(?![\s=])", text, re.IGNORECASE)
    position, values = order.end() if order else 0, {}
    while position < len(text):
        if not (variable := _VARIABLE.match(text, position)):
            raise BadInput(f'{quoted(text[position:].strip())} is not of the form NAME="VALUE".')
        if variable[1].lower().startswith("queue"):
            raise BadInput(f"a macro cannot be called {variable[1]}.")
        values[variable[1]] = re.sub(r'\\(["\\])', r"\1", variable[2])
        position = variable.end()
    return partial(_add_variables, values, appends=bool(order and order[1].upper() == "APPEND"))


def _add_variables(values: dict[str, str], node: Node, *, appends: bool) -> None:
    own, other = (node.overrides, node.macros) if appends else (node.macros, node.overrides)
    own.update(values)
    for name in values if other else ():
        other.pop(name, None)
