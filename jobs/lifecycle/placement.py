"""Giving waiting jobs their attempts and containers."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import F
from msgspec import Struct

from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from clustermgr.web.queries import ID_IN_IDS, Compiled
from jobs import sql
from jobs.lifecycle.ledger import Ledger
from jobs.lifecycle.stages import Stage
from jobs.models import GpuLease
from nodes.models import Node

_LOCK_RUNNING_NODES = Compiled(
    Node.objects.select_for_update(no_key=True)
    .filter(ID_IN_IDS, state=NodeState.RUNNING.value)
    .order_by("pk")
    .values_list(
        "pk", "version", *(F(name) - F(f"booked_{name}") for name in Resources.__struct_fields__)
    )
)
Cards = defaultdict[tuple[int, int], list[int | None]]  # by node and index, each lease's share


class Seat(NamedTuple):
    """Where one container goes."""

    node_id: int
    gpu_indexes: tuple[int, ...] = ()
    gpu_memory_mib: int = 0  # all of the one card's, for a share of it


class Start(NamedTuple):
    """A group's next waiting job is to run in these seats, one per rank."""

    cluster_id: int
    group_id: int
    request: Resources
    seats: Sequence[Seat]
    standby: bool = False
    gpu_share_mib: int | None = None


class _NewContainer(Struct, kw_only=True, omit_defaults=True, gc=False):
    """A row for `sql.INSERT_CONTAINERS`."""

    attempt_id: int
    rank: int
    node_id: int
    node_version: int
    cpus: int
    memory_mib: int
    gpus: int
    standby: bool
    gpu_indexes: tuple[int, ...] = ()
    gpu_share_mib: int | None = None
    gpu_fraction: float | None = None


def place(ledger: Ledger, starts: Sequence[Start]) -> int:
    """Make the starts that are still possible, and return how many those were.

    The plan was made without locks. A node may have been drained or shrunk since, and a
    group's jobs removed; such starts are dropped, and the next pass sees why.
    """
    room, versions = _lock_nodes({seat.node_id for start in starts for seat in start.seats})
    cards = _leased_cards(starts)
    possible = [
        each
        for each in starts
        if each.cluster_id in ledger.clusters and _lease(cards, each) and _claim(room, each)
    ]
    # Real starts get a group's first jobs, and its standbys the ones behind them.
    made = _take_jobs(ledger, possible, standby=False) + _take_jobs(ledger, possible, standby=True)
    _add_containers(ledger, made, versions)
    counts = Counter((start.cluster_id, start.group_id, start.standby) for _, start in made)
    for (cluster_id, group_id, standby), count in counts.items():
        stage = Stage.STANDBY if standby else Stage.RUNNING
        ledger.move(cluster_id, group_id, Stage.WAITING, stage, count)
    return len(made)


def _take_jobs(ledger: Ledger, starts: list[Start], *, standby: bool) -> list[tuple[int, Start]]:
    """Pair starts with new attempts of their groups' next jobs, as far as those last."""
    by_group: dict[int, deque[Start]] = {}
    for start in starts:
        if start.standby == standby:
            by_group.setdefault(start.group_id, deque()).append(start)
    if not by_group:
        return []
    wanted = sql.as_json({group_id: len(alike) for group_id, alike in by_group.items()})
    taken = sql.run(sql.TAKE_WAITING_JOBS, wanted=wanted, standby=standby, now=ledger.now)
    return [(attempt_id, by_group[group_id].popleft()) for group_id, attempt_id in taken]


def _lock_nodes(ids: set[int]) -> tuple[dict[int, Resources], dict[int, int]]:
    """The free room and version of those nodes that still take work."""
    nodes = _LOCK_RUNNING_NODES.all(ids=sql.as_array(ids))
    return {pk: Resources(*room) for pk, _, *room in nodes}, {row[0]: row[1] for row in nodes}


def _leased_cards(starts: Sequence[Start]) -> Cards:
    nodes = {seat.node_id for start in starts for seat in start.seats if seat.gpu_indexes}
    cards: Cards = defaultdict(list)
    if nodes:
        leases = GpuLease.objects.filter(node__in=nodes).values_list("node", "index", "share_mib")
        for node_id, index, share_mib in leases:
            cards[node_id, index].append(share_mib)
    return cards


def _lease(cards: Cards, start: Start) -> bool:
    """A card has one holder of all of it, or shares that fit in its memory."""
    wanted = [(seat, cards[seat.node_id, at]) for seat in start.seats for at in seat.gpu_indexes]
    for seat, held in wanted:
        if start.gpu_share_mib is None or None in held:
            if held:
                return False
        elif sum(filter(None, held)) + start.gpu_share_mib > seat.gpu_memory_mib:
            return False
    for _, held in wanted:
        held.append(start.gpu_share_mib)
    return True


def _claim(room: dict[int, Resources], start: Start) -> bool:
    for seat in start.seats:
        left = room.get(seat.node_id)
        if left is None or not (start.standby or start.request.fits_in(left)):
            return False
    for seat in () if start.standby else start.seats:
        room[seat.node_id] -= start.request
    return True


def _add_containers(
    ledger: Ledger, made: list[tuple[int, Start]], versions: dict[int, int]
) -> None:
    rows = []
    for attempt_id, start in made:
        request, share = start.request, start.gpu_share_mib
        for rank, (node_id, indexes, card_mib) in enumerate(start.seats):
            row = _NewContainer(
                attempt_id=attempt_id,
                rank=rank,
                node_id=node_id,
                node_version=versions[node_id] + 1,  # once the ledger has closed
                cpus=request.cpus,
                memory_mib=request.memory_mib,
                gpus=request.gpus,
                standby=start.standby,
                gpu_indexes=indexes,
                gpu_share_mib=share,
                gpu_fraction=share and share / card_mib,
            )
            rows.append(row)
            if not start.standby:
                ledger.book(node_id, request, 1)
    if rows:
        sql.run(sql.INSERT_CONTAINERS, rows=sql.as_json(rows))
    for node_id in {row.node_id for row in rows}:
        ledger.tell(node_id)
