"""One pass of the scheduler."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence

from msgspec import Struct

from scheduler.policies import preemption, promises, reasons, standbys
from scheduler.policies.balance_sheet import BalanceSheet, PastUse, QueueTree
from scheduler.policies.balances import Claim
from scheduler.policies.board import Board
from scheduler.policies.config import Kind
from scheduler.policies.limits import Limits
from scheduler.policies.memory import Cache, Memory, PreemptionMemory
from scheduler.policies.node_index import PARTITION, UNAVAILABILITY
from scheduler.policies.placing import Round
from scheduler.policies.plans import Code, Placement, Preemption, Reason
from scheduler.policies.shapes import Shape
from scheduler.policies.snapshot import GroupView, Snapshot

# A plan is applied in one transaction, so this bounds how long a newcomer waits for the next.
MAX_PLACEMENTS = 4000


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
    cache.index.update(snapshot.nodes, snapshot.changed_nodes)
    groups = [group for group in snapshot.groups if group.waiting > 0]
    if not groups or configuration.settings.kind is Kind.NONE:
        stopped = {group.id: reasons.NO_SCHEDULER for group in groups}
        return Plan(placements=[], reasons=stopped, memory=Memory(cache=cache))

    shapes = cache.shapes.of(groups, configuration.shared_labels, snapshot.now)
    sheets = _BalanceSheets(snapshot, cache)
    claims = [_claims(group, shape, sheets) for group, shape in zip(groups, shapes, strict=True)]
    own, borrowing = _by_partition(claims)
    board = Board(cache.index, Limits(snapshot, sheets.tree, sheets), snapshot.now, most)
    board.waiting = {group.id: group.waiting for group in groups}

    # Before any partition is served, since a maximum may hold over all of them.
    preempting = {each.group for each in memory.reservations if each.preempts_at is not None}
    for of_partition in own.values() if preempting else ():
        for claim in of_partition:
            if claim.group.id in preempting:
                board.limits.keep_for(claim)

    for by_partition in (own, borrowing):
        for partition in sorted(by_partition):
            earlier = [each for each in memory.reservations if each.partition == partition]
            Round(board, sheets[partition], by_partition[partition]).run(earlier)

    why = {
        group.id: reasons.explain(board, group, shape, its_claims)
        for group, shape, its_claims in zip(groups, shapes, claims, strict=True)
        if board.waiting[group.id]
    }
    why |= reasons.with_starts(why, promises.expected_starts(board, claims))
    allowed: dict[int, Container[int]] = {}
    if not board.is_full:
        for of_partition in own.values():
            allowed |= standbys.allowed(board, of_partition)

    reserved = board.reservations.places()
    remembered, due = _preempt(board, sheets, own, memory.preemption)
    # Nothing can be placed after preemption, so room that it let go of takes another plan.
    released = not reserved <= board.reservations.places()
    for group, shape, its_claims in zip(groups, shapes, claims, strict=True) if released else ():
        if group.id in why and why[group.id].code in (Code.RESERVED, Code.RESERVING):
            why[group.id] = reasons.by_room(board, group, shape, its_claims)
    why |= reasons.with_preemption(board, why, remembered.observed)
    if any(hold.preempts for hold in board.reservations):
        allowed = {}  # a standby would take the room of a victim that ended by itself

    for sheet in sheets.values():
        sheet.close()
    return Plan(
        placements=board.placements,
        reasons=why,
        memory=Memory([hold.reservation for hold in board.reservations], remembered, cache),
        more=(board.is_full or released) and bool(why),
        notices=remembered.notices,
        preemptions=due,
        standbys=allowed,
        wake_at=remembered.next_round or None,
    )


def _preempt(
    board: Board,
    sheets: "_BalanceSheets",
    claims: Mapping[str, Sequence[Claim]],
    last: PreemptionMemory,
) -> tuple[PreemptionMemory, list[Preemption]]:
    settings = sheets.tree.configuration.settings
    if not settings.preemption.enabled or settings.kind is Kind.FIFO:
        for hold in [hold for hold in board.reservations if hold.preempts]:
            board.reservations.drop(hold)
        return PreemptionMemory(), []
    if board.now < last.next_round or board.is_full:
        return last, []
    # Room that is owed comes before room that was only waited for. Who that was can differ from
    # one round to the next, and notices would be given and withdrawn for ever.
    board.limits.keep_nothing()
    return preemption.run_round(board, sheets, claims, last, settings.preemption)


class _BalanceSheets(dict[str, BalanceSheet]):
    """A balance sheet for each partition that is used or asked for."""

    def __init__(self, snapshot: Snapshot, cache: Cache) -> None:
        self.index, tree = cache.index, cache.tree
        is_current = (
            tree is not None
            and tree.configuration is snapshot.configuration
            and tree.totals == self.index.totals
        )
        if tree is None or not is_current:
            tree = cache.tree = QueueTree(snapshot.configuration, self.index.totals)
        self.tree = tree
        self._past = PastUse(snapshot, tree.totals)
        for group in snapshot.groups:
            for partition in group.used:
                self[partition].holding(group)

    def __missing__(self, partition: str) -> BalanceSheet:
        nodes = self.index.where(PARTITION, partition) & self.index.where(UNAVAILABILITY, "")
        sheet = self[partition] = BalanceSheet(self.tree, partition, nodes, self._past)
        return sheet


def _claims(group: GroupView, shape: Shape, sheets: _BalanceSheets) -> list[Claim]:
    claims = []
    for partition, usable in shape.usable.items():
        nodes = shape.with_disk(sheets.index, usable)
        if group.waits_for_another_node:
            nodes &= ~shape.to_avoid(sheets.index)
        if nodes and (shape.needs.nodes == 1 or nodes.bit_count() >= shape.needs.nodes):
            claim = Claim(sheets[partition].holding(group), shape, partition, nodes)
            if sheets.tree.counts_demand:
                claim.holding.ask(claim.amounts, group.waiting)
            claims.append(claim)
    return claims


def _by_partition(
    claims: Sequence[Sequence[Claim]],
) -> tuple[Mapping[str, list[Claim]], Mapping[str, list[Claim]]]:
    """The claims of each partition's own jobs, and of those that would borrow it."""
    own: dict[str, list[Claim]] = defaultdict(list)
    borrowing: dict[str, list[Claim]] = defaultdict(list)
    for of_group in claims:
        for claim in of_group:
            (own if claim.partition == claim.shape.home else borrowing)[claim.partition].append(
                claim
            )
    return own, borrowing
