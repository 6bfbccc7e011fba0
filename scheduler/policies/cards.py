"""A node's GPUs: which of them a job could have, whole or in part, beside other containers."""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from clustermgr.core.messages import Gpu
from clustermgr.core.needs import Needs
from scheduler.policies.snapshot import ContainerView, NodeView

_FRACTION_STEP = 2**-32
# Whether a card is free, the MiB left on it, and its index. The least is the best, since that
# keeps whole cards, and large ones, free.
Offer = tuple[bool, int, int]


class GpuWish(NamedTuple):
    """The cards that each of a job's containers needs."""

    cards: int
    memory_mib: int = 0  # the least that a card must have
    model: str = ""
    share_mib: int = 0  # 0: it takes them whole

    @property
    def is_particular(self) -> bool:
        """Whether it takes more than a count of a node's free cards to say if it fits there."""
        return bool(self.memory_mib or self.model)

    def suits(self, gpu: Gpu) -> bool:
        is_large = gpu.memory_mib >= self.memory_mib
        return is_large and (not self.model or _is_model(gpu.model, self.model))


def wish_of(needs: Needs) -> GpuWish | None:
    share = needs.gpu_share_mib or 0
    if not (needs.gpus or share):
        return None
    least = max(needs.gpu_memory_mib or 0, share)
    return GpuWish(needs.gpus or 1, least, needs.gpu_model or "", share)


def exact(fraction: float) -> float:
    """Rounded down so that sums have no error: three thirds of a card never pass a cap of one."""
    return fraction // _FRACTION_STEP * _FRACTION_STEP


@lru_cache(maxsize=1024)
def _is_model(name: str, wanted: str) -> bool:
    """Any part of the name that cuts no number short: an A100 is no A10."""
    return bool(re.search(rf"(?<!\d){re.escape(wanted)}(?!\d)", name, re.IGNORECASE))


class Cards:
    __slots__ = ("_count", "_is_pool", "_listed", "_outside", "usable")

    def __init__(self, node: NodeView) -> None:
        self._count = node.capacity.gpus  # an administrator may have set fewer than it lists
        self._is_pool = node.facts.picks_gpus
        self._outside = {index for use in node.outside for index in use.gpus}
        self._listed = node.facts.gpus
        if not (self._listed or self._is_pool):
            self._listed = [Gpu(index) for index in range(self._count)]
        self.usable: Sequence[Gpu] = self._listed
        if closed := self._outside.union(node.closed_gpus):
            self.usable = [gpu for gpu in self._listed if gpu.index not in closed]

    def count_free(self, beside: Iterable[ContainerView]) -> int:
        """Those that nobody holds any part of. Below 0 if the node has shrunk."""
        if self._is_pool:
            return self._count - sum(each.booked.gpus for each in beside)
        held = {index for each in beside for index in each.gpus}
        free = len([gpu for gpu in self.usable if gpu.index not in held])
        return min(free, self._count - len(held | self._outside))

    def fit(self, wish: GpuWish, beside: Iterable[ContainerView]) -> bool:
        if self._is_pool:
            return self.count_free(beside) >= wish.cards
        return len(self.offers(wish, beside)) >= wish.cards

    def offers(self, wish: GpuWish, beside: Iterable[ContainerView]) -> list[Offer]:
        """Each card that would do."""
        booked = _booked(beside)
        found = self._joinable(wish, booked) if wish.share_mib else []
        if self._count - len(self._outside.union(booked)) >= wish.cards:
            suited = filter(wish.suits, self.usable) if wish.is_particular else self.usable
            found += [(True, g.memory_mib, g.index) for g in suited if g.index not in booked]
        return found

    def joinable(self, wish: GpuWish, beside: Iterable[ContainerView]) -> list[Offer]:
        """Those of them that are shared already."""
        return self._joinable(wish, _booked(beside))

    def _joinable(self, wish: GpuWish, booked: Mapping[int, float]) -> list[Offer]:
        return [
            (False, gpu.memory_mib - int(booked[gpu.index]), gpu.index)
            for gpu in (self.usable if booked else ())
            if booked.get(gpu.index, math.inf) + wish.share_mib <= gpu.memory_mib
            and wish.suits(gpu)
        ]

    def are_overbooked(self, indexes: Collection[int], by: Sequence[ContainerView]) -> bool:
        """Whether those containers cannot all be on these cards, or on the node."""
        for index in indexes:
            parts = [each.share_mib or math.inf for each in by if index in each.gpus]
            if len(parts) > 1 and sum(parts) > self.memory_mib(index):
                return True
        return self.count_free(by) < 0

    def memory_mib(self, index: int) -> int:
        return next(gpu.memory_mib for gpu in self._listed if gpu.index == index)


def _booked(containers: Iterable[ContainerView]) -> dict[int, float]:
    """The MiB that are booked of each card in use. Infinite for one that is held whole."""
    booked: dict[int, float] = {}
    for each in containers:
        for index in each.gpus:
            booked[index] = booked.get(index, 0) + (each.share_mib or math.inf)
    return booked
