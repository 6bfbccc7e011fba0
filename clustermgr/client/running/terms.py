"""The options whose text stands for more than one plain value, as `describe` takes them."""

import math
from collections.abc import Iterable
from typing import Any

from clustermgr.core.errors import BadInput
from clustermgr.core.signals import parse_signal
from clustermgr.core.units import parse_duration

OCCASIONS = ("start", "fail", "end", "never")


def warning_terms(text: str) -> dict[str, Any]:
    """USR1, or USR1@120s."""
    name, at, ahead = text.partition("@")
    seconds = math.ceil(parse_duration(ahead)) if at else None
    return {"warning_signal": parse_signal(name), "warning_seconds": seconds}


def occasions(words: Iterable[str]) -> list[Any]:
    chosen = list(dict.fromkeys(words))
    if not chosen or set(chosen) - set(OCCASIONS) or ("never" in chosen and len(chosen) > 1):
        raise BadInput("Ask to be told at any of start, fail and end, or never.")
    return [word for word in chosen if word != "never"]
