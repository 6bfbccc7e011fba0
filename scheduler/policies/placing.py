"""Handing out the free room of one partition, a job at a time, to whoever is next."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from scheduler.policies import forecast, turns
from scheduler.policies.balance_sheet import BalanceSheet
from scheduler.policies.balances import Claim, QueueBalance
from scheduler.policies.board import Board
from scheduler.policies.limits import Barrier
from scheduler.policies.memory import Memory, Reservation
from scheduler.policies.node_sets import NodeSet, set_of
from scheduler.policies.plans import Code
from scheduler.policies.reservations import MAX_RESERVATIONS, Hold
from scheduler.policies.vectors import covers

# How many groups at the head of the line are told when they may expect to start.
FORECASTS = 8
# Past this many nodes that have filled since a search began, a new one is cheaper.
NODES_TRIED = 6


class _Search:
    """A walk over the nodes that had room when it began, best first."""

    node: int | None = None

    def begin(self, nodes: Iterator[int]) -> None:
        self._nodes = nodes
        self.advance()

    def advance(self) -> None:
        self.node = next(self._nodes, None)


class Round:
    """One set of claims on one partition: its own jobs first, and later those that may borrow."""

    def __init__(self, board: Board, sheet: BalanceSheet, claims: Sequence[Claim]) -> None:
        self._board, self._sheet, self._claims = board, sheet, claims
        self._reservations = board.reservations
        self._without_room: list[Claim] = []  # in the order in which they had their turn
        self._not_overtaken: list[Claim] = []  # those of them that have not tried to reserve
        self._their_nodes: NodeSet = 0
        self._over_user_limit: dict[QueueBalance, list[Claim]] = defaultdict(list)
        self._searches: dict[object, _Search] = defaultdict(_Search)
        self._search_of: dict[Claim, _Search] = {}
        self._served: set[QueueBalance] = set()

    def run(self, memory: Memory) -> None:
        board, root, partition = self._board, self._sheet.root, self._sheet.partition
        board.limits.note_wanting(self._claims)
        if memory.awaited:
            self._resume(memory)
        if remembered := [each for each in memory.reservations if each.partition == partition]:
            self._honour(remembered)
        claims = [claim for claim in self._claims if board.waiting[claim.group.id]]
        if not claims:
            return
        nodes = self._sheet.nodes
        # Once nothing has room for the least that any claim asks, the rest need no turn.
        least = list(map(min, zip(*(claim.shape.amounts for claim in claims), strict=True)))
        if board.index.timed & nodes or board.index.free.fitting(least, nodes):
            turns.line_up(claims, root)
        while not board.is_full and (claim := turns.first(root)):
            if self._take_turn(claim):
                continue
            forecasts = FORECASTS if board.index.timed & nodes else 0
            if len(self._without_room) >= forecasts and not board.index.free.fitting(least, nodes):
                break
        turns.line_up((), root)
        if board.index.timed & nodes:
            self._forecast()

    def _take_turn(self, claim: Claim) -> bool:
        """Return whether a job was placed."""
        board = self._board
        barrier = board.limits.barrier(claim)
        nodes = () if barrier else self._find_without_overtaking(claim)
        if nodes:
            board.place(claim, nodes)
            self._served.add(claim.leaf)
            if board.waiting[claim.group.id]:
                turns.served(claim)
                return True
        elif barrier:
            self._stop_at(barrier, claim)
        else:
            self._without_room.append(claim)
            if claim.may_reserve:
                self._not_overtaken.append(claim)
                self._their_nodes |= claim.nodes
        turns.leave(claim, was_served=bool(nodes))
        if not claim.leaf.line and claim.leaf in self._served:
            # A user's limit rises as the others in the queue are served.
            self._served.remove(claim.leaf)
            for parked in self._over_user_limit.pop(claim.leaf, ()):
                turns.join(parked)
        return bool(nodes)

    def _find_without_overtaking(self, claim: Claim) -> Sequence[int]:
        """Find room, once those ahead that could use it have had the chance to reserve.

        Reserving no sooner leaves a cluster of like jobs with no reservations at all.
        """
        board = self._board
        while (nodes := self._find(claim)) and self._their_nodes:
            chosen = set_of(nodes)
            if not chosen & self._their_nodes:
                break
            ahead, self._not_overtaken, self._their_nodes = self._not_overtaken, [], 0
            for other in ahead:
                if self._reservations.count >= MAX_RESERVATIONS:
                    break
                if not other.nodes & chosen:
                    self._not_overtaken.append(other)
                    self._their_nodes |= other.nodes
                elif self._wants_another(other) and (hold := self._reservations.reserve(other)):
                    self._guard(hold)
            if board.limits.barrier(claim):
                return ()
        return nodes

    def _find(self, claim: Claim) -> Sequence[int]:
        """Room only shrinks in a round, so a search goes on from where a like one stopped."""
        board, shape = self._board, claim.shape
        if shape.needs.nodes > 1 or board.index.lending:
            return board.find(claim)
        if shape.is_particular:
            return self._beside_last_share(claim) or board.find(claim)
        if (search := self._search_of.get(claim)) is None:
            # Not by shape: each Unix account has its own, though most could use the same nodes.
            wish = shape.amounts, shape.needs.time_limit_seconds, claim.nodes, *shape.tiers
            search = self._search_of[claim] = self._searches[wish]
        for _ in range(NODES_TRIED):
            node = search.node
            if node is None or node in self._reservations.by_node:
                break
            site = board.index.sites[node]
            if covers(site.unkept if site.keep and not shape.gpus else site.free, shape.amounts):
                return (node,)
            search.advance()
        search.begin(board.candidates(claim))
        return () if search.node is None else (search.node,)

    def _beside_last_share(self, claim: Claim) -> Sequence[int]:
        """A share mostly fits where the last job went, which saves a third of a plan's time."""
        board, shape = self._board, claim.shape
        if not (board.placements and shape.gpus and shape.gpus.share_mib):
            return ()
        node = board.placements[-1].nodes[0]
        site, best = board.index.sites[node], shape.tiers[0] & claim.nodes
        is_open = best >> node & 1 and node not in self._reservations.by_node
        fits = is_open and covers(site.free, shape.amounts) and site.has_shared_gpu(shape.gpus)
        return (node,) if fits else ()

    def _wants_another(self, claim: Claim) -> bool:
        group = claim.group
        holds = len(self._reservations.by_group.get(group.id, ()))
        if not holds:
            return True
        return holds < self._board.waiting[group.id] and group.max_running is None

    def _stop_at(self, barrier: Barrier, claim: Claim) -> None:
        if barrier.reason.code is Code.USER_LIMIT:
            self._over_user_limit[claim.leaf].append(claim)
        elif keeper := barrier.kept_for:
            if not self._reservations.by_group.get(keeper.group.id):
                self._hold_place(keeper)
        else:
            self._keep_maximum(barrier, claim)

    def _keep_maximum(self, barrier: Barrier, claim: Claim) -> bool:
        """Have what is left under a maximum kept for the claim, if it is the first to need that."""
        maximum = barrier.maximum
        if maximum and barrier.may_lift and not maximum.kept_for and self._is_starving(claim):
            maximum.kept_for = claim
            return True
        return False

    def _hold_place(self, claim: Claim) -> None:
        now = self._board.now
        self._reservations.add(claim, Reservation(claim.group.id, claim.partition, (), now))

    def _guard(self, hold: Hold) -> None:
        """A reserved node is no use if others fill the queue in the meantime."""
        if self._is_starving(hold.claim):
            self._board.limits.keep_for(hold.claim, hold.start if hold.start < math.inf else None)

    def _is_starving(self, claim: Claim) -> bool:
        """A group with a running job gets the room it needs when that job ends."""
        group = claim.group
        return (
            claim.may_reserve
            and not group.running
            and self._board.waiting[group.id] == group.waiting
        )

    def _resume(self, memory: Memory) -> None:
        """Jobs that wait for preemptible ones to end keep their room, or take some that is idle."""
        board, by_group = self._board, {claim.group.id: claim for claim in self._claims}
        wanted = set_of(node for each in memory.awaited for node in each.nodes)
        wanted |= set_of(node for each in memory.reservations for node in each.nodes)
        for placement in memory.awaited:
            claim, own = by_group.get(placement.group), set_of(placement.nodes)
            if not (claim and board.waiting[claim.group.id]) or board.limits.barrier(claim):
                continue
            if board.with_room(claim) & own == own:
                nodes = board.find_idle(claim, own | ~wanted) or placement.nodes
                board.place(claim, nodes, placement)

    def _honour(self, remembered: Sequence[Reservation]) -> None:
        """Put earlier reservations back in force, and start the jobs whose room has come."""
        board, reservations = self._board, self._reservations
        for hold in list(self._restore(remembered)):
            claim = hold.claim
            barrier = board.limits.barrier(claim)
            own = set_of(hold.reservation.nodes)
            if not board.waiting[claim.group.id]:
                reservations.drop(hold)
            elif barrier and hold.preempts:
                continue  # its victims may be what fills the queue
            elif barrier:
                reservations.drop(hold)
                if self._keep_maximum(barrier, claim):
                    self._hold_place(claim)
            elif not board.is_full and (nodes := board.find(claim, own)):
                reservations.drop(hold)
                board.place(claim, nodes)
            elif own:
                self._guard(hold)
            else:
                reservations.drop(hold)
                if on_nodes := reservations.reserve(claim):
                    self._guard(on_nodes)

    def _restore(self, remembered: Sequence[Reservation]) -> Iterator[Hold]:
        by_group = {claim.group.id: claim for claim in self._claims}
        urgent: dict[object, int] = {}  # the highest priority in each user's or queue's line
        for each in self._claims:
            line, priority = each.holding.cluster.parent, each.group.priority
            if urgent.setdefault(line, priority) < priority:
                urgent[line] = priority
        for reservation in sorted(remembered, key=lambda each: each.preempts_at is None):
            claim = by_group.get(reservation.group)
            if claim is None or not claim.may_reserve:
                continue
            holds = self._reservations.by_group.get(reservation.group, ())
            # A job of higher priority goes first. If that cannot start, this one reserves again.
            outranked = claim.group.priority < urgent[claim.holding.cluster.parent]
            if len(holds) >= claim.group.waiting or (outranked and not reservation.preempts_at):
                continue
            if hold := self._reservations.restore(claim, reservation):
                yield hold

    def _forecast(self) -> None:
        """For those at the head of the line. `promises` decides which of them are told."""
        board = self._board
        spoken_for = self._reservations.nodes
        for claim in self._without_room[:FORECASTS]:
            nodes = board.index.attainable.fitting(claim.shape.amounts, claim.nodes & ~spoken_for)
            if best := nodes and forecast.soonest(board.index, claim, nodes, board.now):
                chosen = set_of(node for _, node in best)
                board.forecasts.setdefault(claim.group.id, (claim, chosen, best[-1][0]))
                spoken_for |= chosen
