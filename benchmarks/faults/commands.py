"""Orders that go in as people's do: through a command, which then waits for the result."""

import os
import pty
import shlex
import subprocess
import sys
import time
from contextlib import suppress

from benchmarks.faults.machines import PATIENCE_SECONDS
from tests.live import CLUSTERMGR

LONGEST_SECONDS = 4 * PATIENCE_SECONDS
PARENTS = {"A": "", "B": "A", "C": "A", "D": "BC"}  # of a DAG's nodes
ARRAY_INDEXES = (2, 5, 11)
CALLS = """
import subprocess, sys
from clustermgr import Executor
name, count, *command = sys.argv[1:]
with Executor(name=name, retries=20) as pool:
    for printed in pool.map(subprocess.check_output, [command] * int(count)):
        print(printed.decode(), end="")
"""
# As tools do: the jobs are taken to have ended once squeue no longer lists them.
BATCH = """
id=$(sbatch --parsable -J "$1" -a "$2" -o "../logs/$1-%a.txt" --wrap "srun $3") || exit
until listed=$(squeue -h -j "$id") && [ -z "$listed" ]; do sleep 5; done
until sacct -nXP -j "$id" -o JobID,State; do sleep 1; done
"""


def carry_out(order, lab):
    """A command that fails before anything is stored is typed again."""
    stored = "SELECT count(*) FROM jobs_jobcluster WHERE name = %s"
    command, deadline = _COMMANDS[order.kind](order, lab), time.monotonic() + PATIENCE_SECONDS
    # Logs may hold no traceback, but that is how a Python program meets a server that is away.
    path = lab.logs / f"{order.key}.{'txt' if order.kind == 'calls' else 'log'}"
    while True:
        with path.open("a") as log:
            order.status, order.printed = _run(command, lab, log, at_terminal=order.kind == "shell")
            print(f"{time.strftime('%T')} {order.key} exited with {order.status}", file=log)
        order.warned = path.read_text()
        if not order.status or lab.wait_for_row(stored, order.key)[0]:
            return
        assert time.monotonic() < deadline, f"It was never accepted. {order.printed}"
        time.sleep(1)


def _run(command, lab, log, *, at_terminal):
    env = lab.laptop.env | {"PATH": f"{lab.work / 'bin'}:{os.environ['PATH']}", "LC_ALL": "C"}
    options = {"cwd": lab.work, "env": env, "timeout": LONGEST_SECONDS}
    if not at_terminal:
        ended = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, **options
        )
        return ended.returncode, ended.stdout.decode()
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen:
        with open(theirs) as terminal:
            ended = subprocess.run(command, stdin=terminal, stdout=terminal, stderr=log, **options)
        shown = b""
        with suppress(OSError):  # which is how a terminal says that it has no more
            while more := screen.read(4096):
                shown += more
    return ended.returncode, shown.decode()


def _shell(order, lab):
    return [*CLUSTERMGR, "shell", f"--name={order.key}", "--", *order.command(lab)]


def _dag(order, lab):
    program, *arguments = order.command(lab)
    lines = [
        "SUBMIT-DESCRIPTION job {",
        f"executable = {program}\narguments = {' '.join(arguments)}\nenvironment = LC_ALL=C",
        f"should_transfer_files = NO\nbatch_name = {order.key} $(JOB)\n}}",
        *(f"JOB {node} job" for node in PARENTS),
        *(f"PARENT {' '.join(each)} CHILD {node}" for node, each in PARENTS.items() if each),
    ]
    (lab.work / f"{order.key}.dag").write_text("\n".join(lines) + "\n")
    return [*CLUSTERMGR, "submit", "--wait", "-batch-name", order.key, f"{order.key}.dag"]


def _calls(order, lab):
    return [sys.executable, "-P", "-c", CALLS, order.key, str(order.count), *order.command(lab)]


def _batch(order, lab):
    indexes = ",".join(map(str, ARRAY_INDEXES))
    return ["bash", "-c", BATCH, "bash", order.key, indexes, shlex.join(order.command(lab))]


_COMMANDS = {"shell": _shell, "dag": _dag, "calls": _calls, "batch": _batch}
