"""The waiting claims in the order of service: a heap in every account that has one below it."""

from collections.abc import Iterable
from heapq import heappop, heappush, heapreplace

from scheduler.policies.accounts import Account, Claim


def line_up(claims: Iterable[Claim], root: Account) -> None:
    """Start afresh with these claims."""
    _clear(root)
    for claim in claims:
        join(claim)


def join(claim: Claim) -> None:
    account = claim.holding.cluster
    heappush(account.line, ((claim.group.id,), claim))
    while len(account.line) == 1 and (parent := account.parent):
        heappush(parent.line, (account.key(account), account))
        account = parent


def first(root: Account) -> Claim | None:
    if not root.line:
        return None
    member = root.line[0][1]
    while type(member) is not Claim:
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


def _clear(account: Account) -> None:
    for _, member in account.line:
        if type(member) is not Claim:
            _clear(member)
    account.line = []
