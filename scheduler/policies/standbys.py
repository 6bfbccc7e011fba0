"""Where a group may keep a slot by having its next job wait on the node.

That skips the scheduler, so it is allowed only where the scheduler would have chosen the same:
where, with one job fewer, the group would be ahead of every other that could use the node.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from operator import or_

from scheduler.policies.balances import Balance, Claim, Key
from scheduler.policies.board import Board
from scheduler.policies.matching import Probe
from scheduler.policies.node_sets import Nodes, NodeSet, set_of
from scheduler.policies.plans import Code
from scheduler.policies.vectors import covers

_PER_CLUSTER = (
    *(Code.CLUSTER_MAX_RUNNING, Code.QUEUE_MAX_RUNNING, Code.USER_MAX_RUNNING),
    *(Code.USER_CAP, Code.SHARED_LIMIT),
)
_STARTS_JOBS_ITSELF = Probe(lambda node: not node.facts.picks_machines)


def allowed(board: Board, claims: Sequence[Claim]) -> dict[int, Nodes]:
    """`claims` are those of one partition's own jobs."""
    waiting = [claim for claim in claims if board.waiting[claim.group.id]]
    askers = [claim for claim in waiting if _could_have_standbys(claim)]
    if caps := board.limits.caps:  # a slot that it kept would keep its owner's other jobs capped
        askers = [c for c in askers if caps.held_back[c.group.user] <= {c.group.id}]
    if not askers:
        return {}
    rivals = _Rivals(board, waiting)
    index, found = board.index, {}
    possible = index.where(_STARTS_JOBS_ITSELF) & ~index.overbooked & ~board.reservations.nodes
    for claim in askers:
        board.limits.count(claim.holding, claim.amounts, -1)
        if not board.limits.barrier(claim):
            closed = rivals.nodes_ahead_of(claim) | set_of(claim.shape.needs.failed_on)
            found[claim.group.id] = claim.nodes & possible & ~closed
        board.limits.count(claim.holding, claim.amounts)
    return {group: Nodes(nodes) for group, nodes in found.items() if nodes}


def _could_have_standbys(claim: Claim) -> bool:
    group = claim.group
    if not group.wants_standbys or claim.shape.gpus or group.needs.nodes > 1:
        return False
    if group.needs.interactive or group.needs.uses:
        return False
    return covers(claim.holding.cluster.used, claim.amounts)


class _Rivals:
    """For each balance, its waiting members in order, and the nodes that the first few want."""

    def __init__(self, board: Board, claims: Sequence[Claim]) -> None:
        wanted: dict[Balance, dict[Balance | Claim, NodeSet]] = defaultdict(dict)
        for claim in claims:
            barrier = board.limits.barrier(claim)
            # A claim that is held back by a limit competes only with those under the same limit.
            top: object = None
            if barrier and barrier.reason.code in _PER_CLUSTER:
                top = claim.holding.cluster.name
            elif barrier and barrier.maximum:
                top = barrier.maximum.path
            member: Balance | Claim = claim
            balance: Balance | None = claim.holding.cluster
            while balance:
                wanted[balance][member] = wanted[balance].get(member, 0) | claim.nodes
                member, balance = balance, None if balance.name == top else balance.parent
        self._lines: dict[Balance, tuple[list[Key], list[NodeSet]]] = {}
        for balance, nodes in wanted.items():
            line = sorted(((_key(member), nodes[member]) for member in nodes), key=lambda e: e[0])
            sums = accumulate((wants for _, wants in line), or_, initial=0)
            self._lines[balance] = [key for key, _ in line], list(sums)

    def nodes_ahead_of(self, claim: Claim) -> NodeSet:
        nodes = 0
        member: Balance | Claim = claim
        balance: Balance | None = claim.holding.cluster
        while balance:
            if balance in self._lines:
                keys, sums = self._lines[balance]
                nodes |= sums[bisect_left(keys, _key(member))]
            member, balance = balance, balance.parent
        return nodes


def _key(member: Balance | Claim) -> Key:
    return member.key if isinstance(member, Claim) else member.key(member)
