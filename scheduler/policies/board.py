"""What a pass has decided so far, and the room that is left."""

from collections.abc import Iterator, Sequence
from itertools import islice

from scheduler.policies.balances import Claim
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
        self.waiting: dict[int, int] = {}  # by group
        self.explained: dict[object, Reason] = {}  # most waiting groups are like others
        # By group: on which nodes its next job will find room, and when.
        self.forecasts: dict[int, tuple[Claim, NodeSet, float]] = {}

    @property
    def is_full(self) -> bool:
        return len(self.placements) >= self.most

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
        if own:
            yield from members(own)
            nodes &= ~own
        for tier in shape.tiers if nodes else ():
            yield from members(tier & nodes)

    def find(self, claim: Claim, own: NodeSet = 0) -> Sequence[int]:
        """Nodes for one job, or none."""
        return tuple(islice(self.candidates(claim, own), claim.shape.needs.nodes))

    def place(self, claim: Claim, nodes: Sequence[int]) -> None:
        group, shape = claim.group, claim.shape
        seconds = shape.needs.time_limit_seconds
        devices = []
        for node in nodes:
            gpus: tuple[int, ...] = ()
            if shape.request.gpus:
                gpus = self.index.sites[node].choose_gpus(shape.request.gpus, shape.gpu_memory_mib)
            devices.append(gpus)
            container = ContainerView(
                attempt=0,
                group=group.id,
                booked=shape.request,
                started_at=self.now,
                gpus=gpus,
                ends_by=seconds and self.now + seconds,
                preemptable=False,
            )
            self.index.book(node, shape.amounts, container)
            if node in self.reservations.by_node:
                self.reservations.fence(node)
        self.limits.count(claim.holding, claim.amounts)
        self.placements.append(Placement(group.id, tuple(nodes), tuple(devices)))
        self.waiting[group.id] -= 1
        if not self.waiting[group.id]:
            self.limits.note_satisfied(claim)
