"""Durations and moments, as Slurm reads and writes them."""

import math
import os
import re
import time
from datetime import date, datetime, timedelta
from functools import cache

from clustermgr.core.errors import BadInput
from clustermgr.core.specs import MAX_SECONDS

_LIMIT = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_RELATIVE = re.compile(r"now(?:([+-][0-9]{1,9}) *([a-z]*))?")
_UNITS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800, "": 1}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_CLOCK = re.compile(
    r"(?:^|[-t ])(?:([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))? *([ap]m)?"
    f"|({'|'.join(_NAMED_HOURS)}))(?= |$)"
)
_ISO_DAY = re.compile(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})")
_US_DAY = re.compile(r"([0-9]{2})[/.]?([0-9]{2})(?:[/.]?([0-9]{2}))?")


def parse_limit(text: str) -> int | None:
    """In seconds, rounded up to a minute as Slurm does. None is no limit."""
    if text.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return None
    if not (match := _LIMIT.fullmatch(text)):
        raise BadInput(f"Invalid --time specification: {text}. Give minutes, H:M:S or D-H:M:S.")
    numbers = [int(number) for number in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(numbers) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(map(int.__mul__, numbers, units))
    if seconds > MAX_SECONDS:
        raise BadInput(f"Invalid --time specification: {text} is more than ten years.")
    return math.ceil(seconds / 60) * 60 or None


def parse_moment(text: str, *, past: bool = False, now: float | None = None) -> int:
    """In epoch seconds. Unless `past`, a time or day that has gone by means the next one."""
    now = time.time() if now is None else now
    words = text.strip().lower()
    try:
        if relative := _RELATIVE.fullmatch(words):
            return int(now) + int(relative[1] or 0) * _UNITS[(relative[2] or "").removesuffix("s")]
        return int(_moment(words, datetime.fromtimestamp(now), past).timestamp())
    except (KeyError, ValueError, OverflowError):
        raise BadInput(f"Invalid time specification (pos=0): {text}") from None


def _moment(words: str, now: datetime, past: bool) -> datetime:
    clock = _CLOCK.search(words)
    hour = minute = second = 0
    if clock:
        hour, minute, second = (int(part or 0) for part in clock.groups()[:3])
        hour = hour % 12 + 12 * (clock[4] == "pm") if clock[4] else _NAMED_HOURS.get(clock[5], hour)
    day = _CLOCK.sub("", words, count=1).strip()
    today = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
    if clock and not day:
        return today + timedelta(days=today < now and not past)
    if day in ("today", "tomorrow"):
        return today + timedelta(days=day == "tomorrow")
    if iso := _ISO_DAY.fullmatch(day):
        return datetime.combine(date(*map(int, iso.groups())), today.time())
    if not (us := _US_DAY.fullmatch(day)):
        raise ValueError(day)
    month_and_day, this_day = (int(us[1]), int(us[2])), (now.month, now.day)
    years_on = -(month_and_day > this_day) if past else month_and_day < this_day
    year = 2000 + int(us[3]) if us[3] else now.year + years_on
    return datetime.combine(date(year, *month_and_day), today.time())


@cache
def long(seconds: int) -> str:
    """As in 00:05:00 and 1-02:00:00."""
    minutes, second = divmod(seconds, 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    return f"{f'{days}-' if days else ''}{hour:02}:{minute:02}:{second:02}"


def short(seconds: int) -> str:
    """As in 5:00, 1:30:00 and 1-02:00:00."""
    return long(seconds).removeprefix("00:").removeprefix("0")


def moment(at: float | None, unknown: str = "Unknown") -> str:
    if at is None:
        return unknown
    pattern = os.environ.get("SLURM_TIME_FORMAT", "")
    return _written(int(at), pattern if "%" in pattern else "%Y-%m-%dT%H:%M:%S")


@cache
def _written(at: int, pattern: str) -> str:
    return time.strftime(pattern, time.localtime(at))
