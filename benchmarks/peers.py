"""The other batch systems, each on 8 slots of this machine and tuned for short jobs."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path

from benchmarks.figures import seconds
from tests import condor_pool

SCRIPTS = Path(__file__).parent.parent / "scripts"
# HyperQueue cannot be told where to listen, and Slurm needs a second loopback address.
ISOLATED = [
    *("unshare", "-n", "sh", "-c"),
    *('ip link set lo up; ip addr add 127.0.0.2/8 dev lo; exec "$@"', "sh"),
]


def output_of(*command, **options):
    command = [str(part) for part in command]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def xargs_rate(jobs):
    command = ["xargs", "-P8", "-n1", "/bin/true"]
    return jobs / seconds(lambda: output_of(*command, input="x\n" * jobs))


def hyperqueue(task, jobs):
    """Seconds for one of `hyperqueue_peer.TASKS`, or None if it is not installed."""
    if not find_spec("hyperqueue") or os.geteuid():
        return None
    script = Path(__file__).with_name("hyperqueue_peer.py")
    with _folder() as folder:
        command = (*ISOLATED, sys.executable, "-P", script, task, jobs)
        printed = output_of(*command, cwd=folder, env=os.environ | {"PYTHONPATH": SCRIPTS.parent})
    return float(printed.split()[-1])


def slurm(script):
    """What a shell script prints when run in a fresh Slurm cluster, or None."""
    if not shutil.which("slurmctld") or os.geteuid():
        return None
    steps = '"$0" up "$1" >&2; trap \'"$0" down "$1" >&2\' EXIT; "$0" exec "$1" bash -ec "$2"'
    with _folder() as folder:
        tool = SCRIPTS / "slurm-cluster"
        return output_of(*ISOLATED, "bash", "-ec", steps, tool, folder / "slurm", script)


def htcondor():
    """Gives a running pool, or None."""
    return condor_pool.running() if condor_pool.is_installed() else nullcontext()


def timed(command, times=1, pause=0):
    """A shell script that prints the median seconds of a command, timed inside the peer's shell."""
    once = f"sleep {pause}; a=$EPOCHREALTIME; ({command}) >/dev/null; echo $a $EPOCHREALTIME"
    middle = f"awk '{{print $2 - $1}}' | sort -g | sed -n {times // 2 + 1}p"
    return f"set -o pipefail; for i in $(seq {times}); do {once}; done | {middle}"


@contextmanager
def _folder():
    with tempfile.TemporaryDirectory(prefix="clustermgr-peer-") as name:
        os.chmod(name, 0o755)
        yield Path(name)
