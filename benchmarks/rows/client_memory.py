"""The command line's memory while it prints every job of a large job cluster."""

import json
import subprocess

from benchmarks.figures import Figure
from tests.live import CLUSTERMGR, Clusters

# Measured from a small parent: a child's peak starts at that of whoever forked it.
PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def peak_mib(cluster, jobs):
    id = cluster.run("run", "--terse", "--hold", "--array", jobs, "true").stdout.strip()
    command = [CLUSTERMGR[0], "-S", "-c", PEAK_KIB, *CLUSTERMGR, "q", id, "--json"]
    ran = subprocess.run(command, env=cluster.env, capture_output=True, check=True)
    assert len(json.loads(ran.stdout, object_hook=lambda _: None)) == jobs
    return int(ran.stderr) / 1024


def measure(scale):
    few, many = int(10_000 * scale), int(100_000 * scale)
    with Clusters() as start:
        cluster = start()
        baseline, value = peak_mib(cluster, few), peak_mib(cluster, many)
    work = f"The client's peak memory for `q ID --json`, {many:,} jobs"
    yield Figure(work, value, "MiB", f"{few:,} jobs", baseline, at_most=1.1)
