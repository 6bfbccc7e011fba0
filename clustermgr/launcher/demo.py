"""The sweep that `up --demo` submits. estimate_pi.py links to examples/, so a wheel has it too."""

import os
import subprocess
import sys
from pathlib import Path

from clustermgr.launcher.supervisor import PYTHON

SWEEP = ["--name=pi", "--each=darts=1000,100000,1000000", "--each=seed=1,2,3,4", "--memory=64M"]
ELSEWHERE = ("CLUSTERMGR_URL", "CLUSTERMGR_TOKEN", "CLUSTERMGR_SECRET_KEY", "DATABASE_URL")


def submit() -> str | None:
    """Return the job cluster's id, or None after `run` has said why there is none."""
    script = Path(__file__).with_name("estimate_pi.py").resolve()
    command = [sys.executable, script.name, "--darts", "{darts}", "--seed", "{seed}"]
    run = subprocess.run(
        [*PYTHON, "clustermgr", "run", "--terse", *SWEEP, "--", *command],
        cwd=script.parent,
        env={name: value for name, value in os.environ.items() if name not in ELSEWHERE},
        stdout=subprocess.PIPE,
        text=True,
    )
    return run.stdout.strip() if run.returncode == 0 else None
