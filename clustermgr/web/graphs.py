"""Folding a graph with no cycle until it is small enough to draw. The browser lays it out."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

MAX_BOXES = 120
MAX_ARROWS = 600

# Each child comes after each parent. A join of 1,000 by 1,000 is one link, not a million.
Link = tuple[Sequence[int], Sequence[int]]


class Folded(NamedTuple):
    boxes: list[list[int]]  # the steps of each, the earliest boxes first
    links: list[Link]  # between boxes


def fold(names: Sequence[str], links: Sequence[Link]) -> Folded:
    """Steps are numbered by their place in `names`."""
    depths = _depths(len(names), links)
    for keys in _ways_to_fold(names, depths):
        if len(set(keys)) <= MAX_BOXES:
            folded = _fold_by(keys, depths, links)
            if (
                sum(len(parents) + len(children) for parents, children in folded.links)
                <= MAX_ARROWS
            ):
                return folded
    # Only a tangle of layers is left. Their order still holds.
    return folded._replace(links=[([box], [box + 1]) for box in range(len(folded.boxes) - 1)])


def stem(name: str) -> str:
    """What the steps of one sweep have in common: align_7 and align_8 are align_#."""
    return re.sub("[0-9]+", "#", name)


def _ways_to_fold(names: Sequence[str], depths: list[int]) -> Iterator[Sequence[Hashable]]:
    yield range(len(names))
    yield list(zip(depths, map(stem, names), strict=True))
    layers_to_a_box = math.ceil((max(depths, default=0) + 1) / MAX_BOXES)
    yield [depth // layers_to_a_box for depth in depths]


def _depths(count: int, links: Sequence[Link]) -> list[int]:
    """The longest way to each step. Links are numbered after the steps, and sorted among them."""
    before: defaultdict[int, list[int]] = defaultdict(list)
    for number, (parents, children) in enumerate(links, count):
        before[number] += parents
        for child in children:
            before[child].append(number)
    depths = [0] * (count + len(links))
    for number in TopologicalSorter(before).static_order():
        if earlier := before.get(number):
            depths[number] = max(depths[each] for each in earlier) + (number < count)
    return depths[:count]


def _fold_by(keys: Sequence[Hashable], depths: list[int], links: Sequence[Link]) -> Folded:
    members: defaultdict[Hashable, list[int]] = defaultdict(list)
    for step in sorted(range(len(keys)), key=depths.__getitem__):
        members[keys[step]].append(step)
    places = {key: place for place, key in enumerate(members)}
    between = set()
    for link in links:
        parents, children = ({places[keys[step]] for step in side} for side in link)
        # A box of several layers may be on both sides.
        for before, after in ((parents - children, children), (parents, children - parents)):
            if before and after:
                between.add((tuple(sorted(before)), tuple(sorted(after))))
    return Folded(list(members.values()), sorted(between))
