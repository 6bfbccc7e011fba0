"""How a queue's guarantee or maximum is stated: percentages, weights or absolute amounts."""

from enum import StrEnum
from typing import Self

from msgspec import Struct


class Unit(StrEnum):
    ABSOLUTE = ""
    PERCENT = "%"
    WEIGHT = "w"


class Part(Struct, frozen=True):
    """The figure for one resource. An absolute amount of memory is in MiB."""

    value: float
    unit: Unit = Unit.ABSOLUTE


class Amount(Struct, frozen=True):
    """A figure per resource. One left out is nothing in a guarantee, and no limit in a maximum."""

    cpus: Part | None = None
    memory_mib: Part | None = None
    gpus: Part | None = None

    @classmethod
    def percent(cls, value: float) -> Self:
        return cls(*[Part(value, Unit.PERCENT)] * 3)

    @classmethod
    def weight(cls, value: float) -> Self:
        return cls(*[Part(value, Unit.WEIGHT)] * 3)

    @classmethod
    def absolute(
        cls, cpus: int | None = None, memory_mib: int | None = None, gpus: int | None = None
    ) -> Self:
        return cls(*(None if value is None else Part(value) for value in (cpus, memory_mib, gpus)))

    @property
    def parts(self) -> tuple[Part | None, Part | None, Part | None]:
        return self.cpus, self.memory_mib, self.gpus

    def filled_from(self, other: "Amount") -> "Amount":
        """With the other's figure for each resource that this one leaves out."""
        return Amount(*(own or theirs for own, theirs in zip(self.parts, other.parts, strict=True)))
