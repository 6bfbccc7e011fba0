"""Under systemd, the keeper and its jobs run in a unit of their own, beside the agent's.

On cgroup v2, a cgroup that gives controllers to its children may hold no process. Jobs' cgroups
inside the agent's unit would therefore keep systemd from starting that unit again (EBUSY), on
every version but 254 to 257.
"""

import logging
import os
import re
import secrets
import subprocess
from pathlib import Path

OWN_CGROUPS = Path("/proc/self/cgroup")
PATIENCE_SECONDS = 15
# systemd's own hierarchy, with the slice and the service that we are in.
_IN_A_SERVICE = re.compile(
    r"^\d+:(?:name=systemd)?:(?P<above>.*)/(?P<slice>[^/\n]+\.slice)/[^/\n]+\.service(?:/[^.\n]*)?$",
    re.MULTILINE,
)
_PROPERTIES = (
    "Delegate=yes",  # which also keeps one job that runs out of memory from ending the others
    "TasksMax=infinity",
    # At shutdown, jobs that were signalled before their keeper would count as failed, not lost.
    "KillMode=process",
)

logger = logging.getLogger(__name__)


def launcher() -> list[str]:
    """What to put before the keeper's command. Nothing, unless this process is a service's."""
    if not (found := _IN_A_SERVICE.search(OWN_CGROUPS.read_text())):
        return []
    uid = os.geteuid()
    if f"/user@{uid}.service" in found["above"]:
        manager = ["env", f"XDG_RUNTIME_DIR=/run/user/{uid}", "systemd-run", "--user"]
    elif uid == 0 and "/user@" not in found["above"]:
        manager = ["systemd-run"]
    else:  # a system service with User=, which may make no units, or sudo in a desktop's terminal
        return []
    if refusal := _refusal([*manager, *_scope(found["slice"]), "true"]):
        logger.warning(
            "Jobs get no systemd unit of their own, so this one may fail to restart while any "
            "of them runs: %s",
            refusal,
        )
        return []
    return [*manager, *_scope(found["slice"])]


def _scope(slice_name: str) -> list[str]:
    return [
        *("--scope", "--quiet", "--collect", "--description=clustermgr jobs"),
        f"--slice={slice_name}",
        f"--unit=clustermgr-jobs-{secrets.token_hex(4)}",  # an earlier keeper's may still be in use
        *(f"--property={each}" for each in _PROPERTIES),
        "--",
    ]


def _refusal(command: list[str]) -> str:
    try:
        trial = subprocess.run(
            command, capture_output=True, errors="replace", timeout=PATIENCE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (trial.stderr.strip() or f"status {trial.returncode}") if trial.returncode else ""
