"""What every maker's driver says of a card."""

from collections.abc import Iterable
from typing import Protocol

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


class Driver(Protocol):
    cards: list[Card]  # by their Gpu's index
    image_option: str  # Apptainer's

    def read(self, index: int) -> Reading: ...

    def variables(self, indexes: list[int], *, alone: bool) -> dict[str, str]:
        """Show a job these cards. With `alone`, it cannot open the others' known files."""


def listed(names: Iterable[object]) -> str:
    return ",".join(map(str, names))
