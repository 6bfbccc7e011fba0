"""`$INT`, `$CHOICE`, `$F` and the rest, on the text that their arguments have for one job."""

import math
import os
import random
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache

from clustermgr.client.submit_file.columns import NODE, refuse_late_marks
from clustermgr.client.submit_file.context import CLUSTER, quoted
from clustermgr.client.submit_file.values import constant, number
from clustermgr.core.errors import BadInput
from clustermgr.core.expressions import as_string

_FORMAT = re.compile(r"([^%]*%[-+ #0]*\d{0,3}(?:\.\d{1,3})?)l{0,2}([a-zA-Z])((?:[^%]|%%)*)", re.A)


@lru_cache(maxsize=64)
def _checked(format: str, conversions: str) -> str:
    match = _FORMAT.fullmatch(format)
    if not match or match[2] not in conversions:
        raise BadInput(f"{quoted(format)} is not a format such as %3{conversions[0]}.")
    return "".join(match.groups())


def _int(text: str, format: str = "%d") -> str:
    if text in (CLUSTER, NODE) and format == "%d":
        return text
    return _checked(format, "diuxXo") % math.trunc(number(refuse_late_marks(text)))


def _real(text: str, format: str = "%.16G") -> str:
    return _checked(format, "feEFgG") % number(refuse_late_marks(text))


def _eval(text: str) -> str:
    return as_string(constant(refuse_late_marks(text)))


def _string(text: str, format: str = "%s") -> str:
    refuse_late_marks(text)
    with suppress(BadInput):  # what does not give a string is plain text
        text = value if isinstance(value := constant(text), str) else text
    return _checked(format, "s") % text


def _entries(texts: tuple[str, ...]) -> tuple[str, ...]:
    return _listed(texts[0]) if len(texts) == 1 else texts


@lru_cache(maxsize=16)
def _listed(text: str) -> tuple[str, ...]:
    return tuple(entry.strip() for entry in text.split(","))


def _choice(index: str, first: str, *others: str) -> str:
    entries, position = _entries((first, *others)), int(_int(refuse_late_marks(index)))
    if not 0 <= position < len(entries):
        raise BadInput(f"there is no entry {position}: the list has 0 to {len(entries) - 1}.")
    return entries[position]


def _random_choice(first: str, *others: str) -> str:
    return random.choice(_entries((first, *others)))


def _random_integer(low: str, high: str, step: str = "1") -> str:
    first, last, stride = (int(number(refuse_late_marks(text))) for text in (low, high, step))
    if first > last or stride < 1:
        raise BadInput("it needs the lowest number, then the highest, then a positive step.")
    return str(random.randrange(first, last + 1, stride))


def _substr(text: str, start: str, length: str | None = None) -> str:
    rest = refuse_late_marks(text)[int(number(start)) :]
    return rest if length is None else rest[: int(number(length))]


def _basename(path: str, suffix: str = "") -> str:
    return os.path.basename(path).removesuffix(suffix)


def file_parts(letters: str, folder: str, path: str) -> str:
    """`$Fpdnx`: each letter keeps or changes one part of the path."""
    if len(path) > 1 and path[0] == path[-1] == '"':
        path = path[1:-1]
    if "u" in letters:
        path = path.replace("\\", "/")
    if "f" in letters:
        path = os.path.join(folder, path)
    if letters.strip("abfquw"):
        name = path.rpartition("/")[2]
        stem, dot, extension = name.rpartition(".") if "." in name[1:] else (name, "", "")
        head = path[: len(path) - len(name)] if "p" in letters or "d" in letters else ""
        if "d" in letters and "p" not in letters:
            head = "/".join(head.split("/")[-letters.count("d") - 1 :])
        if "b" in letters and "n" not in letters:
            head, dot = (head, "") if "x" in letters else (head.removesuffix("/"), "")
        path = head + (stem if "n" in letters else "") + (dot + extension if "x" in letters else "")
    if "w" in letters:
        path = path.replace("/", "\\")
    quote = "" if "q" not in letters else "'" if "a" in letters else '"'
    return quote + path + quote


def environment_variable(environ: Mapping[str, str], text: str) -> str:
    name, colon, default = text.partition(":")
    return environ.get(refuse_late_marks(name).strip(), default if colon else "UNDEFINED")


# Each function, and the fewest and most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., str], int, float]] = {
    "INT": (_int, 1, 2),
    "REAL": (_real, 1, 2),
    "STRING": (_string, 1, 2),
    "EVAL": (_eval, 1, 1),
    "CHOICE": (_choice, 2, math.inf),
    "RANDOM_CHOICE": (_random_choice, 1, math.inf),
    "RANDOM_INTEGER": (_random_integer, 2, 3),
    "SUBSTR": (_substr, 2, 3),
    "BASENAME": (_basename, 1, 2),
    "DIRNAME": (lambda path: path[: path.rfind("/") + 1], 1, 1),
}
