"""Looking up a job's Unix account, and telling a missing one from a directory that is down."""

import errno
import os
import pwd
from contextlib import suppress
from pathlib import Path

from clustermgr.agent.executor import CannotRun
from clustermgr.core.states import Ending

KNOWN = "accounts"  # in the state folder: an empty file for each account that was found here
_NOT_FOUND = (0, errno.ENOENT, errno.ESRCH)  # as getpwnam_r says it, by system
_ENTRY_BYTES = 64 * 1024


class NoAccount(CannotRun):
    pass


def find_account(name: str, state: Path) -> pwd.struct_passwd:
    """It may wait on the network."""
    known = state / KNOWN / os.fsencode(name).hex()
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        raise _why_not(name, was_known=known.exists()) from None
    with suppress(OSError):  # it only helps to place the blame later
        known.parent.mkdir(mode=0o700, exist_ok=True)
        known.touch()
    return user


def _why_not(name: str, *, was_known: bool) -> NoAccount:
    if (code := _lookup_error(name)) not in _NOT_FOUND:
        cause = os.strerror(code)
    elif was_known:  # sssd and nslcd answer "no such user" when they cannot reach their server
        cause = "it was known here before"
    else:
        message = f'this node has no Unix account "{name}". Ask an administrator to add it.'
        return NoAccount(message, Ending.CANNOT_START)
    return NoAccount(
        f'this node cannot look up the Unix account "{name}" ({cause}). '
        "Its directory of accounts, such as LDAP, may be down.",
        Ending.NODE_FAULT,
    )


def _lookup_error(name: str) -> int:
    """The error number, which `pwd` throws away."""
    import ctypes  # late: every starter would carry it

    entry, text = (ctypes.create_string_buffer(_ENTRY_BYTES) for _ in range(2))
    size, found = ctypes.c_size_t(_ENTRY_BYTES), ctypes.byref(ctypes.c_void_p())
    return int(ctypes.CDLL(None).getpwnam_r(os.fsencode(name), entry, text, size, found))
