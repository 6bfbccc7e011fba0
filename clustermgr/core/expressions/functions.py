"""The functions that expressions may call."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from clustermgr.core.errors import BadInput
from clustermgr.core.expressions.values import (
    ERROR,
    UNDEFINED,
    Special,
    Value,
    as_text,
    binary,
    folded,
    identical,
    wrapped,
)

MAX_TEXT = 65_536
_MAX_PATTERN_BYTES = 2**18  # compiled
_MAX_MATCH_WORK = 2_000_000  # at worst, each character visits each of the pattern's instructions


@lru_cache(maxsize=128)
def compiled_pattern(pattern: str, options: str = "") -> Any:
    """RE2 matches in linear time, so that nobody's pattern can stall the scheduler."""
    import re2  # late: most expressions have no pattern

    settings = re2.Options()
    settings.log_errors = False
    settings.never_capture = True
    settings.max_mem = _MAX_PATTERN_BYTES
    flags = "".join(flag for flag in "ims" if flag in options.lower())
    try:
        return re2.compile(f"(?{flags}){pattern}" if flags else pattern, settings)
    except (re2.error, UnicodeError):
        raise BadInput(
            f'"{pattern[:120]}" is not a usable regular expression. Look-arounds and '
            "back-references are not supported; write !regexp(...) to exclude."
        ) from None


def _regexp(pattern: str, text: str, options: str = "") -> bool:
    if not (isinstance(pattern, str) and isinstance(text, str)):
        raise TypeError
    regex = compiled_pattern(pattern, options)
    if regex.programsize * len(text) > _MAX_MATCH_WORK:
        raise OverflowError
    return bool((regex.fullmatch if "f" in options.lower() else regex.search)(text))


def _real(value: Any) -> float:
    if isinstance(value, str):  # as in C, what follows the number is ignored
        start = re.match(r"\s*[-+]?(\d+\.?\d*(e[-+]?\d+)?|\.\d+|inf|nan)", value, re.I | re.A)
        return float(start[0] if start else "")
    return float(value)


def _whole(rounding: Callable[[float], int]) -> Callable[[Any], int]:
    return lambda value: value if type(value) is int else rounding(_real(value))


def _bool(value: Any) -> Value:
    if isinstance(value, str):
        return {"true": True, "false": False}.get(value.lower(), UNDEFINED)
    return float(value) != 0


def _pow(base: float, exponent: float) -> float:
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return pow(base, exponent, 2**64)
    return math.pow(base, exponent)


def _quantize(number: float, steps: Any) -> float:
    """The first listed step that is large enough, else a multiple of the last."""
    *listed, step = steps if isinstance(steps, tuple) else (steps,)
    multiple = math.ceil(number / step) * step if step else number
    return next((entry for entry in listed if entry >= number), multiple)


def _substr(text: str, start: int, length: int | None = None) -> str:
    return str.__getitem__(text, slice(start, None))[:length]


def _words(text: str, separators: str = ", ") -> tuple[str, ...]:
    blanked = text.translate(dict.fromkeys(map(ord, separators), "\0"))
    return tuple(word.strip() for word in blanked.split("\0") if word.strip())


def _join(separator: str, *parts: Value) -> str:
    if len(parts) == 1 and isinstance(parts[0], tuple):
        parts = parts[0]
    if len(separator) * len(parts) > MAX_TEXT:
        raise OverflowError
    return separator.join(map(as_text, parts))


def _order(left: Any, right: Any) -> int:
    return (left > right) - (left < right)


def _version(text: str) -> list[tuple[int, str]]:
    """Runs of digits compare as numbers."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(part) if n % 2 else 0, part) for n, part in enumerate(parts)]


def _entries(values: Any) -> tuple[Value, ...]:
    if not isinstance(values, tuple):
        raise TypeError
    return values


def _of_numbers(combine: Callable[[list[Any]], Value], empty: Value) -> Callable[[Any], Value]:
    def function(values: Any) -> Value:
        numbers: list[Any] = [value for value in _entries(values) if value is not UNDEFINED]
        if not all(isinstance(number, int | float) for number in numbers):
            return ERROR
        kind = float if any(isinstance(number, float) for number in numbers) else int
        return combine([kind(number) for number in numbers]) if numbers else empty

    return function


def _member(value: Value, values: Any) -> bool:
    return any(binary("==", value, entry) is True for entry in _entries(values))


def _is(kind: type) -> Callable[[Value], bool]:
    return lambda value: type(value) is kind


# These take UNDEFINED and ERROR like any other argument.
_TESTS: dict[str, Callable[..., Value]] = {
    "{": lambda *values: values,
    "isundefined": lambda value: value is UNDEFINED,
    "iserror": lambda value: value is ERROR,
    "isstring": _is(str),
    "isinteger": _is(int),
    "isreal": _is(float),
    "isboolean": _is(bool),
    "islist": _is(tuple),
    "identicalmember": lambda value, values: any(identical(value, v) for v in _entries(values)),
}
# These give ERROR or UNDEFINED if an argument is.
_STRICT: dict[str, Callable[..., Value]] = {
    "int": _whole(math.trunc),
    "floor": _whole(math.floor),
    "ceiling": _whole(math.ceil),
    "round": _whole(round),
    "real": _real,
    "bool": _bool,
    "string": as_text,
    "pow": _pow,
    "quantize": _quantize,
    "min": _of_numbers(min, UNDEFINED),
    "max": _of_numbers(max, UNDEFINED),
    "sum": _of_numbers(sum, 0),
    "avg": _of_numbers(lambda numbers: sum(numbers) / len(numbers), 0),
    "size": len,
    "member": _member,
    "strcat": lambda *parts: "".join(map(as_text, parts)),
    "join": _join,
    "split": _words,
    "substr": _substr,
    "toupper": lambda value: as_text(value).upper(),
    "tolower": lambda value: as_text(value).lower(),
    "strcmp": lambda left, right: _order(as_text(left), as_text(right)),
    "stricmp": lambda left, right: _order(folded(as_text(left)), folded(as_text(right))),
    "versioncmp": lambda left, right: _order(_version(left), _version(right)),
    "regexp": _regexp,
    "stringlistsize": lambda *text: len(_words(*text)),
    "stringlistmember": lambda word, *text: str.strip(word) in _words(*text),
    "stringlistimember": lambda word, *text: folded(word) in map(folded, _words(*text)),
}
# The evaluator has the last two: one needs the clock, and one must not evaluate every argument.
FUNCTION_NAMES = frozenset({*_TESTS, *_STRICT, "time", "ifthenelse"})


def call(name: str, arguments: list[Value]) -> Value:
    if name in ("stringlistmember", "stringlistimember") and arguments[:2].count(UNDEFINED) == 1:
        # A word or a list that a machine lacks is an empty one.
        arguments[arguments.index(UNDEFINED)] = ""
    if name in _STRICT and any(isinstance(argument, Special) for argument in arguments):
        return ERROR if ERROR in arguments else UNDEFINED
    try:
        result = (_STRICT.get(name) or _TESTS[name])(*arguments)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return ERROR  # an unknown function, or arguments of the wrong number, type or range
    if isinstance(result, str) and len(result) > MAX_TEXT:
        return ERROR
    return wrapped(result) if type(result) is int else result
