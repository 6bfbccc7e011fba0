"""The waiting claims in the order of service: a heap in every account that has one below it."""

from collections.abc import Iterable
from heapq import heappop, heappush, heapreplace

from scheduler.policies.accounts import Account, Claim, QueueAccount


def line_up(claims: Iterable[Claim], root: Account) -> None:
    """Start afresh with these claims.

    A leaf sorts its own only when its turn comes, which on a full cluster is seldom.
    """
    _clear(root)
    for claim in claims:
        leaf = claim.leaf
        if not leaf.unsorted:
            _enter(leaf)
        leaf.unsorted.append(claim)


def join(claim: Claim, *, up_to: Account | None = None) -> None:
    cluster = claim.holding.cluster
    heappush(cluster.line, ((claim.group.id,), claim))
    if len(cluster.line) == 1:
        _enter(cluster, up_to)


def first(root: Account) -> Claim | None:
    member: Account | Claim = root
    while not isinstance(member, Claim):
        if not member.line:
            if not (isinstance(member, QueueAccount) and member.unsorted):
                return None
            for claim in member.unsorted:
                join(claim, up_to=member)
            member.unsorted = []
        member = member.line[0][1]
    return member


def served(claim: Claim) -> None:
    """The first claim's accounts hold more than they did."""
    account = claim.holding.cluster
    while parent := account.parent:
        heapreplace(parent.line, (account.key(account), account))
        account = parent


def leave(claim: Claim, *, was_served: bool = False) -> None:
    """Take the first claim out."""
    account = claim.holding.cluster
    heappop(account.line)
    while parent := account.parent:
        if not account.line:
            heappop(parent.line)
        elif was_served:
            heapreplace(parent.line, (account.key(account), account))
        else:
            return
        account = parent


def _enter(account: Account, up_to: Account | None = None) -> None:
    """Put an account in its parent's line, and the parent in its own if that was empty."""
    while (parent := account.parent) and account is not up_to:
        heappush(parent.line, (account.key(account), account))
        if len(parent.line) > 1:
            return
        account = parent


def _clear(account: Account) -> None:
    for _, member in account.line:
        if not isinstance(member, Claim):
            _clear(member)
    account.line = []
    if isinstance(account, QueueAccount):
        account.unsorted = []
