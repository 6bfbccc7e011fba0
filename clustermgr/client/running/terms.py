"""The options whose text stands for more than one plain value, as `describe` takes them."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from clustermgr.core.errors import BadInput
from clustermgr.core.signals import parse_signal
from clustermgr.core.specs import After, Policy
from clustermgr.core.units import parse_duration, parse_size

OCCASIONS = ("start", "fail", "end", "never")
_UNTIL: dict[str, Any] = {
    "after": "success",
    "after_any": "end",
    "after_each": "each",
    "after_failure": "failure",
}
PARENT_OPTIONS = tuple(_UNTIL)


def warning_terms(text: str) -> dict[str, Any]:
    """USR1, or USR1@120s."""
    name, at, ahead = text.partition("@")
    seconds = math.ceil(parse_duration(ahead)) if at else None
    return {"warning_signal": parse_signal(name), "warning_seconds": seconds}


def growth_terms(text: str) -> dict[str, Any]:
    """For a job that runs out of memory: a factor such as 2x, or a size."""
    if not (factor := re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,3})?) ?x", text.strip().lower())):
        return {"policy": Policy(retry_memory_mib=parse_size(text))}
    if not 1 < float(factor[1]) <= 100:
        raise BadInput(f'"{text}" must be above 1x, and 100x at most.')
    return {"retry_memory_factor": float(factor[1])}


def occasions(words: Iterable[str]) -> list[Any]:
    chosen = list(dict.fromkeys(words))
    if not chosen or set(chosen) - set(OCCASIONS) or ("never" in chosen and len(chosen) > 1):
        raise BadInput("Ask to be told at any of start, fail and end, or never.")
    return [word for word in chosen if word != "never"]


def with_parents(options: Mapping[str, Any]) -> dict[str, Any]:
    """The --after options as a submission's fields: those that every server knows, if they can."""
    terms: dict[str, Any] = {"after": [], "after_any": [], "waits_for": []}
    for name in PARENT_OPTIONS:
        for jobs in options.get(name) or ():
            if name in terms and jobs.first is None:
                terms[name].append(jobs.cluster)
            else:
                terms["waits_for"].append(After(**jobs._asdict(), until=_UNTIL[name]))
    return {name: own for name, own in options.items() if name not in _UNTIL} | terms
