"""Docker's containers are its daemon's children, so no limit of a job's reaches them."""

import grp
import os
import stat

SOCKET = "/var/run/docker.sock"
MOST_NAMED = 5


def open_to() -> str:
    """Who besides root may use it, going by its permissions. Empty if nobody."""
    try:
        status = os.stat(SOCKET)
        if status.st_mode & stat.S_IWOTH:
            return "every account"
        group = grp.getgrgid(status.st_gid)
    except (OSError, KeyError):
        return ""
    members = sorted(set(group.gr_mem) - {"root"}) if status.st_mode & stat.S_IWGRP else []
    more = f" and {len(members) - MOST_NAMED} more" if len(members) > MOST_NAMED else ""
    return ", ".join(members[:MOST_NAMED]) + more
