"""The caller's umask and resource limits, which a job inherits as a child process would."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from clustermgr.core.specs import UNLIMITED, LimitName

USUAL_UMASK = 0o022
# Left out are those that describe a machine: a login node's memlock would break InfiniBand.
_USUAL_LIMITS: dict[LimitName, int] = {
    "stack": 8 * 2**20,
    "nofile": 1024,
    "core": 0,
    "fsize": UNLIMITED,
}
# Administrators cap these to keep work off a login node, which is what a job is for.
_RATIONED: dict[LimitName, str] = {"cpu": "-t", "as": "-v", "data": "-d"}


def unusual_umask() -> int | None:
    """Setting the umask to read it would, for a moment, affect other threads' files."""
    try:
        status = Path("/proc/self/status").read_bytes()
        umask = int(status.partition(b"\nUmask:")[2].split()[0], 8)
    except (OSError, IndexError):
        umask = os.umask(0o077)
        os.umask(umask)
    return None if umask == USUAL_UMASK else umask


def unusual_limits(warn: Callable[[str], None]) -> dict[LimitName, int]:
    if sys.platform != "linux":
        return {}  # another system's limits say nothing of what a job needs
    import resource

    limits = {}
    for name, usual in (_USUAL_LIMITS | dict.fromkeys(_RATIONED, UNLIMITED)).items():
        soft, hard = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
        if soft == usual:
            continue
        if name in _RATIONED and soft == hard:
            flag = _RATIONED[name]
            warn(
                f"The hard limit `ulimit {flag}` stays on this machine. "
                f"Jobs inherit only a lower one, from `ulimit -S {flag}`."
            )
        else:
            limits[name] = soft
    return limits
