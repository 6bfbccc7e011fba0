"""`sbatch`, and `srun true` inside a job, beside `clustermgr q`, taken in turns."""

import os
import shlex
import statistics
import subprocess

from benchmarks.figures import Figure
from tests.live import CLUSTERMGR, Clusters

TURNS = 9
SRUN_ALLOWANCE_MS = 150
TIMED = {
    "`sbatch`": ("sbatch --hold --wrap true", 0),
    "`srun true` in a job": ("srun --nodes=1 true", SRUN_ALLOWANCE_MS),
    "`srun true` in a job, on two nodes": ("srun true", SRUN_ALLOWANCE_MS),
}


def measure(scale):
    lines = [shlex.join([*CLUSTERMGR, "q"]), *(line for line, _ in TIMED.values())]
    turn = "; ".join(f"time {line} >/dev/null" for line in lines)
    script = f"#!/bin/bash -e\nTIMEFORMAT=%R\nfor _ in $(seq {TURNS}); do {turn}; done\n"
    with Clusters() as start:
        cluster, folder = start(), start.folder
        cluster.add_agent()
        cluster.run("slurm", "install", folder / "bin")
        env = cluster.env | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}
        command = ["sbatch", "--quiet", "--wait", "--nodes=2", "--output=times"]
        subprocess.run(command, input=script, text=True, env=env, cwd=folder, check=True)
        times = [1000 * float(word) for word in (folder / "times").read_text().split()]
    q, *taken = (statistics.median(times[at :: len(lines)]) for at in range(len(lines)))
    for (work, (_, allowance)), ms in zip(TIMED.items(), taken, strict=True):
        yield Figure(work, ms, "ms", "`q`", q, at_most=round(1.5 + allowance / q, 2))
