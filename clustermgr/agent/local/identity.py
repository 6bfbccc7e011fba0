"""Which Unix account a job runs as."""

import os
import pwd
from collections.abc import Collection
from itertools import pairwise

import psutil

from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.messages import ClusterSpec

_SERVER_COMMANDS = {"up", "server", "scheduler"}


def account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


class Identity:
    def __init__(self, shared_account: str | None) -> None:
        self._own = account_name(os.geteuid())
        self._can_switch = os.geteuid() == 0
        self.shared = shared_account is not None
        # None: each job runs as its owner.
        self.only_account = shared_account or (None if self._can_switch else self._own)

    def switch_to(self, cluster: ClusterSpec) -> str | None:
        """The account to take for a job, or None to stay as we are.

        The server places jobs by the same rule. This is the last word, should it ever not.
        """
        account = self.only_account if self.shared else cluster.account
        if account is None:
            raise Refused(
                f'the user "{cluster.owner}" has no Unix account to run as. '
                "Ask an administrator to set one."
            )
        if account == self._own:
            return None
        if not self._can_switch:
            raise Refused(f'this node runs only the jobs of "{self._own}", not of "{account}".')
        return account


def check_shared_account(name: str, database_accounts: Collection[str]) -> None:
    """Everyone can run anything as this account, so it must own nothing of the cluster's."""
    try:
        uid = pwd.getpwnam(name).pw_uid
    except KeyError:
        raise BadInput(f'This machine has no Unix account "{name}".') from None
    if os.geteuid() not in (0, uid):
        raise BadInput(f'Only root can run jobs as "{name}". Start the agent as root or as {name}.')
    if uid == 0:
        whose = "root's"
    elif name in database_accounts:
        whose = "PostgreSQL's"
    elif _runs_a_server(uid):
        whose = "the account that the server or its database runs as"
    else:
        return
    raise BadInput(
        f'"{name}" cannot be the shared account: it is {whose}. Make an account just for jobs.'
    )


def _runs_a_server(uid: int) -> bool:
    for process in psutil.process_iter(["uids", "name", "cmdline"]):
        if process.info["uids"] and process.info["uids"].real == uid:
            words = [os.path.basename(word) for word in process.info["cmdline"] or ()]
            after = {b for a, b in pairwise(words) if a == "clustermgr"}
            if process.info["name"] == "postgres" or after & _SERVER_COMMANDS:
                return True
    return False
