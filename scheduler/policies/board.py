"""What a pass has decided so far, and the room that is left."""

from collections.abc import Iterator, Sequence
from itertools import islice

from scheduler.policies.balances import Claim
from scheduler.policies.cards import exact
from scheduler.policies.evictions import Evictions
from scheduler.policies.limits import Limits
from scheduler.policies.node_index import NodeIndex
from scheduler.policies.node_sets import NodeSet, members
from scheduler.policies.plans import Placement, Reason
from scheduler.policies.reservations import Reservations
from scheduler.policies.snapshot import ContainerView, Vector
from scheduler.policies.vectors import GPUS


class Board:
    def __init__(self, index: NodeIndex, limits: Limits, now: float, most: int) -> None:
        self.index, self.limits, self.now, self.most = index, limits, now, most
        self.reservations = Reservations(index, now)
        self.placements: list[Placement] = []
        # These count as made, but have to wait until the preemptible jobs in their way have ended.
        self.awaited: list[Placement] = []
        self.evictions = Evictions(now)
        self.waiting: dict[int, int] = {}  # by group
        self.explained: dict[object, Reason] = {}  # most waiting groups are like others
        # By group: on which nodes its next job will find room, and when.
        self.forecasts: dict[int, tuple[Claim, NodeSet, float]] = {}

    @property
    def is_full(self) -> bool:
        return len(self.placements) + len(self.awaited) >= self.most

    def with_room(self, claim: Claim) -> NodeSet:
        """The nodes that have room for the claim, whether or not it is reserved."""
        shape = claim.shape
        nodes = self.index.free.fitting(shape.amounts, claim.nodes)
        if shape.leaves_kept_room:
            return self.index.with_unkept_room(shape.amounts, nodes)
        if shape.gpus and shape.is_particular:
            return self.index.with_gpus(shape.gpus, nodes)[0]
        return nodes

    def candidates(self, claim: Claim, own: NodeSet = 0) -> Iterator[int]:
        """The nodes that would take a job now, best first, if there are enough for it.

        `own` are reserved for it. Jobs are packed, which leaves whole nodes for large ones.
        """
        shape = claim.shape
        nodes = self.with_room(claim)
        own &= nodes
        nodes = self.reservations.open_to(shape, nodes)
        if shape.needs.nodes > 1 and (nodes | own).bit_count() < shape.needs.nodes:
            return
        if (nodes | own) & self.index.lending:
            idle = self.index.with_idle_room(shape.amounts, shape.gpus, nodes | own)
            yield from self._best_first(claim, nodes & idle, own & idle)
            nodes, own = nodes & ~idle, own & ~idle
        yield from self._best_first(claim, nodes, own)

    def find(self, claim: Claim, own: NodeSet = 0) -> Sequence[int]:
        """Nodes for one job, or none."""
        return tuple(islice(self.candidates(claim, own), claim.shape.needs.nodes))

    def find_idle(self, claim: Claim, among: NodeSet) -> Sequence[int]:
        """Likewise, where no preemptible job would have to go."""
        shape = claim.shape
        nodes = self.with_room(claim) & among
        nodes = self.index.with_idle_room(shape.amounts, shape.gpus, nodes)
        if nodes.bit_count() < shape.needs.nodes:
            return ()
        return tuple(islice(self._best_first(claim, nodes, 0), shape.needs.nodes))

    def container(
        self, claim: Claim, node: int, beside: Sequence[ContainerView], cleared: Sequence[int] = ()
    ) -> ContainerView:
        shape, site = claim.shape, self.index.sites[node]
        seconds = shape.needs.time_limit_seconds
        gpus: tuple[int, ...] = ()
        share, fraction = 0, 0.0
        if shape.gpus:
            gpus = site.choose_gpus(
                shape.gpus, beside, self.reservations.awaited_gpus(node), cleared
            )
            if site.cards and (share := shape.gpus.share_mib):
                fraction = exact(share / site.cards.memory_mib(gpus[0]))
        return ContainerView(
            attempt=0,
            group=claim.group.id,
            booked=shape.request,
            started_at=self.now,
            gpus=gpus,
            share_mib=share,
            fraction=fraction,
            ends_by=seconds and self.now + seconds,
            preemptable=False,
            yields=shape.needs.preemptible,
        )

    def place(self, claim: Claim, nodes: Sequence[int], awaited: Placement | None = None) -> None:
        """`awaited` is where an earlier pass had placed the job."""
        group, index = claim.group, self.index
        cleared = dict(zip(awaited.nodes, awaited.gpus, strict=True)) if awaited else {}
        containers, decided = [], self.placements
        for node in nodes:
            site = index.sites[node]
            container = self.container(claim, node, site.containers, cleared.get(node, ()))
            containers.append(container)
            index.book(node, claim.shape.amounts, container)
            if node in self.reservations.by_node:
                self.reservations.fence(node)
            if site.yielding and self.evictions.clear(site, group, container):
                decided = self.awaited
        self.limits.count(claim.holding, charge_of(claim, containers))
        decided.append(Placement(group.id, tuple(nodes), tuple([c.gpus for c in containers])))
        self.waiting[group.id] -= 1
        if not self.waiting[group.id]:
            self.limits.note_satisfied(claim)

    def _best_first(self, claim: Claim, nodes: NodeSet, own: NodeSet) -> Iterator[int]:
        if own:
            yield from members(own)
            nodes &= ~own
        wish = claim.shape.gpus
        for tier in claim.shape.tiers if nodes else ():
            if wish and wish.share_mib:
                sharing = self.index.with_gpus(wish, tier & nodes)[1]
                yield from members(sharing)
                tier ^= sharing
            yield from members(tier & nodes)


def charge_of(claim: Claim, containers: Sequence[ContainerView]) -> Vector:
    """What a job counts as, now that its cards are known."""
    if not containers[0].share_mib:
        return claim.amounts
    return *claim.amounts[:GPUS], sum(each.fraction for each in containers)
