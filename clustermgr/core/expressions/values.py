"""The values of expressions, and the operators on them."""

import math
import operator
from collections.abc import Callable
from enum import Enum
from typing import Any, Final, TypeAlias


class Special(Enum):
    UNDEFINED = "undefined"
    ERROR = "error"


UNDEFINED: Final = Special.UNDEFINED
ERROR: Final = Special.ERROR

MAX_TEXT = 65_536

Value: TypeAlias = "bool | int | float | str | Special | tuple[Value, ...]"

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"})
_ASCII_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}


def unparse(value: Value) -> str:
    """The expression that gives this value."""
    match value:
        case str():
            return f'"{value.translate(_ESCAPES)}"'
        case bool():
            return "true" if value else "false"
        case tuple():
            return "{" + ", ".join(map(unparse, value)) + "}"
        case Special():
            return value.value
        case float() if not math.isfinite(value):
            name = "NaN" if math.isnan(value) else str(value).upper()
            return f'real("{name}")'
    return repr(value)


def as_text(value: Value) -> str:
    return value if isinstance(value, str) else unparse(value)


def as_string(value: Value) -> str:
    """What string() and strcat() make of a value. HTCondor writes reals in full there."""
    return value if isinstance(value, str) else _in_full(value)


def _in_full(value: Value) -> str:
    if isinstance(value, tuple):
        return "{ " + ",".join(map(_in_full, value)) + " }"
    is_plain_real = isinstance(value, float) and value and math.isfinite(value)
    return f"{value:.15E}" if is_plain_real else unparse(value)


def entries(value: Value) -> tuple[Value, ...]:
    if not isinstance(value, tuple):
        raise TypeError
    return value


def folded(text: str) -> str:
    """ClassAds ignore the case of ASCII letters only."""
    return text.lower() if text.isascii() else text.translate(_ASCII_LOWER)


def wrapped(number: int) -> int:
    """Integers have 64 bits."""
    return (number + 2**63) % 2**64 - 2**63


def truth(value: Value) -> bool | Special:
    if isinstance(value, int | float):
        return bool(value)
    return UNDEFINED if value is UNDEFINED else ERROR


def identical(left: Value, right: Value) -> bool:
    return type(left) is type(right) and left == right


def _divide(left: float, right: float) -> Value:
    if right == 0:
        return ERROR
    if isinstance(left, int) and isinstance(right, int):
        quotient = abs(left) // abs(right)
        return quotient if (left < 0) == (right < 0) else -quotient
    return left / right


def _remainder(left: float, right: float) -> Value:
    if isinstance(left, float) or isinstance(right, float) or right == 0:
        return ERROR
    return -(-left % abs(right)) if left < 0 else left % abs(right)


_Operators = dict[str, Callable[[Any, Any], Value]]
_COMPARISONS: _Operators = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_ARITHMETIC: _Operators = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": _remainder,
}
_BITWISE: _Operators = {
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": lambda left, right: left << right % 64,
    ">>": lambda left, right: left >> right % 64,
    ">>>": lambda left, right: left % 2**64 >> right % 64,
}


def binary(symbol: str, left: Value, right: Value) -> Value:
    """Every operator that needs both of its sides: all but &&, || and ?:."""
    if symbol in ("=?=", "=!="):
        return identical(left, right) == (symbol == "=?=")
    if left is ERROR or right is ERROR:
        return ERROR
    if left is UNDEFINED or right is UNDEFINED:
        return UNDEFINED
    numbers = isinstance(left, int | float) and isinstance(right, int | float)
    result: Value = ERROR
    if symbol in _COMPARISONS:
        if isinstance(left, str) and isinstance(right, str):
            return _COMPARISONS[symbol](folded(left), folded(right))
        return _COMPARISONS[symbol](left, right) if numbers else ERROR
    if symbol in _ARITHMETIC and numbers:
        result = _ARITHMETIC[symbol](left, right)
    elif symbol in _BITWISE and type(left) is type(right) is int:
        result = _BITWISE[symbol](left, right)
    elif symbol == "[" and isinstance(left, tuple) and type(right) is int:
        return left[right] if 0 <= right < len(left) else ERROR
    return wrapped(result) if isinstance(result, int) else result


def unary(symbol: str, value: Value) -> Value:
    if symbol == "!":
        known = truth(value)
        return known if isinstance(known, Special) else not known
    if isinstance(value, Special) or symbol == "+":
        return value
    if type(value) is int:
        return wrapped(-value if symbol == "-" else ~value)
    return -value if type(value) is float and symbol == "-" else ERROR
