"""What each queue is guaranteed, may reach, and is fairly owed.

Shares are exact: half of one GPU is 0.5. Siblings' shares never add up to more than their
parent's, as amounts or as fractions.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from clustermgr.core.resources import Resources
from scheduler.policies.amounts import Amount, Part, Unit
from scheduler.policies.config import DEFAULT_PARTITION, Configuration, Kind, QueueConfig
from scheduler.policies.snapshot import Vector
from scheduler.policies.vectors import (
    CPUS,
    GPUS,
    MEMORY,
    NOTHING,
    RESOURCES,
    dominant,
    scale_of,
    total_of,
    vector,
    whole,
)

UNLIMITED = (math.inf,) * 3
# Stands in for a partition with no nodes, where percentages still have to be shown.
NOMINAL = Resources(10**9, 10**12, 10**9)


class Share(Struct, frozen=True):
    """A queue's part of one partition. The fair scheduler guarantees only minimums."""

    guarantee: Resources
    maximum: Resources
    fraction: float
    maximum_fraction: float
    exact_guarantee: Vector
    limit: Vector  # the maximum where it is less than everything, else infinite


class Member(NamedTuple):
    weight: float
    minimum: float = 0
    maximum: float = math.inf


def queue_shares(
    configuration: Configuration,
    totals: Mapping[str, Resources],
    partition: str = DEFAULT_PARTITION,
) -> dict[str, Share]:
    """Each queue's guarantee and maximum, given the size of every partition."""
    total = totals.get(partition, Resources())
    everything = sum(totals.values(), Resources())
    bounds = _bounds(configuration, partition, total, everything)
    basis = total or NOMINAL
    nominal = bounds if total else _bounds(configuration, partition, basis, basis)
    scale = scale_of(basis, memory_only=not configuration.settings.dominant_resource)
    parts = fractions(configuration.root, {path: nominal[path][0] for path in nominal}, scale)
    return {
        path: Share(
            guarantee=whole(guarantee),
            maximum=whole(list(map(min, map(_whole_limit, limit), vector(total)))),
            fraction=parts[path],
            maximum_fraction=limit_fraction(nominal[path][1], basis),
            exact_guarantee=guarantee,
            limit=[_whole_limit(amount) for amount in limit],
        )
        for path, (guarantee, limit) in bounds.items()
    }


def fair_shares(
    configuration: Configuration,
    totals: Mapping[str, Resources],
    partition: str = DEFAULT_PARTITION,
    active: Collection[str] | None = None,
) -> dict[str, Vector]:
    """Instantaneous shares, given the paths of the leaves that have work; else steady shares."""
    root = configuration.root
    limits = _fair_limits(root, sum(totals.values(), Resources()))
    busy = limits if active is None else {path for leaf in active for path in lineage(leaf)}
    return _fair_shares(root, totals.get(partition, Resources()), limits, busy)


def fractions(root: QueueConfig, shares: Mapping[str, Vector], scale: Vector) -> dict[str, float]:
    """Each share as one figure: the largest of its fractions of CPUs, memory and GPUs.

    Where siblings lead in different resources, those would add up to more than their parent
    has, and are scaled down to fit.
    """
    found = {root.path: min(1, dominant(shares[root.path], scale))}
    for parent in root.walk():
        own = {child.path: dominant(shares[child.path], scale) for child in parent.children}
        room, asked = found[parent.path], sum(own.values())
        fit = room / asked if asked > room + 1e-9 else 1
        found |= {path: min(room, fraction * fit) for path, fraction in own.items()}
    return found


def limit_fraction(limit: Vector, total: Resources) -> float:
    """A maximum as one figure: that of memory, as in YARN, or else of what it does limit."""
    size = vector(total)
    return next((limit[r] / size[r] for r in (MEMORY, CPUS, GPUS) if limit[r] < size[r]), 1)


def lineage(path: str) -> list[str]:
    """A queue's path and its ancestors', root first."""
    names = path.split(".")
    return [".".join(names[: depth + 1]) for depth in range(len(names))]


def divide_fairly(total: float, members: Sequence[Member]) -> list[float]:
    """Raise one level until weight x level, held between each minimum and maximum, adds up.

    Minimums that together pass the total are scaled down.
    """

    def at(level: float) -> list[float]:
        return [min(max(weight * level, least), most, total) for weight, least, most in members]

    minimums = at(0)
    if (owed := sum(minimums)) >= total:
        return [minimum * total / owed if owed else 0 for minimum in minimums]
    low, high = 0.0, total / min((m.weight for m in members if m.weight > 0), default=1)
    if sum(at(high)) <= total:
        return at(high)
    while high - low > high * 1e-15:
        middle = (low + high) / 2
        low, high = (middle, high) if sum(at(middle)) <= total else (low, middle)
    return at(low)


def _fair_shares(
    root: QueueConfig, total: Resources, limits: Mapping[str, Vector], busy: Collection[str]
) -> dict[str, Vector]:
    found: dict[str, Vector] = dict.fromkeys(limits, NOTHING)
    found[root.path] = vector(total)
    for parent in root.walk():
        children = [child for child in parent.children if child.path in busy]
        columns = [
            divide_fairly(
                amount,
                [Member(c.weight, vector(c.minimum)[r], limits[c.path][r]) for c in children],
            )
            for r, amount in enumerate(found[parent.path])
        ]
        for child, *amounts in zip(children, *columns, strict=True):
            found[child.path] = amounts
    return found


def _bounds(
    configuration: Configuration, partition: str, total: Resources, everything: Resources
) -> dict[str, tuple[Vector, Vector]]:
    """Each queue's guarantee and limit."""
    root, kind = configuration.root, configuration.settings.kind
    if kind is Kind.FAIR:
        limits = _fair_limits(root, everything)
        guarantees = _fair_guarantees(root, total, limits)
        return {path: (guarantees[path], limits[path]) for path in limits}
    found: dict[str, tuple[Vector, Vector]] = {root.path: (vector(total), UNLIMITED)}
    for parent in root.walk():
        guarantee, limit = found[parent.path]
        if kind is Kind.CAPACITY:
            amounts = [child.capacity.get(partition, Amount()) for child in parent.children]
            columns = [divide(guarantee[r], [a.parts[r] for a in amounts]) for r in RESOURCES]
            for child, *own in zip(parent.children, *columns, strict=True):
                stated = child.maximum.get(partition, Amount())
                ceiling = _limit(stated, limit, list(map(min, limit, vector(total))))
                found[child.path] = list(map(min, own, ceiling)), ceiling
        else:
            found |= {child.path: (NOTHING, UNLIMITED) for child in parent.children}
    return found


def _fair_guarantees(
    root: QueueConfig, total: Resources, limits: Mapping[str, Vector]
) -> dict[str, Vector]:
    """As much of each minimum, or of those below it, as is there when every queue is busy."""
    queues = list(root.walk())
    found: dict[str, Vector] = dict.fromkeys(limits, NOTHING)
    if any(queue.minimum for queue in queues):
        steady = _fair_shares(root, total, limits, limits)
        for queue in reversed(queues):
            below = total_of(found[child.path] for child in queue.children)
            wanted = map(max, vector(queue.minimum), below)
            found[queue.path] = list(map(min, wanted, steady[queue.path]))
    return found | {root.path: vector(total)}


def divide(total: float, parts: Sequence[Part | None]) -> list[float]:
    """Absolute amounts come off first, percentages are of what is left, weights share the rest."""
    asked = dict.fromkeys(Unit, 0.0)
    for part in filter(None, parts):
        asked[part.unit] += part.value
    absolute = min(total, asked[Unit.ABSOLUTE])
    by_percent = (total - absolute) * min(1, asked[Unit.PERCENT] / 100)
    given = {
        Unit.ABSOLUTE: absolute,
        Unit.PERCENT: by_percent,
        Unit.WEIGHT: total - absolute - by_percent,
    }
    return [
        given[part.unit] * part.value / asked[part.unit] if part and part.value else 0
        for part in parts
    ]


def _limit(stated: Amount, inherited: Vector, basis: Vector) -> Vector:
    # 100% is no limit of its own: a queue may also have jobs on nodes that no longer count.
    def own(part: Part | None, whole_amount: float) -> float:
        if part and part.unit is Unit.ABSOLUTE:
            return part.value
        if part and part.unit is Unit.PERCENT and part.value < 100:
            return whole_amount * part.value / 100
        return math.inf

    return list(map(min, inherited, map(own, stated.parts, basis)))


def _fair_limits(root: QueueConfig, everything: Resources) -> dict[str, Vector]:
    found: dict[str, Vector] = {}
    for queue in root.walk():
        inherited = found.get(queue.path.rpartition(".")[0], UNLIMITED)
        maximum = queue.maximum.get(DEFAULT_PARTITION, Amount())
        stated = _limit(maximum, UNLIMITED, vector(everything))
        found[queue.path] = list(map(min, inherited, map(max, stated, vector(queue.minimum))))
    return found


def _whole_limit(amount: float) -> float:
    """Half of one GPU is that GPU: a limit of nothing would be a surprise."""
    if amount in (0, math.inf):
        return amount
    return max(1, int(amount + 1e-6))
