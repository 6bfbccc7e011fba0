"""What each queue is guaranteed, may reach, and is fairly owed."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from clustermgr.core.resources import Resources
from scheduler.policies.amounts import Amount, Part, Unit
from scheduler.policies.config import DEFAULT_PARTITION, Configuration, Kind, QueueConfig
from scheduler.policies.snapshot import Vector
from scheduler.policies.vectors import (
    MEMORY,
    NOTHING,
    RESOURCES,
    dominant,
    scale_of,
    vector,
    whole,
)

UNLIMITED = (math.inf,) * 3
# Stands in for a partition with no nodes, where percentages still have to be shown.
_NOMINAL = Resources(10**9, 10**12, 10**9)


class Share(Struct, frozen=True):
    """A queue's part of one partition. Under the fair scheduler its guarantee is its minimum."""

    guarantee: Resources
    maximum: Resources
    fraction: float
    maximum_fraction: float
    exact_guarantee: Vector
    limit: Vector  # the maximum where it is less than everything, else infinite


class Member(NamedTuple):
    weight: float
    minimum: int = 0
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
    basis = total or _NOMINAL
    fractions = bounds if total else _bounds(configuration, partition, basis, basis)
    scale = scale_of(basis, memory_only=not configuration.settings.dominant_resource)
    return {
        path: Share(
            guarantee=whole(guarantee),
            maximum=whole(list(map(min, map(_whole_limit, limit), vector(total)))),
            fraction=min(1, dominant(fractions[path][0], scale)),
            maximum_fraction=min(1, fractions[path][1][MEMORY] / max(1, basis.memory_mib)),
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
) -> dict[str, Resources]:
    """Instantaneous shares, given the paths of the leaves that have work; else steady shares."""
    shares = queue_shares(configuration, totals, partition)
    busy = {path for leaf in (shares if active is None else active) for path in lineage(leaf)}
    found = dict.fromkeys(shares, Resources())
    found[configuration.root.path] = totals.get(partition, Resources())
    for parent in configuration.root.walk():
        children = [child for child in parent.children if child.path in busy]
        columns = [
            divide_fairly(
                total,
                [
                    Member(child.weight, vector(child.minimum)[r], shares[child.path].limit[r])
                    for child in children
                ],
            )
            for r, total in enumerate(vector(found[parent.path]))
        ]
        for child, *amounts in zip(children, *columns, strict=True):
            found[child.path] = Resources(*amounts)
    return found


def lineage(path: str) -> list[str]:
    """A queue's path and its ancestors', root first."""
    names = path.split(".")
    return [".".join(names[: depth + 1]) for depth in range(len(names))]


def divide_fairly(total: int, members: Sequence[Member]) -> list[int]:
    """Raise one level until weight x level, held between each minimum and maximum, adds up."""

    def at(level: float) -> list[int]:
        return [
            int(min(max(weight * level, minimum), maximum)) for weight, minimum, maximum in members
        ]

    reachable = sum(m.maximum if m.weight > 0 else min(m.minimum, m.maximum) for m in members)
    target = min(total, reachable)
    if sum(at(0)) >= target:
        return at(0)
    low, high = 0.0, 1.0
    while sum(at(high)) < target:
        low, high = high, high * 2
    # Stop short of the last digits, so that members due at the same level all get there.
    while high - low > high * 1e-13:
        middle = (low + high) / 2
        low, high = (middle, high) if sum(at(middle)) < target else (low, middle)
    return at(high * (1 + 1e-13))


def _bounds(
    configuration: Configuration, partition: str, total: Resources, everything: Resources
) -> dict[str, tuple[Vector, Vector]]:
    """Each queue's guarantee and limit."""
    root, kind = configuration.root, configuration.settings.kind
    found: dict[str, tuple[Vector, Vector]] = {root.path: (vector(total), UNLIMITED)}
    if kind is Kind.FAIR:
        found[root.path] = vector(total), _fair_limit(root, UNLIMITED, everything)
    for parent in root.walk():
        guarantee, limit = found[parent.path]
        if kind is Kind.CAPACITY:
            amounts = [child.capacity.get(partition, Amount()) for child in parent.children]
            columns = [_divide(guarantee[r], [a.parts[r] for a in amounts]) for r in RESOURCES]
            for child, *own in zip(parent.children, *columns, strict=True):
                stated = child.maximum.get(partition, Amount())
                ceiling = _limit(stated, limit, list(map(min, limit, vector(total))))
                found[child.path] = list(map(min, own, ceiling)), ceiling
        elif kind is Kind.FAIR:
            for child in parent.children:
                found[child.path] = vector(child.minimum), _fair_limit(child, limit, everything)
        else:
            found |= {child.path: (NOTHING, UNLIMITED) for child in parent.children}
    return found


def _divide(total: float, parts: Sequence[Part | None]) -> list[float]:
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


def _fair_limit(queue: QueueConfig, inherited: Vector, everything: Resources) -> Vector:
    stated = _limit(queue.maximum.get(DEFAULT_PARTITION, Amount()), UNLIMITED, vector(everything))
    return list(map(min, inherited, map(max, stated, vector(queue.minimum))))


def _whole_limit(amount: float) -> float:
    """Half of one GPU is that GPU: a limit of nothing would be a surprise."""
    if amount in (0, math.inf):
        return amount
    return max(1, int(amount + 1e-6))
