"""What every maker's driver says of a card."""

from collections.abc import Iterable

from msgspec import Struct

from clustermgr.core.messages import Gpu


class Card(Struct):
    gpu: Gpu
    files: tuple[str, ...] = ()  # the devices that a job opens to use it. Empty: not known
    capability: float | None = None


class Reading(Struct):
    """A figure that the card does not give is None."""

    percent: int | None = None
    memory_used_mib: int | None = None
    process_mib: dict[int, int | None] = {}  # of those that compute on it, by pid
    problem: str = ""


def listed(names: Iterable[object]) -> str:
    return ",".join(map(str, names))
