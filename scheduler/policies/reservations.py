"""Room kept for jobs that smaller ones would overtake for ever, and what may still go there.

A reservation fences off only what its job needs. Another job may start on the node if it fits
in the rest, or if its time limit ends before the reserved job could start (backfill).
A share of a GPU counts as the whole card here, since it would keep that from falling free.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from scheduler.policies import forecast
from scheduler.policies.balances import Claim
from scheduler.policies.cards import GpuWish
from scheduler.policies.memory import Reservation
from scheduler.policies.node_index import NodeIndex
from scheduler.policies.node_sets import Levels, NodeSet, Rooms, members, set_of
from scheduler.policies.shapes import Shape
from scheduler.policies.sites import Site
from scheduler.policies.snapshot import Vector
from scheduler.policies.vectors import CPUS, GPUS, MEMORY, NOTHING, add, covers, plus

MAX_RESERVATIONS = 50
# Of the nodes that a job could use, at most one in this many is reserved, or one if they are few.
NODES_PER_RESERVATION = 10
# A reservation moves to a better node, if there is one, this often.
REVIEW_SECONDS = 10


class Hold:
    """A reservation in force."""

    def __init__(self, claim: Claim, reservation: Reservation, start: float) -> None:
        self.claim, self.reservation = claim, reservation
        self.start = start  # infinite if not known

    @property
    def preempts(self) -> bool:
        return self.reservation.preempts_at is not None


class Reservations:
    def __init__(self, index: NodeIndex, now: float) -> None:
        self._index, self._now = index, now
        self.by_group: dict[int, list[Hold]] = defaultdict(list)
        self.by_node: dict[int, list[Hold]] = {}
        self.nodes: NodeSet = 0
        self.count = 0  # but for those that preempt
        self._spare = Rooms()
        self._spare_on: dict[int, Vector] = {}
        self._seconds_left = Levels()

    def __iter__(self) -> Iterator[Hold]:
        return (hold for holds in self.by_group.values() for hold in holds)

    def places(self) -> set[tuple[int, tuple[int, ...]]]:
        """Each group that holds a reservation, with its nodes."""
        return {(hold.reservation.group, hold.reservation.nodes) for hold in self}

    def awaited_gpus(self, node: int) -> set[int]:
        """The cards that the jobs for which a node is reserved could use."""
        if node not in self.by_node or not (cards := self._index.sites[node].cards):
            return set()
        wishes = [wish for hold in self.by_node[node] if (wish := hold.claim.shape.gpus)]
        return {gpu.index for gpu in cards.usable for wish in wishes if wish.suits(gpu)}

    def open_to(self, shape: Shape, nodes: NodeSet) -> NodeSet:
        """Those of the nodes on which such a job would delay no reserved one."""
        reserved = nodes & self.nodes
        if not reserved:
            return nodes
        if wish := shape.gpus:
            allowed = set_of(n for n in members(reserved) if self._spares(n, shape.amounts, wish))
        else:
            allowed = self._spare.fitting(shape.amounts, reserved)
        if seconds := shape.needs.time_limit_seconds:
            allowed |= self._seconds_left.at_least(seconds) & reserved
        return nodes ^ reserved | allowed

    def _spares(self, node: int, amounts: Vector, wish: GpuWish) -> bool:
        """Whether a reserved node can spare the room for a job with GPUs."""
        site, spare = self._index.sites[node], self._spare_on[node]
        shapes = [hold.claim.shape for hold in self.by_node[node]]
        if site.keep and not any(shape.gpus for shape in shapes):
            # What is kept beside its cards was never the reserved job's to have.
            amounts = [max(0, each) for each in plus(amounts, site.keep, -amounts[GPUS])]
        if not covers(spare, (amounts[CPUS], amounts[MEMORY], 0)):
            return False
        if site.cards and any(shape.is_particular for shape in shapes):
            if site.view.facts.picks_gpus:
                return False
            offered = {index for *_, index in site.cards.offers(wish, site.containers)}
            return len(offered - self.awaited_gpus(node)) >= wish.cards
        return spare[GPUS] >= wish.cards or not any(shape.gpus for shape in shapes)

    def reserve(self, claim: Claim, favoured: NodeSet = 0) -> Hold | None:
        """Keep the nodes that will have room soonest, unless too many are kept already."""
        if not favoured and self._too_many(claim):
            return None
        among = self._index.attainable.fitting(claim.shape.amounts, claim.nodes & ~self.nodes)
        best = forecast.soonest(
            self._index, claim, among, self._now, favoured, lambda site: _could_gain(claim, site)
        )
        if not best:
            return None
        nodes = tuple(sorted(node for _, node in best))
        return self.add(claim, Reservation(claim.group.id, claim.partition, nodes, self._now))

    def _too_many(self, claim: Claim) -> bool:
        taken = claim.nodes & self.nodes
        if taken.bit_count() < max(1, claim.nodes.bit_count() // NODES_PER_RESERVATION):
            return False
        # Those who wait for the one node with GPUs must not keep others from reserving the rest.
        holders = (self.by_node[node][0].claim for node in members(taken))
        return any(holder.nodes & claim.nodes == claim.nodes for holder in holders)

    def restore(self, claim: Claim, reservation: Reservation) -> Hold | None:
        nodes = set_of(reservation.nodes)
        still_fit = (
            self._index.attainable.fitting(claim.shape.amounts, nodes & claim.nodes) == nodes
        )
        if reservation.preempts_at is not None:
            return self.add(claim, reservation) if still_fit else None
        if nodes & self.nodes:
            return None
        if nodes and not (still_fit and self._now < reservation.chosen_at + REVIEW_SECONDS):
            return self.reserve(claim, favoured=nodes)
        return self.add(claim, reservation)

    def add(self, claim: Claim, reservation: Reservation) -> Hold:
        sites = [self._index.sites[node] for node in reservation.nodes]
        start = reservation.preempts_at
        if start is None:
            times = (forecast.room_at(site, claim, self._now) for site in sites)
            start = max(times, default=math.inf)
        hold = Hold(claim, reservation, start)
        self.by_group[claim.group.id].append(hold)
        self.count += not hold.preempts
        claim.holding.reserve(claim.amounts)
        for node in reservation.nodes:
            self.by_node.setdefault(node, []).append(hold)
            self.nodes |= 1 << node
            self.fence(node)
        return hold

    def drop(self, hold: Hold) -> None:
        self.by_group[hold.claim.group.id].remove(hold)
        self.count -= not hold.preempts
        hold.claim.holding.reserve(hold.claim.amounts, -1)
        for node in hold.reservation.nodes:
            self.by_node[node].remove(hold)
            if self.by_node[node]:
                self.fence(node)
            else:
                del self.by_node[node]
                self.nodes ^= 1 << node

    def fence(self, node: int) -> None:
        """Work out again what others may have of a reserved node."""
        site, holds = self._index.sites[node], self.by_node[node]
        start = holds[0].start
        # Only preemption shares a node between reservations, and its wait is too short to fill.
        known = start < math.inf and not holds[0].preempts
        spare = list(forecast.free_at(site, start) if known else site.free)
        if any(hold.claim.shape.leaves_kept_room for hold in holds):
            spare = list(site.less_kept(spare))
        for hold in holds:
            add(spare, hold.claim.shape.amounts, -1)
        has_room = site.free[CPUS] > 0
        self._spare_on[node] = spare if has_room else NOTHING
        self._spare.set(node, self._spare_on[node])
        self._seconds_left.set(node, int(start - self._now) if known and has_room else 0)


def _could_gain(claim: Claim, site: Site) -> bool:
    """Whether others' jobs are in the way. When one of its own ends, a group needs no help."""
    shape = claim.shape
    own = [container for container in site.containers if container.group == claim.group.id]
    room = plus(site.attainable, shape.amounts, -len(own))
    return site.would_hold(shape.amounts, shape.gpus, room, own)
