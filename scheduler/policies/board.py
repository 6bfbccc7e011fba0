"""What a pass has decided so far, and the room that is left."""

from collections.abc import Iterator, Sequence
from itertools import islice

from scheduler.policies.balances import Claim
from scheduler.policies.evictions import Evictions
from scheduler.policies.limits import Limits
from scheduler.policies.node_index import NodeIndex
from scheduler.policies.node_sets import NodeSet, members
from scheduler.policies.plans import Placement, Reason
from scheduler.policies.reservations import Reservations
from scheduler.policies.snapshot import ContainerView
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
        if shape.gpu_memory_mib:
            nodes &= self.index.with_devices(shape.amounts[GPUS], shape.gpu_memory_mib, nodes)
        return nodes

    def candidates(self, claim: Claim, own: NodeSet = 0) -> Iterator[int]:
        """The nodes that would take a job now, best first, if there are enough for it.

        `own` are reserved for it. Jobs are packed, which leaves whole nodes for large ones.
        """
        shape = claim.shape
        nodes = self.with_room(claim)
        own &= nodes
        nodes = self.reservations.open_to(shape.amounts, shape.needs.time_limit_seconds, nodes)
        if shape.needs.nodes > 1 and (nodes | own).bit_count() < shape.needs.nodes:
            return
        if (nodes | own) & self.index.lending:
            idle = self.index.with_idle_room(shape.amounts, shape.gpu_memory_mib, nodes | own)
            yield from _best_first(claim, nodes & idle, own & idle)
            nodes, own = nodes & ~idle, own & ~idle
        yield from _best_first(claim, nodes, own)

    def find(self, claim: Claim, own: NodeSet = 0) -> Sequence[int]:
        """Nodes for one job, or none."""
        return tuple(islice(self.candidates(claim, own), claim.shape.needs.nodes))

    def find_idle(self, claim: Claim, among: NodeSet) -> Sequence[int]:
        """Likewise, where no preemptible job would have to go."""
        shape = claim.shape
        nodes = self.with_room(claim) & among
        nodes = self.index.with_idle_room(shape.amounts, shape.gpu_memory_mib, nodes)
        if nodes.bit_count() < shape.needs.nodes:
            return ()
        return tuple(islice(_best_first(claim, nodes, 0), shape.needs.nodes))

    def container(self, claim: Claim, node: int) -> ContainerView:
        shape = claim.shape
        seconds = shape.needs.time_limit_seconds
        gpus: tuple[int, ...] = ()
        if shape.request.gpus:
            gpus = self.index.sites[node].choose_gpus(shape.request.gpus, shape.gpu_memory_mib)
        return ContainerView(
            attempt=0,
            group=claim.group.id,
            booked=shape.request,
            started_at=self.now,
            gpus=gpus,
            ends_by=seconds and self.now + seconds,
            preemptable=False,
        )

    def place(self, claim: Claim, nodes: Sequence[int]) -> None:
        group, index = claim.group, self.index
        devices, decided = [], self.placements
        for node in nodes:
            container = self.container(claim, node)
            devices.append(container.gpus)
            index.book(node, claim.shape.amounts, container)
            if node in self.reservations.by_node:
                self.reservations.fence(node)
            site = index.sites[node]
            if site.yielding and self.evictions.clear(site, group, container.gpus):
                decided = self.awaited
        self.limits.count(claim.holding, claim.amounts)
        decided.append(Placement(group.id, tuple(nodes), tuple(devices)))
        self.waiting[group.id] -= 1
        if not self.waiting[group.id]:
            self.limits.note_satisfied(claim)


def _best_first(claim: Claim, nodes: NodeSet, own: NodeSet) -> Iterator[int]:
    if own:
        yield from members(own)
        nodes &= ~own
    for tier in claim.shape.tiers if nodes else ():
        yield from members(tier & nodes)
