"""Rounds of preemption.

Each round starts afresh: it checks what earlier rounds decided, and then adds to it. Jobs are
stopped only in a round, so a notice that is no longer needed lapses instead.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from scheduler.policies import preemption_budget, turns
from scheduler.policies.balance_sheet import BalanceSheet
from scheduler.policies.balances import Claim, QueueBalance
from scheduler.policies.board import Board
from scheduler.policies.config import PreemptionSettings
from scheduler.policies.entitlements import Entitlements, Rights, is_over
from scheduler.policies.memory import PreemptionMemory, Reservation
from scheduler.policies.plans import Preemption
from scheduler.policies.preemption_budget import Standing
from scheduler.policies.snapshot import Vector
from scheduler.policies.vectors import RESOURCES, add, vector
from scheduler.policies.victims import Clearing, Permit, Victim

# Room is made for at most this many jobs at a time in a partition.
MAX_JOBS = 500
# Whether a job that may be taken is to be taken in this round.
Pace = Callable[[Claim, Victim], bool]


class Decision(NamedTuple):
    claim: Claim
    nodes: Sequence[int]
    victims: Sequence[Victim]


def run_round(
    board: Board,
    sheets: Mapping[str, BalanceSheet],
    claims: Mapping[str, Sequence[Claim]],
    memory: PreemptionMemory,
    settings: PreemptionSettings,
) -> tuple[PreemptionMemory, list[Preemption]]:
    """Reserve the room that is being made. Return what to remember, and what to stop now."""
    starved_since: dict[tuple[str, ...], float] = {}
    decisions: list[Decision] = []
    for partition, of_partition in sorted(claims.items()):
        owed = Entitlements(sheets[partition], memory.starved_since, board.now)
        starved_since |= owed.starved_since
        waiting = [claim for claim in of_partition if board.waiting[claim.group.id]]
        decisions += _Round(board, sheets[partition], owed, memory.noticed_at).decide(waiting)

    next_round = board.now + settings.interval_seconds
    if settings.observe_only:
        observed: dict[int, int] = defaultdict(int)
        for claim, _, victims in decisions:
            observed[claim.group.id] += len(victims)
        return PreemptionMemory(next_round, starved_since=starved_since, observed=observed), []

    noticed_at = {
        victim.container.attempt: memory.noticed_at.get(victim.container.attempt, board.now)
        for decision in decisions
        for victim in decision.victims
    }
    preemptions: list[Preemption] = []
    cleared_at: dict[int, float] = {}  # by node: one job may count on another's victims
    for claim, nodes, victims in decisions:
        warned = max((noticed_at[each.container.attempt] for each in victims), default=0)
        at = warned + settings.notice_seconds if victims else board.now
        preemptions += [_preemption(claim, victim, at) for victim in victims]
        for node in nodes:
            cleared_at[node] = max(at, cleared_at.get(node, at))
        _reserve(board, claim, nodes, max(cleared_at[node] for node in nodes))
    notices = [each for each in preemptions if each.at > board.now]
    next_round = min([next_round, *(each.at for each in notices)])
    due = [each for each in preemptions if each.at <= board.now]
    return PreemptionMemory(next_round, notices, noticed_at, starved_since), due


def _reserve(board: Board, claim: Claim, nodes: Sequence[int], at: float) -> None:
    """Room that is owed comes before room that was only waited for, by this group or another."""
    reservations = board.reservations
    others = [hold for node in nodes for hold in reservations.by_node.get(node, ())]
    for hold in dict.fromkeys([*others, *reservations.by_group.get(claim.group.id, ())]):
        if not hold.preempts:
            reservations.drop(hold)
    reservation = Reservation(claim.group.id, claim.partition, tuple(nodes), board.now, at)
    reservations.add(claim, reservation)


def _preemption(claim: Claim, victim: Victim, at: float) -> Preemption:
    group = claim.group
    if victim.borrows:
        why = f"job cluster {group.cluster} asked for the label {claim.partition}"
    elif victim.holding.queues[0] is claim.leaf:
        why = f"{group.user} was below an even share of queue {group.queue}"
    else:
        why = f"queue {group.queue} was below its share, and {victim.holding.group.queue} above"
    return Preemption(victim.container.attempt, victim.container.group, at, why)


class _Round:
    """One partition's part of a round."""

    def __init__(
        self, board: Board, sheet: BalanceSheet, owed: Entitlements, noticed: Mapping[int, float]
    ) -> None:
        self._board, self._sheet, self._owed, self._noticed = board, sheet, owed, noticed
        self._settings = sheet.settings.preemption
        self._clearing = Clearing(board, sheet, owed, noticed)
        self._decisions: list[Decision] = []
        self._promised: dict[int, int] = defaultdict(int)  # jobs, by group
        self._budget: dict[str, list[float]] = {}
        self._used_at_start: dict[QueueBalance, Vector] = {}
        self._candidates: dict[int, list[int]] = {}  # by set of nodes

    def decide(self, claims: Sequence[Claim]) -> list[Decision]:
        reservations = self._board.reservations
        earlier = [h for h in reservations if h.preempts and h.claim.partition == self._partition]
        for hold in earlier:
            reservations.drop(hold)
        entitled = [claim for claim in claims if self._rights(claim)]
        if not (earlier or (entitled and self._clearing.has_donors)):
            return []
        self._clearing.survey()
        for hold in earlier:
            self._make_room(hold.claim, hold.reservation.nodes, self._was_warned, set())
        self._used_at_start = {leaf: tuple(leaf.used) for leaf in self._sheet.leaves}
        self._budget = self._work_out_budget(claims)
        kept = len(self._decisions)
        self._serve(entitled, self._is_in_budget, MAX_JOBS)
        # The budget rounds to nothing on a small cluster, and cannot see that free room is in
        # pieces. So every round may make room for one job.
        if not self._owed.is_fair and len(self._decisions) == kept:
            self._serve(entitled, self._is_well_over, min(MAX_JOBS, kept + 1))
        return self._decisions

    @property
    def _partition(self) -> str:
        return self._sheet.partition

    def _could_start(self, claim: Claim) -> bool:
        """Whether it has another job that needs only the end of others."""
        barrier = self._board.limits.barrier(claim)
        is_left = self._promised[claim.group.id] < self._board.waiting[claim.group.id]
        return is_left and (barrier is None or barrier.may_lift)

    def _rights(self, claim: Claim) -> Rights | None:
        """None if the claim may take from no one."""
        if not self._could_start(claim):
            return None
        rights = self._owed.rights(claim)
        return rights if any(rights) or self._clearing.has_borrowers else None

    def _serve(self, claims: Sequence[Claim], pace: Pace, most: int) -> None:
        root = self._sheet.root
        useless: dict[object, set[int]] = defaultdict(set)
        turns.line_up(claims, root)
        while len(self._decisions) < most and (claim := turns.first(root)):
            if claim.nodes not in self._candidates:
                self._candidates[claim.nodes] = self._clearing.likeliest_first(claim.nodes)
            tried = useless[claim.shape, claim.holding.user]
            if self._make_room(claim, self._candidates[claim.nodes], pace, tried):
                turns.served(claim)
            else:
                turns.leave(claim)

    def _make_room(self, claim: Claim, nodes: Sequence[int], pace: Pace, useless: set[int]) -> bool:
        rights = self._rights(claim)
        if rights is None:
            return False
        found = self._clearing.clear(claim, nodes, self._permit(claim, rights, pace), useless)
        if found is None:
            return False
        self._decisions.append(Decision(claim, *found))
        self._promised[claim.group.id] += 1
        for victim in found[1]:
            if budget := self._budget.get(victim.holding.queues[0].name):
                add(budget, victim.amounts, -1)
        return True

    def _permit(self, claim: Claim, rights: Rights, pace: Pace) -> Permit:
        def permit(victim: Victim) -> bool:
            owed, holding, amounts = self._owed, victim.holding, victim.amounts
            allowed = victim.borrows or (
                owed.may_take(claim, rights, holding, amounts)
                and owed.keeps_order(claim, holding, amounts, victim.container.started_at)
            )
            return allowed and pace(claim, victim)

        return permit

    def _was_warned(self, claim: Claim, victim: Victim) -> bool:
        return victim.container.attempt in self._noticed

    def _is_in_budget(self, claim: Claim, victim: Victim) -> bool:
        leaf, amounts = victim.holding.queues[0], victim.amounts
        if self._owed.is_fair or victim.borrows or leaf is claim.leaf:
            return True
        return any(self._budget[leaf.name][r] > 0 for r in RESOURCES if amounts[r])

    def _is_well_over(self, claim: Claim, victim: Victim) -> bool:
        """Past the dead zone, in a branch of the tree that is itself over its guarantee."""
        leaf, *above = victim.holding.queues
        if victim.borrows or leaf is claim.leaf:
            return True
        apart = (queue for queue in above if queue not in claim.holding.queues)
        margin = 1 + self._settings.max_ignored_over_capacity
        return self._began_over(leaf, victim.amounts, margin) and all(
            is_over(queue, victim.amounts) for queue in apart
        )

    def _began_over(self, leaf: QueueBalance, amounts: Vector, margin: float) -> bool:
        used, guarantee = self._used_at_start[leaf], leaf.share.exact_guarantee
        return any(used[r] > guarantee[r] * margin for r in RESOURCES if amounts[r])

    def _work_out_budget(self, claims: Sequence[Claim]) -> dict[str, list[float]]:
        if self._owed.is_fair:
            return {}
        pending: dict[QueueBalance, list[float]] = defaultdict(lambda: [0, 0, 0])
        for claim in claims:
            if not self._could_start(claim):
                continue
            jobs = self._board.waiting[claim.group.id] - self._promised[claim.group.id]
            for queue in claim.holding.queues:
                add(pending[queue], claim.amounts, jobs)

        def standing(queue: QueueBalance, r: int) -> Standing:
            return Standing(
                queue.name,
                queue.share.exact_guarantee[r],
                queue.share.limit[r],
                queue.used[r],
                pending[queue][r],
                queue.config.preemptable,
                [standing(child, r) for child in queue.children],
            )

        columns = [
            preemption_budget.takes(standing(self._sheet.root, r), total, self._settings)
            for r, total in enumerate(vector(self._sheet.total))
        ]
        return {path: [column[path] for column in columns] for path in columns[0]}
