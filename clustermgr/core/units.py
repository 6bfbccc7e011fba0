"""Sizes, durations and counts, as people type and read them."""

import math
import re

from clustermgr.core.errors import BadInput

_NUMBER = r"([0-9]{1,12}(?:\.[0-9]{1,6})?)"
_SIZE = re.compile(rf"{_NUMBER} ?([kmgt])(?:i?b)?", re.IGNORECASE | re.ASCII)
_DURATION_PART = re.compile(rf"{_NUMBER} ?([dhms]) ?", re.IGNORECASE | re.ASCII)
_MIB_PER = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_SECONDS_PER = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_size(text: str) -> int:
    """Return MiB, rounded up. K, M, G and T are powers of 1024, with or without B or iB."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise BadInput(f'"{text}" is not a size. Give a number and a unit, such as 512M or 4G.')
    return math.ceil(float(match[1]) * _MIB_PER[match[2].lower()])


def parse_duration(text: str) -> float:
    """Return the seconds in 90s, 15m, 1h30m or 2d."""
    parts = _DURATION_PART.findall(text)
    if not parts or _DURATION_PART.sub("", text).strip():
        raise BadInput(
            f'"{text}" is not a duration. Give a number and a unit, such as 90s, 15m, 2h or 1d.'
        )
    return sum(float(number) * _SECONDS_PER[unit.lower()] for number, unit in parts)


def format_size(mib: float) -> str:
    for unit, size in (("TiB", 1024**2), ("GiB", 1024)):
        if abs(mib) >= size:
            return f"{round(mib / size, 1):g} {unit}"
    return f"{round(mib, 1):g} MiB"


def format_duration(seconds: float) -> str:
    """The two largest units, in the form that parse_duration reads: 2h 5m."""
    if seconds < 10:
        return f"{round(seconds, 2):g}s"
    left = round(seconds)
    parts: list[tuple[int, str]] = []
    for unit, size in _SECONDS_PER.items():
        amount, left = divmod(left, size)
        if amount or parts:
            parts.append((amount, unit))
    return " ".join(f"{amount}{unit}" for amount, unit in parts[:2] if amount)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
