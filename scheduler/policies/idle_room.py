"""Lending preemptible jobs the room that is left when every other job has had its turn."""

from collections.abc import Mapping, Sequence

from scheduler.policies import reasons, turns
from scheduler.policies.balance_sheet import BalanceSheet
from scheduler.policies.balances import Claim
from scheduler.policies.board import Board, charge_of
from scheduler.policies.node_sets import NodeSet, set_of
from scheduler.policies.plans import Code, Placement, Reason
from scheduler.policies.shapes import Shape
from scheduler.policies.snapshot import GroupView
from scheduler.policies.wording import needs_text


def lend(
    board: Board, sheets: Mapping[str, BalanceSheet], claims: Mapping[str, list[Claim]]
) -> None:
    """`sheets` hold only preemptible jobs, which take turns among themselves in the usual order."""
    wanted = _wanted(board)
    for partition in sorted(claims):
        root = sheets[partition].root
        turns.line_up([c for c in claims[partition] if board.waiting[c.group.id]], root)
        while not board.is_full and (claim := turns.first(root)):
            is_free = not board.limits.at_own_limit(claim.group)
            if nodes := is_free and board.find_idle(claim, ~wanted):
                _place(board, claim, nodes)
            if nodes and board.waiting[claim.group.id]:
                turns.served(claim)
            else:
                turns.leave(claim, was_served=bool(nodes))


def explain(board: Board, group: GroupView, shape: Shape, claims: Sequence[Claim]) -> Reason:
    if not claims:
        return reasons.explain(board, group, shape, claims)
    if why := board.limits.at_own_limit(group):
        return why
    if board.is_full and any(board.find_idle(claim, ~_wanted(board)) for claim in claims):
        return reasons.IN_TURN
    needs = needs_text(shape.needs, shape.request)
    text = f"{needs}; it is preemptible, and no node that could hold it has so much idle"
    return Reason(Code.IDLE_ROOM, text)


def _wanted(board: Board) -> NodeSet:
    awaited = set_of(node for placement in board.awaited for node in placement.nodes)
    return board.reservations.nodes | awaited


def _place(board: Board, claim: Claim, nodes: Sequence[int]) -> None:
    containers = []
    for node in nodes:
        site = board.index.sites[node]
        containers.append(board.container(claim, node, [*site.containers, *site.yielding]))
        board.index.lend(node, containers[-1])
    claim.holding.charge(charge_of(claim, containers))
    board.limits.count_running(claim.group, 1)
    devices = tuple(container.gpus for container in containers)
    board.placements.append(Placement(claim.group.id, tuple(nodes), devices))
    board.waiting[claim.group.id] -= 1
