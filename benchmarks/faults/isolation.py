"""A run has a network, mounts and process ids of its own.

So it can break nothing else, two runs can use the same names and addresses, and however it
ends, the kernel clears away its devices, file systems and processes.
"""

import os
import shutil
import subprocess
import sys

UNSHARE = ("unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child")
# The first process inherits every orphan, and a shell that waits for its command reaps them.
INIT = ("sh", "-c", 'trap : INT TERM; "$@"; exit', "init")
MARK = "FAULT_RUN_IS_ISOLATED"


def obstacle():
    """Why this machine cannot make a run, or None."""
    if os.geteuid() != 0:
        return "A fault run needs root, to make namespaces."
    for program in ("ip", "unshare", "nsenter", "mount", "bash"):
        if not shutil.which(program):
            return f"A fault run needs the program {program}."
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    return f"A fault run needs namespaces. {trial.stderr.strip()}" if trial.returncode else None


def is_entered():
    return MARK in os.environ and os.getppid() == 1


def enter():
    """Start this command again, inside."""
    shutil.rmtree(os.environ["CLUSTERMGR_HOME"])  # exec runs no exit handlers
    command = [*UNSHARE, *INIT, sys.executable, *sys.orig_argv[1:]]
    os.execvpe(command[0], command, {**os.environ, MARK: "1"})
