"""By when a group's next job will have started. A time is given only if it will be kept.

Time limits say when its room will be free. It must also be sure of getting that room, whatever
the jobs that wait now go on to do. Only new work, or a node that fails, can make it later.
"""

import math
from collections.abc import Iterator, Sequence

from scheduler.policies.balances import Claim, Key
from scheduler.policies.board import Board
from scheduler.policies.node_sets import NodeSet, set_of
from scheduler.policies.ordering import oldest_first
from scheduler.policies.vectors import covers


def expected_starts(board: Board, claims: Sequence[Sequence[Claim]]) -> dict[int, float]:
    """By group. `claims` are those of each group that had waiting jobs."""
    hopes = [hope for hope in _hopes(board) if board.now < hope[2] < math.inf]
    if not hopes:
        return {}
    waiting = [claim for own in claims for claim in own if board.waiting[claim.group.id]]
    return {
        claim.group.id: start
        for claim, nodes, start, is_reserved in hopes
        if not any(
            _could_delay(board, other, claim, nodes, is_reserved)
            for other in waiting
            if other.group is not claim.group
        )
    }


def _hopes(board: Board) -> Iterator[tuple[Claim, NodeSet, float, bool]]:
    for group, (claim, nodes, start) in board.forecasts.items():
        if not board.reservations.by_group.get(group) and not nodes & board.reservations.nodes:
            yield claim, nodes, start, False
    for holds in board.reservations.by_group.values():
        if holds and (hold := min(holds, key=lambda hold: hold.start)).reservation.nodes:
            yield hold.claim, set_of(hold.reservation.nodes), hold.start, True


def _could_delay(
    board: Board, other: Claim, claim: Claim, nodes: NodeSet, is_reserved: bool
) -> bool:
    if board.limits.are_shared(claim, other):
        return True
    if not other.nodes & nodes:
        return False
    if claim.partition != claim.shape.home and other.partition == other.shape.home:
        return True  # a label's own jobs go before those that borrow its nodes
    is_same_line = claim.holding.cluster.parent is other.holding.cluster.parent
    if is_reserved:
        return is_same_line and other.group.priority > claim.group.priority
    # Every other order changes as jobs end.
    is_fixed = is_same_line and not claim.leaf.has_users
    if not is_fixed or claim.shape.needs.nodes > 1:
        return True
    if _place_in_line(other) < _place_in_line(claim):
        # Its one job takes the room foreseen for it or else ours, which leaves us the other.
        is_one = board.waiting[other.group.id] == 1 and other.group.id in board.forecasts
        return not (is_one and other.shape is claim.shape)
    # One that is smaller in any way may find room first.
    ours, theirs = claim.shape, other.shape
    if ours.gpus != theirs.gpus and (ours.is_particular or board.index.keep_per_gpu):
        return True
    return not covers(theirs.amounts, ours.amounts)


def _place_in_line(claim: Claim) -> tuple[Key, Key]:
    return oldest_first(claim.holding.cluster), claim.key
