"""The installed commands, as a user at a shell runs them."""

import os
import subprocess

from clustermgr.dialects.slurm import commands
from tests.waiting import wait_until


class Shell:
    """Runs lines in a folder, with Slurm's commands first in PATH."""

    def __init__(self, cluster, folder):
        commands.install(folder / "bin")
        path = f"{folder / 'bin'}:{os.environ['PATH']}"
        self.cluster, self.folder = cluster, folder
        self.options = {"cwd": folder, "env": cluster.env | {"PATH": path}}

    def __call__(self, line, status=0):
        said = subprocess.run(
            ["bash", "-c", line],
            input="",
            capture_output=True,
            text=True,
            timeout=120,
            **self.options,
        )
        assert said.returncode == status, (said, self.read("out"))
        return said.stdout

    def submit(self, options, script):
        (self.folder / "job.sh").write_text(f"#!/bin/bash\n{script}")
        return int(self(f"sbatch --parsable -o out {options} job.sh"))

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def job(self, cluster_id):
        return self.cluster.client().connection.get(f"applications/{cluster_id}.0/")

    def ended(self, cluster_id):
        wait_until(lambda: self.job(cluster_id)["ended_at"])
        return self.job(cluster_id)
