"""Lists such as "gpus=2, memory=64G" and "matlab=4", for the command line and the admin."""

import re
from collections.abc import Collection, Mapping

from clustermgr.core.errors import BadInput
from clustermgr.core.units import parse_size

NONE = "none"  # in place of a figure, it takes that entry away
CAPS = ("gpus", "cpus", "memory", "running", "waiting")
KEPT_PER_GPU = ("cpus", "memory")
_USE = re.compile(r"([a-z0-9_][a-z0-9_.-]{0,254})(?:[:=]([0-9]{1,6}))?")


def parse_counts(text: str, kinds: Collection[str] = ()) -> dict[str, int | None]:
    """With `kinds`, only those may be named, and memory is a size that becomes `memory_mib`."""
    counts: dict[str, int | None] = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        name, _, value = (part.strip().lower() for part in entry.partition("="))
        if kinds and name not in kinds:
            raise BadInput(f'"{name}" is not one of {", ".join(kinds)}.')
        key = "memory_mib" if kinds and name == "memory" else name
        if key in counts:
            raise BadInput(f"{name} is given twice.")
        if value == NONE:
            counts[key] = None
        elif key != name:
            counts[key] = parse_size(value)
        elif re.fullmatch("[0-9]{1,9}", value):
            counts[key] = int(value)
        else:
            raise BadInput(f'"{entry}" is not a name and a whole number, such as {name}=2.')
    return counts


def parse_uses(text: str) -> dict[str, int]:
    """What a job takes of the shared limits: "matlab, db=2", or as in HTCondor "matlab db:2"."""
    uses: dict[str, int] = {}
    for word in text.lower().replace(",", " ").split():
        if not (use := _USE.fullmatch(word)):
            raise BadInput(
                f'"{word[:100]}" is not a limit\'s NAME, or NAME:COUNT with a whole count.'
            )
        uses[use[1]] = uses.get(use[1], 0) + int(use[2] or 1)
    return {name: count for name, count in uses.items() if count}


def format_counts(counts: Mapping[str, int]) -> str:
    def entry(name: str, count: int) -> str:
        if name != "memory_mib":
            return f"{name}={count}"
        return f"memory={count}M" if count % 1024 else f"memory={count // 1024}G"

    return ", ".join(entry(*each) for each in counts.items())


def merged(old: Mapping[str, int], new: Mapping[str, int | None] | None) -> dict[str, int]:
    """None takes away one entry, or all of them."""
    if new is None:
        return {}
    return {name: count for name, count in {**old, **new}.items() if count is not None}
