"""Who may preempt whom in one partition.

A job may preempt only if its queue or user stays within what it is owed once the job has
started, and only those who hold more than they are owed. A job that preempted can therefore not
be preempted back. Nor does preemption undo the order of service: room that would go to the
victim again is not taken. These two rules are why it does not thrash.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from scheduler.policies.balance_sheet import BalanceSheet
from scheduler.policies.balances import Balance, Claim, Holding, QueueBalance
from scheduler.policies.config import Kind, Ordering
from scheduler.policies.shares import fair_shares
from scheduler.policies.snapshot import Vector
from scheduler.policies.vectors import NOTHING, RESOURCES, dominant, plus, scale_of, vector

_ROUNDING = 1e-6
Timers = Mapping[tuple[str, ...], float]


class Rights(NamedTuple):
    """From whom, besides those who borrow its label's nodes, a claim may take."""

    other_queues: bool
    other_users: bool  # in its own queue


class Entitlements:
    def __init__(self, sheet: BalanceSheet, starved_since: Timers, now: float) -> None:
        self._sheet, self._now = sheet, now
        self._settings = sheet.settings.preemption
        self.is_fair = sheet.settings.kind is Kind.FAIR
        self._owed: dict[Balance, Vector] = {}
        self.starved_since: dict[tuple[str, ...], float] = {}
        shares = self._fair_shares() if self.is_fair else {}
        for leaf in sheet.leaves:
            owed = shares.get(leaf.name, NOTHING) if self.is_fair else leaf.share.exact_guarantee
            self._owed[leaf] = owed
            self._divide_between_users(leaf, owed)
        self._keep_timers(
            starved_since, ("waiting", "minimum", "share") if shares else ("waiting",)
        )

    def rights(self, claim: Claim) -> Rights:
        leaf, user = claim.leaf, claim.holding.user
        queue_fits, user_fits = self._has_room(leaf, claim), self._has_room(user, claim)
        if not self.is_fair:
            return Rights(queue_fits, user_fits)
        return Rights(
            queue_fits and (self._is_starved("minimum", leaf) or self._is_starved("share", leaf)),
            user_fits and self._is_starved("share", leaf, user),
        )

    def may_take(self, claim: Claim, rights: Rights, victim: Holding, amounts: Vector) -> bool:
        leaf = victim.queues[0]
        if leaf is claim.leaf:
            is_other = victim.user is not claim.holding.user
            return rights.other_users and is_other and self._can_spare(victim.user, amounts)
        if not rights.other_queues:
            return False
        if self.is_fair:
            return self._can_spare(leaf, amounts)
        # A guarantee is a promise, so it is kept even against one job larger than the excess.
        return is_over(leaf, amounts)

    def keeps_order(self, claim: Claim, victim: Holding, amounts: Vector, started: float) -> bool:
        """A job that got its turn while the claim waited goes only if the claim is now ahead.

        The order and what is owed can disagree: over past use, over which resource counts, or by
        a job that straddles a guarantee. The same room would be given and taken for ever.
        """
        user = claim.holding.user if victim.queues[0] is claim.leaf else None
        if started <= self.starved_since.get(self._timer("waiting", claim.leaf, user), self._now):
            return True
        ours, theirs = next(
            (ours, theirs)
            for ours, theirs in product(claim.holding.balances, victim.balances)
            if ours.parent and ours.parent is theirs.parent
        )
        without_it = plus(theirs.used, amounts, -1)
        return ours.key_if_holding(ours.used) < theirs.key_if_holding(without_it)

    def has_surplus(self, holding: Holding) -> bool:
        """A quick test that passes every group from which `may_take` could take."""
        return any(
            used > owed + _ROUNDING
            for balance in (holding.user, holding.queues[0])
            if balance in self._owed
            for used, owed in zip(balance.used, self._owed[balance], strict=True)
        )

    def _has_room(self, balance: Balance, claim: Claim) -> bool:
        owed, amounts = self._owed.get(balance, NOTHING), claim.amounts
        asked = (r for r in RESOURCES if amounts[r])
        return all(balance.used[r] + amounts[r] <= owed[r] + _ROUNDING for r in asked)

    def _can_spare(self, balance: Balance, amounts: Vector) -> bool:
        owed = self._owed.get(balance)
        held = (r for r in RESOURCES if amounts[r])
        return bool(owed and any(balance.used[r] - amounts[r] >= owed[r] - _ROUNDING for r in held))

    def _divide_between_users(self, leaf: QueueBalance, owed: Vector) -> None:
        config = leaf.config
        least = config.minimum_user_limit_percent / 100 if config.ordering is Ordering.FIFO else 0
        allowed = self.is_fair or (self._settings.between_users and config.preempt_between_users)
        if not allowed or least >= 1 or (self.is_fair and config.ordering is Ordering.FIFO):
            return
        weights = sum(user.weight for user in leaf.users.values())
        for user in leaf.users.values():
            part = max(user.weight / weights, least)
            self._owed[user] = [max(pair) * part for pair in zip(owed, leaf.used, strict=True)]

    def _fair_shares(self) -> dict[str, Vector]:
        """Nothing, unless the partition is busy enough and some queue has a time-out."""
        sheet = self._sheet
        configs = [leaf.config for leaf in sheet.leaves]
        has_timeout = any(
            (config.min_share_timeout_seconds, config.fair_share_timeout_seconds) != (None, None)
            for config in configs
        )
        utilization = dominant(sheet.root.used, scale_of(sheet.total))
        if not has_timeout or utilization <= self._settings.utilization_threshold:
            return {}
        tree, active = sheet.tree, [config.path for config in configs]
        shares = fair_shares(tree.configuration, tree.totals, sheet.partition, active)
        # Jobs take whole CPUs and GPUs, so a queue that is owed part of one may claim it.
        return {path: [math.ceil(r - _ROUNDING) for r in share] for path, share in shares.items()}

    def _keep_timers(self, earlier: Timers, kinds: Sequence[str]) -> None:
        for leaf in self._sheet.leaves:
            for kind, user in product(kinds, (None, *leaf.users.values())):
                if self._is_short(kind, leaf, user):
                    key = self._timer(kind, leaf, user)
                    self.starved_since[key] = earlier.get(key, self._now)

    def _is_starved(self, kind: str, leaf: QueueBalance, user: Balance | None = None) -> bool:
        config = leaf.config
        is_minimum = kind == "minimum"
        wait = config.min_share_timeout_seconds if is_minimum else config.fair_share_timeout_seconds
        since = self.starved_since.get(self._timer(kind, leaf, user))
        if wait is None or since is None:
            return False
        return since + wait <= self._now and self._is_short(kind, leaf, user)

    def _is_short(self, kind: str, leaf: QueueBalance, user: Balance | None) -> bool:
        balance = user or leaf
        used, demand = balance.used, balance.demand
        if kind == "waiting":
            return used != demand
        if kind == "minimum":
            minimum = vector(leaf.config.minimum)
            return not user and any(used[r] < min(minimum[r], demand[r]) for r in RESOURCES)
        owed, threshold = self._owed.get(balance, NOTHING), leaf.config.fair_share_threshold
        below = [used[r] < owed[r] * threshold for r in RESOURCES if owed[r] and demand[r]]
        return used != demand and bool(below) and all(below)

    def _timer(self, kind: str, leaf: QueueBalance, user: Balance | None) -> tuple[str, ...]:
        return kind, self._sheet.partition, leaf.name, user.name if user else ""


def is_over(queue: QueueBalance, amounts: Vector) -> bool:
    """Whether a queue is above its guarantee in a resource of which these amounts have some."""
    guarantee = queue.share.exact_guarantee
    return any(queue.used[r] > guarantee[r] + _ROUNDING for r in RESOURCES if amounts[r])
