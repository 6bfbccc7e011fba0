"""How much of one resource the capacity scheduler takes from each leaf in one round."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scheduler.policies.config import PreemptionSettings


@dataclass
class Standing:
    """A queue's figures for one resource. A parent's use and demand are its children's sums."""

    path: str
    guarantee: float
    maximum: float
    used: float
    pending: float
    preemptable: bool
    children: Sequence["Standing"]
    ideal: float = 0

    @property
    def extra(self) -> float:
        return max(0, self.used - self.guarantee)

    @property
    def takeable(self) -> float:
        if self.children:
            return min(self.extra, sum(child.takeable for child in self.children))
        return self.extra if self.preemptable else 0

    @property
    def most_wanted(self) -> float:
        # Preemption restores guarantees. It does not even out what is borrowed.
        ceiling = math.inf if self.children else max(self.used, self.guarantee)
        return min(self.maximum, self.used + self.pending, ceiling)


def takes(root: Standing, total: float, settings: PreemptionSettings) -> dict[str, float]:
    root.ideal = total
    return dict(_takes_below(root, total * settings.total_per_round, settings))


def _takes_below(
    parent: Standing, budget: float, settings: PreemptionSettings
) -> Iterator[tuple[str, float]]:
    free = _divide(parent.ideal, [child for child in parent.children if child.guarantee])
    if free > 0:
        _divide(free, [child for child in parent.children if not child.guarantee])
    over = sum(max(0, child.used - child.ideal) for child in parent.children)
    scale = min(1, budget / over) if over else 1
    for queue in parent.children:
        if queue.children:
            yield from _takes_below(queue, budget, settings)
            continue
        keeps = max(queue.ideal, min(queue.used + queue.pending, queue.guarantee))
        excess = math.floor(scale * max(0, queue.used - keeps) + 1e-9)
        dead_zone = queue.guarantee * (1 + settings.max_ignored_over_capacity)
        gives = queue.preemptable and queue.used > dead_zone
        yield queue.path, _round(excess * settings.natural_termination_factor) if gives else 0


def _divide(total: float, queues: Sequence[Standing]) -> float:
    """Set each queue's ideal, serving the worst off first. Return what is left."""
    for queue in queues:
        queue.ideal = min(queue.used, queue.guarantee) + queue.extra - queue.takeable
    free = total - sum(queue.ideal for queue in queues)
    wanting = [queue for queue in queues if queue.ideal < queue.used + queue.pending]
    while free > 0 and wanting:
        weights = sum(queue.guarantee or 1 for queue in wanting)
        lowest = min(map(_served, wanting))
        on_offer, done = free, set()
        for queue in [queue for queue in wanting if _served(queue) == lowest]:
            offer = min(free, _round(on_offer * (queue.guarantee or 1) / weights))
            accepted = max(0, min(offer, queue.most_wanted - queue.ideal))
            queue.ideal += accepted
            free -= accepted
            if accepted < 1e-9:
                done.add(queue.path)
        wanting = [queue for queue in wanting if queue.path not in done]
    return free


def _served(queue: Standing) -> float:
    return queue.ideal / (queue.guarantee or 1)


def _round(amount: float) -> int:
    return math.floor(amount + 0.5)
