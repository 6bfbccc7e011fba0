"""Why a group still waits. The figures are ones that stay the same while a busy cluster churns."""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from clustermgr.core.units import format_size, plural
from scheduler.policies import obstacles
from scheduler.policies.balances import Claim
from scheduler.policies.board import Board
from scheduler.policies.node_index import PARTITION, NodeIndex
from scheduler.policies.node_sets import NodeSet, set_of
from scheduler.policies.plans import Code, Reason
from scheduler.policies.reservations import Hold
from scheduler.policies.shapes import Shape
from scheduler.policies.snapshot import GroupView
from scheduler.policies.wording import needs_text, tally

NO_SCHEDULER = Reason(Code.NO_SCHEDULER, "an administrator has turned scheduling off")
IN_TURN = Reason(Code.IN_TURN, "there is room, and jobs are being started in turn")
_FOR_WANT_OF_ROOM = (
    Code.NO_ROOM,
    Code.OUTSIDE_USE,
    Code.KEPT_FOR_GPUS,
    Code.RESERVED,
    Code.RESERVING,
)


def explain(board: Board, group: GroupView, shape: Shape, claims: Sequence[Claim]) -> Reason:
    """`claims` are the group's, one for each partition with enough nodes that could hold it."""
    if not claims:
        return _without_nodes(board.index, shape)
    barriers = list(map(board.limits.barrier, claims))
    if not any(barriers):
        return by_room(board, group, shape, claims)
    if any(not barrier and board.find(c) for c, barrier in zip(claims, barriers, strict=True)):
        return IN_TURN
    return next(filter(None, barriers)).reason


def by_room(board: Board, group: GroupView, shape: Shape, claims: Sequence[Claim]) -> Reason:
    """For a group that no limit holds back."""
    usable = with_room = 0
    for claim in claims:
        room = board.with_room(claim)
        if room and board.find(claim):
            return IN_TURN
        usable |= claim.nodes
        with_room |= room
    holds = board.reservations.by_group.get(group.id)
    if holds and holds[0].reservation.nodes:
        reserving = _reserving(board, shape, min(holds, key=lambda hold: hold.start))
        return obstacles.with_advice(reserving, board.index, shape, usable)
    alike = shape.likeness, usable, with_room, board.reservations.nodes
    if (reason := board.explained.get(alike)) is None:
        reason = _without_room(board, shape, usable, with_room)
        reason = board.explained[alike] = obstacles.with_advice(reason, board.index, shape, usable)
    return reason


def with_starts(why: Mapping[int, Reason], starts: Mapping[int, float]) -> dict[int, Reason]:
    """The reasons that gain an expected start."""
    return {
        group: replace(why[group], expected_start=start)
        for group, start in starts.items()
        if group in why and why[group].code in _FOR_WANT_OF_ROOM
    }


def with_preemption(
    board: Board, why: Mapping[int, Reason], observed: Mapping[int, int]
) -> dict[int, Reason]:
    """The reasons that preemption changes. `observed` counts would-be victims by waiting group."""
    changed = {}
    for group, holds in board.reservations.by_group.items():
        if group in why and holds and holds[0].preempts:
            shape = holds[0].claim.shape
            names = board.index.names(set_of(holds[0].reservation.nodes))
            needs = needs_text(shape.needs, shape.request)
            text = f"{needs}; jobs on {names} are being preempted to make room"
            changed[group] = Reason(Code.PREEMPTING, text, _known(holds[0].start, board.now))
    for group, victims in observed.items():
        if group in why and victims:
            would = f"preemption would stop {plural(victims, 'job')}, but is only observing"
            changed[group] = replace(why[group], text=f"{why[group].text}; {would}")
    return changed


def while_evicting(board: Board, shapes: Mapping[int, Shape]) -> dict[int, Reason]:
    """For the groups whose next job waits only for preemptible ones. `shapes` are by group."""
    found = {}
    for group, nodes in {each.group: each.nodes for each in reversed(board.awaited)}.items():
        needs = needs_text(shapes[group].needs, shapes[group].request)
        names = board.index.names(set_of(nodes))
        text = f"{needs}; it starts as soon as preemptible jobs on {names} have stopped"
        found[group] = Reason(Code.PREEMPTING, text)
    return found


def _without_nodes(index: NodeIndex, shape: Shape) -> Reason:
    needs = needs_text(shape.needs, shape.request)
    if not index.all:
        return Reason(Code.NO_NODES, f"{needs}; no node has joined yet")
    if shape.home and not index.where(PARTITION, shape.home):
        return Reason(Code.NO_NODES, f"{needs}; no node has the label {shape.home}")
    usable = sum(shape.usable.values())
    with_disk = shape.with_disk(index, usable)
    counts = [
        *shape.complaints,
        (_short_of_disk(shape), (usable ^ with_disk).bit_count()),
        ("could hold it", with_disk.bit_count()),
    ]
    if with_disk.bit_count() >= shape.needs.nodes:
        return Reason(Code.NO_MATCH, f"{needs}; {tally(counts)}, but they differ in their labels")
    enough = shape.matching.bit_count() >= shape.needs.nodes
    return Reason(Code.NODES_UNAVAILABLE if enough else Code.NO_MATCH, f"{needs}; {tally(counts)}")


def _without_room(board: Board, shape: Shape, nodes: NodeSet, with_room: NodeSet) -> Reason:
    index = board.index
    is_open = board.reservations.open_to(shape, with_room)
    kept = with_room ^ is_open
    full = nodes & ~with_room
    for_gpus = index.free.fitting(shape.amounts, full) if shape.leaves_kept_room else 0
    full ^= for_gpus
    outside = obstacles.in_outside_use(index, shape, full)
    closed = obstacles.with_closed_gpus(index, shape, full ^ outside)
    full ^= outside | closed
    facts = (
        (obstacles.full_text(index, shape, full), full.bit_count()),
        obstacles.closed_text(index, closed),
        obstacles.outside_text(index, outside),
        obstacles.kept_text(index, for_gpus),
        _kept_for(board, kept) if kept else ("", 0),
        ("have room", is_open.bit_count()),
    )
    if shape.last_reason and shape.last_reason[0] == (nodes, facts):
        return shape.last_reason[1]
    usable = sum(shape.usable.values())
    with_disk = shape.with_disk(index, usable)
    avoided = with_disk & ~nodes & set_of(shape.needs.failed_on)
    counts = [
        *shape.complaints,
        (_short_of_disk(shape), (usable ^ with_disk).bit_count()),
        ("are passed over because it failed there", avoided.bit_count()),
        *facts,
    ]
    causes = (
        (Code.OUTSIDE_USE, outside),
        (Code.RESERVED, kept),
        (Code.KEPT_FOR_GPUS, for_gpus),
        (Code.NODES_UNAVAILABLE, closed and not full),
    )
    code = next((code for code, found in causes if found), Code.NO_ROOM)
    reason = Reason(code, f"{needs_text(shape.needs, shape.request)}; {tally(counts)}")
    shape.last_reason = (nodes, facts), reason
    return reason


def _reserving(board: Board, shape: Shape, hold: Hold) -> Reason:
    names = board.index.names(set_of(hold.reservation.nodes))
    needs = needs_text(shape.needs, shape.request)
    text = f"{needs}; room on {names} is being kept for it as jobs there end"
    return Reason(Code.RESERVING, text)


def _kept_for(board: Board, nodes: NodeSet) -> tuple[str, int]:
    count = nodes.bit_count()
    if count > 1:
        return "are reserved for other jobs", count
    holder = board.reservations.by_node[nodes.bit_length() - 1][0].claim.group
    return f"are reserved for job cluster {holder.cluster}", count


def _short_of_disk(shape: Shape) -> str:
    return f"have less than {format_size(shape.needs.disk_mib or 0)} of free disk"


def _known(start: float, now: float) -> float | None:
    return start if now < start < math.inf else None
