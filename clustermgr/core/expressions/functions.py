"""The functions that expressions may call."""

import math
import random
import re
import time
from collections.abc import Callable, Iterable
from typing import Any

from clustermgr.core.expressions import patterns, texts
from clustermgr.core.expressions.values import (
    ERROR,
    MAX_TEXT,
    UNDEFINED,
    Special,
    Value,
    binary,
    entries,
    identical,
    wrapped,
)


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


def _random(limit: Any = 1.0) -> float:
    if type(limit) not in (int, float) or not limit > 0:
        raise ValueError
    return random.randrange(limit) if type(limit) is int else random.random() * limit


def _interval(value: Any) -> str:
    """Seconds as [days+][hours:][minutes:]seconds."""
    seconds = math.trunc(_real(value))
    days, rest = divmod(abs(seconds), 86400)
    text = f"{days}+{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}".lstrip("0+:") or "0"
    return f"-{text}" if seconds < 0 else text


def _format_time(seconds: int, format: str = "%c") -> str:
    if re.search(r"%[-_^#0]*[0-9]{3}", format):  # a width that could fill the memory
        raise OverflowError
    return time.strftime(format, time.localtime(seconds))


def _compared(combine: Callable[[Iterable[bool]], bool]) -> Callable[[str, Value, Value], bool]:
    def function(symbol: str, values: Value, other: Value) -> bool:
        symbol = {"is": "=?=", "isnt": "=!="}.get(symbol.lower(), symbol)
        if symbol not in ("<", "<=", "==", "!=", ">=", ">", "=?=", "=!="):
            raise ValueError
        return combine(binary(symbol, value, other) is True for value in entries(values))

    return function


def _of_numbers(combine: Callable[[list[Any]], Value], empty: Value) -> Callable[[Any], Value]:
    def function(values: Any) -> Value:
        numbers: list[Any] = [value for value in entries(values) if value is not UNDEFINED]
        if not all(isinstance(number, int | float) for number in numbers):
            return ERROR
        kind = float if any(isinstance(number, float) for number in numbers) else int
        return combine([kind(number) for number in numbers]) if numbers else empty

    return function


def _member(value: Value, values: Any) -> bool:
    return any(binary("==", value, entry) is True for entry in entries(values))


def _is(kind: type) -> Callable[[Value], bool]:
    return lambda value: type(value) is kind


# These take UNDEFINED and ERROR like any other argument.
_LENIENT: dict[str, Callable[..., Value]] = {
    "{": lambda *values: values,
    "isundefined": lambda value: value is UNDEFINED,
    "iserror": lambda value: value is ERROR,
    "isstring": _is(str),
    "isinteger": _is(int),
    "isreal": _is(float),
    "isboolean": _is(bool),
    "islist": _is(tuple),
    "identicalmember": lambda value, values: any(identical(value, v) for v in entries(values)),
    "debug": lambda value: value,
    "random": _random,
    "interval": _interval,
    **texts.OTHERS,
}
# These give ERROR or UNDEFINED if an argument is.
_STRICT: dict[str, Callable[..., Value]] = {
    "int": _whole(math.trunc),
    "floor": _whole(math.floor),
    "ceiling": _whole(math.ceil),
    "round": _whole(round),
    "real": _real,
    "bool": _bool,
    "pow": _pow,
    "quantize": _quantize,
    "min": _of_numbers(min, UNDEFINED),
    "max": _of_numbers(max, UNDEFINED),
    "sum": _of_numbers(sum, 0),
    "avg": _of_numbers(lambda numbers: sum(numbers) / len(numbers), 0),
    "size": len,
    "member": _member,
    "anycompare": _compared(any),
    "allcompare": _compared(all),
    "formattime": _format_time,
    **texts.STRICT,
    **patterns.FUNCTIONS,
}
# The evaluator has the last three, which need the clock, the ads, or not every argument.
FUNCTION_NAMES = frozenset({*_LENIENT, *_STRICT, "time", "eval", "ifthenelse"})


def call(name: str, arguments: list[Value]) -> Value:
    if name in texts.EMPTY_IF_UNDEFINED and arguments[:2].count(UNDEFINED) == 1:
        arguments[arguments.index(UNDEFINED)] = ""
    if name in _STRICT and any(isinstance(argument, Special) for argument in arguments):
        return ERROR if ERROR in arguments else UNDEFINED
    try:
        result = (_STRICT.get(name) or _LENIENT[name])(*arguments)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return ERROR  # an unknown function, or arguments of the wrong number, type or range
    if isinstance(result, str) and len(result) > MAX_TEXT:
        return ERROR
    return wrapped(result) if type(result) is int else result
