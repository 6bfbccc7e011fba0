"""The waiting claims in the order of service: a heap in every balance that has one below it."""

from collections.abc import Iterable
from heapq import heappop, heappush, heapreplace

from scheduler.policies.balances import Balance, Claim, QueueBalance


def line_up(claims: Iterable[Claim], root: Balance) -> None:
    """Start afresh with these claims.

    A leaf sorts its own only when its turn comes, which on a full cluster is seldom.
    """
    _clear(root)
    for claim in claims:
        leaf = claim.leaf
        if not leaf.unsorted:
            _enter(leaf)
        leaf.unsorted.append(claim)


def join(claim: Claim, *, up_to: Balance | None = None) -> None:
    cluster = claim.holding.cluster
    heappush(cluster.line, (claim.key, claim))
    if len(cluster.line) == 1:
        _enter(cluster, up_to)


def first(root: Balance) -> Claim | None:
    member: Balance | Claim = root
    while not isinstance(member, Claim):
        if not member.line:
            if not (isinstance(member, QueueBalance) and member.unsorted):
                return None
            for claim in member.unsorted:
                join(claim, up_to=member)
            member.unsorted = []
        member = member.line[0][1]
    return member


def served(claim: Claim) -> None:
    """The first claim's balances hold more than they did."""
    balance = claim.holding.cluster
    while parent := balance.parent:
        heapreplace(parent.line, (balance.key(balance), balance))
        balance = parent


def leave(claim: Claim, *, was_served: bool = False) -> None:
    """Take the first claim out."""
    balance = claim.holding.cluster
    heappop(balance.line)
    while parent := balance.parent:
        if not balance.line:
            heappop(parent.line)
        elif was_served:
            heapreplace(parent.line, (balance.key(balance), balance))
        else:
            return
        balance = parent


def _enter(balance: Balance, up_to: Balance | None = None) -> None:
    """Put a balance in its parent's line, and the parent in its own if that was empty."""
    while (parent := balance.parent) and balance is not up_to:
        heappush(parent.line, (balance.key(balance), balance))
        if len(parent.line) > 1:
            return
        balance = parent


def _clear(balance: Balance) -> None:
    for _, member in balance.line:
        if not isinstance(member, Claim):
            _clear(member)
    balance.line = []
    if isinstance(balance, QueueBalance):
        balance.unsorted = []
