"""A node, with what a pass has placed on it."""

from collections.abc import Collection, Iterable, Sequence

from scheduler.policies.cards import Cards, GpuWish, Offer
from scheduler.policies.snapshot import ContainerView, NodeView, Vector
from scheduler.policies.vectors import CPUS, GPUS, MEMORY, add, covers, plus, total_of, vector


class Site:
    """Preemptible jobs are kept apart, and their room counts as free. Other jobs are therefore
    scheduled just as they would be without them. A GPU is free only if no part of it is booked.
    """

    __slots__ = ("attainable", "cards", "containers", "free", "keep", "view", "yielding")

    def __init__(self, view: NodeView, keep_per_gpu: Vector | None) -> None:
        self.view = view
        self.containers = view.containers
        self.yielding = [each for each in view.containers if each.yields]
        self.cards = Cards(view) if view.capacity.gpus else None
        self.keep = keep_per_gpu if self.cards and not view.facts.picks_gpus else None
        # What would be free once every container had ended.
        self.attainable: list[float] = list(vector(view.capacity))
        # Below 0 if the node has shrunk, or if someone outside took what jobs had booked.
        self.free: list[float] = list(vector(view.capacity - view.booked))
        if self.yielding:
            self.containers = [each for each in view.containers if not each.yields]
            add(self.free, booked_by(self.yielding))
        for use in view.outside:
            self.attainable[MEMORY] -= use.memory_mib
            self.free[MEMORY] -= use.memory_mib
        if self.cards:
            self.attainable[GPUS] = self.free_gpus(())
            self.free[GPUS] = self.free_gpus(self.containers)

    @property
    def idle(self) -> Vector:
        """What is free, and not lent to a preemptible job either."""
        cpus, memory, _ = plus(self.free, booked_by(self.yielding), -1)
        return cpus, memory, self.free_gpus([*self.containers, *self.yielding])

    @property
    def unkept(self) -> Vector:
        """What is free to ordinary jobs that use no GPU."""
        return self.less_kept(self.free)

    def less_kept(self, free: Vector) -> Vector:
        return plus(free, self.keep, -free[GPUS]) if self.keep and free[GPUS] > 0 else free

    def free_gpus(self, beside: Iterable[ContainerView]) -> int:
        return self.cards.count_free(beside) if self.cards else 0

    def has_gpus(self, wish: GpuWish, beside: Iterable[ContainerView]) -> bool:
        return self.cards is not None and self.cards.fit(wish, beside)

    def has_shared_gpu(self, wish: GpuWish) -> bool:
        """Whether a share could join others, and leave the free cards free."""
        return bool(self.cards and self.cards.joinable(wish, self.containers))

    def would_hold(
        self, amounts: Vector, wish: GpuWish | None, free: Vector, beside: Iterable[ContainerView]
    ) -> bool:
        """Whether an ordinary job fits beside containers that leave such CPUs and memory free."""
        if not covers(free, (amounts[CPUS], amounts[MEMORY], 0)):
            return False
        if wish:
            return self.has_gpus(wish, beside)
        return not self.keep or covers(
            self.less_kept((free[CPUS], free[MEMORY], self.free_gpus(beside))), amounts
        )

    def choose_gpus(
        self,
        wish: GpuWish,
        beside: Sequence[ContainerView],
        shunned: Collection[int],
        cleared: Collection[int],
    ) -> tuple[int, ...]:
        """The fullest and smallest that will do, where the fewest preemptible jobs have to go.

        `cleared` come first: preemptible jobs have been told to leave them for this one.
        """
        if self.cards is None or self.view.facts.picks_gpus:
            return ()
        if wish.share_mib and not shunned and not cleared and not self.yielding:
            offers = self.cards.joinable(wish, beside) or self.cards.offers(wish, beside)
            return (min(offers)[2],)
        offers = sorted(self.cards.offers(wish, beside))
        if self.yielding or shunned or cleared:
            idle = {index for *_, index in self.cards.offers(wish, [*beside, *self.yielding])}
            lent = [index for each in self.yielding if not each.stopping for index in each.gpus]

            def cost(offer: Offer) -> tuple[bool, bool, bool, int]:
                is_free, _, index = offer
                victims = 0 if index in idle else 1 + lent.count(index)
                return index not in cleared, index in shunned, is_free, victims

            offers.sort(key=cost)
        return tuple(sorted(index for *_, index in offers[: wish.cards]))


def booked_by(containers: Iterable[ContainerView]) -> Vector:
    return total_of(vector(container.booked) for container in containers)
