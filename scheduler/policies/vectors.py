"""CPUs, memory and GPUs by position, for sums that treat them alike."""

from collections.abc import Iterable

from msgspec.structs import astuple

from clustermgr.core.resources import Resources
from scheduler.policies.snapshot import Vector

RESOURCES = CPUS, MEMORY, GPUS = range(3)
NOTHING = (0, 0, 0)


def vector(resources: Resources) -> tuple[int, ...]:
    return astuple(resources)


def whole(amounts: Vector) -> Resources:
    """Round down, but not 2.9999999 to 2."""
    return Resources(*(int(amount + 1e-6) for amount in amounts))


def add(total: list[float], amounts: Vector, times: float = 1) -> None:
    total[0] += amounts[0] * times
    total[1] += amounts[1] * times
    total[2] += amounts[2] * times


def plus(first: Vector, second: Vector, times: float = 1) -> Vector:
    return first[0] + second[0] * times, first[1] + second[1] * times, first[2] + second[2] * times


def total_of(vectors: Iterable[Vector]) -> Vector:
    total: list[float] = [0, 0, 0]
    for amounts in vectors:
        add(total, amounts)
    return total


def covers(room: Vector, amounts: Vector) -> bool:
    """A shortfall in a resource that is not asked for does not count."""
    cpus, memory, gpus = amounts
    return (
        (cpus <= room[0] or not cpus)
        and (memory <= room[1] or not memory)
        and (gpus <= room[2] or not gpus)
    )


def scale_of(total: Resources, *, memory_only: bool = False) -> Vector:
    """What to multiply amounts by to get fractions of this total."""
    cpus, memory, gpus = (1 / amount if amount else 0 for amount in vector(total))
    return (0, memory, 0) if memory_only else (cpus, memory, gpus)


def dominant(amounts: Vector, scale: Vector) -> float:
    # Written out, as every sort key needs it and max() takes twice as long.
    cpus, memory, gpus = amounts[0] * scale[0], amounts[1] * scale[1], amounts[2] * scale[2]
    most = cpus if cpus > memory else memory
    return most if most > gpus else gpus
