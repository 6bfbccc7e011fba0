"""The geometry of charts, which templates draw as SVG that stretches to any width."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

MAX_SERIES = 6  # the style sheet has this many colours
_PARTS = 6  # between labelled borders, so the steps must be a multiple of it
_PARTS_OF_LINES = 3  # they stand side by side, and their labels may hold a date
_MAX_LABELS = 7
_HEIGHT = 100
_COLUMN_GAP = 0.12

Readings = Sequence[float | None]


class Series(NamedTuple):
    name: str
    shape: str  # an SVG path
    edge: str  # its upper outline; columns have none


@dataclass(frozen=True)
class Chart:
    """Each value is one unit wide, and the plot is 100 high."""

    series: list[Series]
    x_labels: list[str]
    centred: bool  # whether they name the steps, not the borders
    y_labels: list[str]
    rules: list[float]  # the height of each y label
    slices: list[str]  # the values at each step, in words
    limit: str = ""  # the path of a dashed line


def stacked(
    values: Mapping[str, Sequence[float]],
    labels: Sequence[str],
    *,
    unit: str = "",
    columns: bool = False,
    whole: bool = True,
) -> Chart | None:
    """Label each step, or with one label more the borders between them. None if all is zero."""
    values = _largest({name: row for name, row in values.items() if any(row)})
    if not values:
        return None
    steps = len(next(iter(values.values())))
    peak = max(map(sum, zip(*values.values(), strict=True)))
    ticks = _ticks(peak, 1 if whole else 0.01)

    def heights(row: Sequence[float]) -> list[float]:
        return [round(_HEIGHT * (1 - value / ticks[-1]), 2) for value in row]

    series, below = [], [0.0] * steps
    for name, row in values.items():
        above = [low + value for low, value in zip(below, row, strict=True)]
        draw = _columns if columns else _area
        series.append(Series(name, *draw(heights(below), heights(above))))
        below = above
    if centred := len(labels) == steps:
        stride, names = math.ceil(steps / _MAX_LABELS), list(labels)
        x_labels = ["" if step % stride else label for step, label in enumerate(labels)]
    else:
        names = [f"{start} to {end}" for start, end in pairwise(labels)]
        x_labels = list(labels[:: steps // _PARTS])
    return Chart(
        series=series,
        x_labels=x_labels,
        centred=centred,
        y_labels=[f"{figure(tick)} {unit}".strip() for tick in ticks],
        rules=heights(ticks),
        slices=["\n".join([name, *_in_words(values, i, unit)]) for i, name in enumerate(names)],
    )


def lines(
    values: Mapping[str, Readings], booked: Readings, borders: Sequence[str], *, unit: str = ""
) -> Chart | None:
    """Each by itself, against what was booked. Where there is no reading there is no line."""
    values = {name: row for name, row in values.items() if any(each is not None for each in row)}
    if not values:
        return None
    everything = {**values, "Booked": booked}
    ticks = _ticks(max(each or 0 for row in everything.values() for each in row) or 1, 0.01)

    def height(value: float) -> float:
        return round(_HEIGHT * (1 - value / ticks[-1]), 2)

    def path(row: Readings) -> str:
        return "".join(
            f"M{x},{height(value)}h1" if before is None else f"V{height(value)}h1"
            for x, (before, value) in enumerate(pairwise([None, *row]))
            if value is not None
        )

    def in_words(step: int) -> list[str]:
        read = ((name, row[step]) for name, row in everything.items() if row)
        return [f"{name}: {figure(value)} {unit}" for name, value in read if value is not None]

    return Chart(
        series=[Series(name, "", path(row)) for name, row in values.items()],
        x_labels=list(borders[:: (len(borders) - 1) // _PARTS_OF_LINES]),
        centred=False,
        y_labels=[f"{figure(tick)} {unit}".strip() for tick in ticks],
        rules=list(map(height, ticks)),
        slices=["\n".join([start, *in_words(step)]) for step, start in enumerate(borders[:-1])],
        limit=path(booked),
    )


def _ticks(peak: float, least_interval: float) -> list[float]:
    interval = max(round_up(peak / 4), least_interval)
    return [interval * count for count in range(math.ceil(peak / interval) + 1)]


def round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= value)


def figure(value: float) -> str:
    """At most three significant digits and two decimals, or a whole number."""
    if value >= 100:
        return f"{value:,.0f}"
    return f"{round(value, 2):.3g}" if value >= 0.01 or not value else "<0.01"


def _largest(values: Mapping[str, Sequence[float]]) -> dict[str, Sequence[float]]:
    """By name, so that colours stay put, with the smallest added up if there are too many."""
    names = sorted(values, key=lambda name: -sum(values[name]))
    kept = names if len(names) <= MAX_SERIES else names[: MAX_SERIES - 1]
    largest = {name: values[name] for name in sorted(kept)}
    if rest := [values[name] for name in names[len(kept) :]]:
        largest[f"{len(rest)} others"] = list(map(sum, zip(*rest, strict=True)))
    return largest


def _in_words(values: Mapping[str, Sequence[float]], step: int, unit: str) -> list[str]:
    return [f"{name}: {figure(row[step])} {unit}" for name, row in values.items() if row[step]]


def _area(below: list[float], above: list[float]) -> tuple[str, str]:
    top = "".join(f"V{y}h1" for y in above)
    bottom = "".join(f"V{y}h-1" for y in reversed(below))
    # The outline is left out where the series is zero, or it would hide the one below.
    edge = "".join(
        f"M{x},{above[x - 1] if x else y}V{y}h1"
        for x, (low, y) in enumerate(zip(below, above, strict=True))
        if y != low
    )
    return f"M0,{above[0]}{top}{bottom}z", edge


def _columns(below: list[float], above: list[float]) -> tuple[str, str]:
    width = 1 - 2 * _COLUMN_GAP
    boxes = (
        f"M{x + _COLUMN_GAP:g},{low}V{high}h{width:g}V{low}z"
        for x, (low, high) in enumerate(zip(below, above, strict=True))
        if high != low
    )
    return "".join(boxes), ""
