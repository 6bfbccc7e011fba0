"""One pass of the scheduler."""

from collections.abc import Container, Mapping, Sequence

from msgspec import Struct

from scheduler.policies import idle_room, preemption, promises, reasons, standbys
from scheduler.policies.balance_sheet import QueueTree
from scheduler.policies.board import Board
from scheduler.policies.config import Configuration, Kind
from scheduler.policies.demand import Demand
from scheduler.policies.limits import Limits
from scheduler.policies.memory import Cache, Memory, PreemptionMemory
from scheduler.policies.placing import Round
from scheduler.policies.plans import Code, Placement, Preemption, Reason
from scheduler.policies.snapshot import Snapshot

# A plan is applied in one transaction, so this bounds how long a newcomer waits for the next.
MAX_PLACEMENTS = 6000


class Plan(Struct, frozen=True, kw_only=True):
    placements: Sequence[Placement]  # in the order in which they were decided
    reasons: Mapping[int, Reason]  # for every group that still has waiting jobs after them
    memory: Memory  # to hand to the next call, whether or not this plan is applied
    more: bool = False  # room is left that this plan could not hand out: plan again at once
    notices: Sequence[Preemption] = ()  # every attempt now under notice; one left out is reprieved
    preemptions: Sequence[Preemption] = ()  # stop these now: their notice has run out
    # For groups that want standbys: the nodes on which one may follow a running sibling.
    standbys: Mapping[int, Container[int]] = {}
    wake_at: float | None = None  # plan again by then, even if nothing changes


def plan(snapshot: Snapshot, memory: Memory | None = None, most: int = MAX_PLACEMENTS) -> Plan:
    """Decide what starts where, what is preempted, and why the rest waits.

    The same snapshot and memory give the same plan. `memory` is that of the last plan, if any.
    """
    memory = memory or Memory()
    cache, configuration = memory.cache, snapshot.configuration
    cache.index.update(snapshot.nodes, snapshot.changed_nodes, configuration.settings.keep_per_gpu)
    groups = [group for group in snapshot.groups if group.waiting > 0]
    if not groups or configuration.settings.kind is Kind.NONE:
        stopped = {group.id: reasons.NO_SCHEDULER for group in groups}
        return Plan(placements=[], reasons=stopped, memory=Memory(cache=cache))

    tree = _tree(configuration, cache)
    shapes = cache.shapes.of(groups, configuration.shared_labels, snapshot.now)
    ordinary, preemptible = (
        Demand(snapshot, tree, cache.index, zip(groups, shapes, strict=True), preemptible=each)
        for each in (False, True)
    )
    board = Board(cache.index, Limits(snapshot, tree, ordinary), snapshot.now, most)
    board.waiting = {group.id: group.waiting for group in groups}

    _serve(board, ordinary, memory)
    why = {
        group.id: reasons.explain(board, group, shape, claims)
        for group, shape, claims in ordinary.waiting
        if board.waiting[group.id]
    }
    starts = promises.expected_starts(board, [claims for *_, claims in ordinary.waiting])
    why |= reasons.with_starts(why, starts)
    allowed: dict[int, Container[int]] = {}
    if not board.is_full:
        for of_partition in ordinary.own.values():
            allowed |= standbys.allowed(board, of_partition)

    reserved = board.reservations.places()
    remembered, due = _preempt(board, ordinary, memory.preemption)
    # Nothing can be placed after preemption, so room that it let go of takes another plan.
    released = not reserved <= board.reservations.places()
    for group, shape, claims in ordinary.waiting if released else ():
        if group.id in why and why[group.id].code in (Code.RESERVED, Code.RESERVING):
            why[group.id] = reasons.by_room(board, group, shape, claims)
    why |= reasons.with_preemption(board, why, remembered.observed)
    if any(hold.preempts for hold in board.reservations):
        allowed = {}  # a standby would take the room of a victim that ended by itself
    if board.awaited:
        why |= reasons.while_evicting(board, {g.id: shape for g, shape, _ in ordinary.waiting})
    if preemptible.waiting:
        why |= _lend_idle_room(board, preemptible)

    for sheet in (*ordinary.values(), *preemptible.values()):
        sheet.close()
    # A job that takes a GPU, and less than was kept beside it, leaves room to those passed over.
    is_cut_short = board.is_full or (cache.index.keep_per_gpu and reasons.IN_TURN in why.values())
    reservations = [hold.reservation for hold in board.reservations]
    return Plan(
        placements=board.placements,
        reasons=why,
        memory=Memory(reservations, remembered, cache, board.awaited),
        more=bool(why) and (released or bool(is_cut_short and board.placements)),
        notices=remembered.notices,
        preemptions=[*due, *board.evictions.by_attempt.values()],
        standbys=allowed,
        wake_at=remembered.next_round or None,
    )


def _tree(configuration: Configuration, cache: Cache) -> QueueTree:
    tree, totals = cache.tree, cache.index.totals
    if tree is None or tree.configuration is not configuration or tree.totals != totals:
        tree = cache.tree = QueueTree(configuration, totals)
    return tree


def _serve(board: Board, demand: Demand, memory: Memory) -> None:
    # Before any partition is served, since a maximum may hold over all of them.
    preempting = {each.group for each in memory.reservations if each.preempts_at is not None}
    for of_partition in demand.own.values() if preempting else ():
        for claim in of_partition:
            if claim.group.id in preempting:
                board.limits.keep_for(claim)
    for by_partition in (demand.own, demand.borrowing):
        for partition in sorted(by_partition):
            Round(board, demand[partition], by_partition[partition]).run(memory)


def _lend_idle_room(board: Board, demand: Demand) -> dict[int, Reason]:
    """Return why the rest waits."""
    for by_partition in (demand.own, demand.borrowing):
        idle_room.lend(board, demand, by_partition)
    return {
        group.id: idle_room.explain(board, group, shape, claims)
        for group, shape, claims in demand.waiting
        if board.waiting[group.id]
    }


def _preempt(
    board: Board, demand: Demand, last: PreemptionMemory
) -> tuple[PreemptionMemory, list[Preemption]]:
    settings = demand.tree.configuration.settings
    if not settings.preemption.enabled or settings.kind is Kind.FIFO:
        for hold in [hold for hold in board.reservations if hold.preempts]:
            board.reservations.drop(hold)
        return PreemptionMemory(), []
    if board.now < last.next_round or board.is_full:
        return last, []
    # Room that is owed comes before room that was only waited for. Who that was can differ from
    # one round to the next, and notices would be given and withdrawn for ever.
    board.limits.keep_nothing()
    return preemption.run_round(board, demand, demand.own, last, settings.preemption)
