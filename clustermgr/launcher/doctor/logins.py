"""What logind does to an account's jobs when its owner logs out of this machine."""

import os
import subprocess

from clustermgr.launcher.doctor.findings import Finding, ok, warning

LOGIND = "org.freedesktop.login1"
KEEP_IPC = (
    "mkdir -p /etc/systemd/logind.conf.d && "
    r"printf '[Login]\nRemoveIPC=no\n' > /etc/systemd/logind.conf.d/clustermgr.conf && "
    "systemctl restart systemd-logind"
)


def shared_memory() -> Finding | None:
    """None where there is no logind."""
    removes = _ask("", "Manager", "RemoveIPC")
    if removes is None:
        return None
    uid = os.geteuid()
    # An account that lingers never counts as logged out. Root's agent runs every account's jobs.
    if not removes or (uid and _ask(f"/user/_{uid}", "User", "Linger")):
        return ok("logouts", "They leave jobs' shared memory alone.")
    return warning(
        "logouts",
        "When a job's owner logs out of this machine, logind deletes the job's shared memory and "
        "its files in /dev/shm (RemoveIPC).",
        "Run `loginctl enable-linger`." if uid else f"Run: {KEEP_IPC}",
    )


def _ask(path: str, interface: str, flag: str) -> bool | None:
    """The running logind's own answer, which takes in its build's default and every drop-in."""
    target = [LOGIND, f"/org/freedesktop/login1{path}", f"{LOGIND}.{interface}", flag]
    try:
        answer = subprocess.run(
            ["busctl", "--timeout=5", "get-property", *target], capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return answer.stdout.split() == [b"b", b"true"]
