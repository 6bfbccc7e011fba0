from collections.abc import Sequence
from typing import Literal, NamedTuple

from clustermgr.core.units import format_duration

CLOCK_TOLERANCE_SECONDS = 5
NAMES_SHOWN = 5


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    topic: str
    text: str
    fix: str = ""


def ok(topic: str, text: str) -> Finding:
    return Finding("ok", topic, text)


def warning(topic: str, text: str, fix: str) -> Finding:
    return Finding("warning", topic, text, fix)


def problem(topic: str, text: str, fix: str) -> Finding:
    return Finding("problem", topic, text, fix)


def clock(ahead_seconds: float, other: str) -> Finding:
    if abs(ahead_seconds) <= CLOCK_TOLERANCE_SECONDS:
        return ok("clock", f"It agrees with {other}'s.")
    direction = "ahead of" if ahead_seconds > 0 else "behind"
    return warning(
        "clock",
        f"It is {format_duration(abs(ahead_seconds))} {direction} {other}'s.",
        "Run `timedatectl set-ntp true` on both machines.",
    )


def some(things: Sequence[object]) -> str:
    names = ", ".join(map(str, things[:NAMES_SHOWN]))
    return f"{names} and {len(things) - NAMES_SHOWN:,} more" if things[NAMES_SHOWN:] else names
