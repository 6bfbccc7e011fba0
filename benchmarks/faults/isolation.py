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
TASK = "FAULT_RUN_TASK"


def obstacle():
    """Why this machine cannot make a run, or None."""
    if os.geteuid() != 0:
        return "A fault run needs root, to make namespaces."
    for program in ("ip", "unshare", "setpriv", "nsenter", "mount", "bash", "cc"):
        if not shutil.which(program):
            return f"A fault run needs the program {program}."
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    return f"A fault run needs namespaces. {trial.stderr.strip()}" if trial.returncode else None


def task():
    """What `run_inside` was given, if this is the process inside."""
    return os.environ.get(TASK) if os.getppid() == 1 else None


def run_inside(task):
    """Run this command again, inside, and return its status. It dies with this process."""
    command = ["setpriv", "--pdeathsig=KILL", *UNSHARE, *INIT, sys.executable, *sys.orig_argv[1:]]
    return subprocess.run(command, env={**os.environ, TASK: task}).returncode
