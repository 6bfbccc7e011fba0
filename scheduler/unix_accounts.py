"""Whether any node could run jobs as a Unix account, for whoever gives a user one."""

import pwd

from django.db.models.fields.json import KT

from clustermgr.core.sharing import this_machine
from scheduler.policies.wording import listed
from scheduler.registered_nodes import registered


def warning_for(account: str) -> str | None:
    """Agents do not list their machines' accounts, so the head's stand in for those."""
    ways = registered().values_list(
        KT("facts_json__account"), "facts_json__shared_account", KT("facts_json__sharing__machine")
    )
    fixed, switching = set(), set()  # the accounts of some agents, and the machines of the others
    for own, is_shared, machine in ways.distinct():
        if is_shared or own == account:
            return None
        if own is None:
            switching.add(machine)
        else:
            fixed.add(own)
    if fixed and not switching:
        return (
            f"No node can run jobs as {account}: the agents run as {listed(sorted(fixed))}. "
            "Start them as root, or with --shared-account."
        )
    if _exists_here(account):
        return None
    if switching == {this_machine()}:
        return f"No node has the Unix account {account}. Jobs cannot start until one has."
    return (
        f"The head has no Unix account {account}. Check its spelling: "
        "jobs start only on nodes that have it."
    )


def _exists_here(account: str) -> bool:
    try:
        pwd.getpwnam(account)
    except KeyError:
        return False
    return True
