"""A job's variables: those that the file sets, and those that `getenv` copies."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from clustermgr.client.submit_file import quoting, values
from clustermgr.client.submit_file.columns import Each, across
from clustermgr.client.submit_file.settings import Settings
from clustermgr.client.variables import sendable

# A node fills this in as "$$(", and does not look at it again.
_ESCAPED_OPENER = '$$(["$$"])('
_FILLED_BY_NODES = ("executable", "shell", "arguments", "environment")


def _imported(environ: Mapping[str, str], text: str) -> dict[str, str]:
    if text.lower() in ("true", "false", "1", "0"):
        return dict(environ) if values.boolean(text) else {}
    patterns = re.findall(r'[^\s,;"]+', text.upper())
    wanted = [pattern for pattern in patterns if pattern[0] != "!"] or ["*"]
    unwanted = [pattern[1:] for pattern in patterns if pattern[0] == "!"]
    return {
        name: value
        for name, value in environ.items()
        if any(fnmatchcase(name.upper(), pattern) for pattern in wanted)
        and not any(fnmatchcase(name.upper(), pattern) for pattern in unwanted)
    }


def _sendable(settings: Settings, text: str) -> dict[str, str]:
    variables = _imported(settings.context.environ, text)
    return sendable(variables, lambda warning: settings.warn("getenv", warning))


def _holds_late_macro(settings: Settings, key: str) -> bool:
    texts = settings.columns.per_job(settings.text(key))
    return any("$$(" in text for text in (texts if type(texts) is Each else [texts]))


def _escaped(variables: dict[str, str]) -> dict[str, str]:
    return {name: value.replace("$$(", _ESCAPED_OPENER) for name, value in variables.items()}


def _first(value: Any) -> Any:
    return value[0] if type(value) is Each else value


def read(settings: Settings) -> dict[str, Any]:
    """The fields of the spec. A variable that is copied arrives as it is, whatever it holds."""
    if settings.text("getenv").lower() == "yes":
        settings.warn("getenv", "getenv = yes imports only a variable named YES. Write true.")
    imported = settings.read("getenv", partial(_sendable, settings), {})
    own = settings.read(
        "environment", quoting.split_environment, {}, special=quoting.IN_ENVIRONMENT
    )
    literal = any("$$(" in value for value in _first(imported).values())
    if literal and any(_holds_late_macro(settings, key) for key in _FILLED_BY_NODES):
        imported, literal = across(_escaped, imported), False
    env = across(
        lambda a, b: settings.context.spent_on(a | b), imported, settings.columns.fold(own)
    )
    return {"env": env, "literal": literal}
