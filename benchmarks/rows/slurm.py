"""Slurm's queries beside `clustermgr q`, taken in turns: with few jobs, and listing many."""

import subprocess

from benchmarks.figures import Figure, medians_in_turns, seconds
from benchmarks.rows.drain import SLOTS
from tests.live import Clusters

TURNS = 9
FEW = ("squeue", "sacct", "sinfo", "scontrol show job 1", "scancel 999", "sacctmgr show user")


def measure(scale):
    jobs = int(10_000 * scale)
    with Clusters() as start:
        cluster = start(*SLOTS)
        cluster.run("slurm", "install", start.folder / "bin")
        client = cluster.client()

        def slurm(line, rows=0):
            name, *arguments = line.split()
            command = [start.folder / "bin" / name, *arguments]
            printed = subprocess.run(command, env=cluster.env, capture_output=True, check=True)
            assert printed.stdout.count(b"\n") >= rows, printed

        def beside(work, line, ours="q", rows=0):
            actions = (lambda: slurm(line, rows), lambda: cluster.run(*ours.split()))
            taken, baseline = medians_in_turns(lambda each: 1000 * seconds(each), actions, TURNS)
            return Figure(f"`{line}`{work}", taken, "ms", f"`{ours}`", baseline, at_most=1.5)

        def submit(**fields):
            body = {"command": ["/bin/true"], "folder": "/", "transfer": "never", **fields}
            return client.connection.post("job-clusters/", body)["id"]

        submit(hold=True)
        for line in FEW:
            yield beside("", line)

        held = submit(count=jobs, hold=True)
        yield beside(f", an array of {jobs:,} waiting", "squeue")
        yield beside(f", listing those {jobs:,}", "squeue -r", rows=jobs)
        client.cluster(held).release()
        client.cluster(held).wait(timeout=600)
        cluster.query("VACUUM ANALYZE")
        for line in (f"sacct -XP -j {held} -o JobID,State", f"sacct -j {held}"):
            for ours in ("q", f"q {held} --limit {jobs}"):
                yield beside(f", listing {jobs:,} that have run", line, ours, jobs)

        for _ in range(jobs):
            submit(hold=True)
        cluster.query("VACUUM ANALYZE")
        for ours in ("q", f"q --limit {jobs}"):
            yield beside(f", listing {jobs:,} job clusters", "squeue", ours, jobs)
