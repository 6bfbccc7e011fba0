"""Tools that were written for Slurm, unpatched, with our commands in PATH."""

import shutil
import sys
from pathlib import Path

import pytest

from tests.dialects.slurm.shell import Shell

pytestmark = pytest.mark.timeout(400)
TOOLS = Path(__file__).with_name("tools")


@pytest.fixture
def shell(live, tmp_path):
    shutil.copytree(TOOLS, tmp_path, dirs_exist_ok=True)
    return Shell(live, tmp_path)


def test_submitit_maps_fails_and_carries_on_from_a_checkpoint(shell):
    assert shell(f"{sys.executable} with_submitit.py").splitlines() == [
        "[1, 4, 9] ['0', '1', '2']",
        "FAILED ZeroDivisionError",
        "carried on from the first run, restart 1",
    ]


def test_snakemake_runs_its_rules_as_jobs(shell):
    shell(
        f"XDG_CACHE_HOME=$PWD/cache {sys.executable} -m snakemake --executor slurm --jobs 2 "
        "--slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1 "
        "--default-resources mem_mb=1000 runtime=5"
    )
    lines = [line.split() for line in shell.read("both.txt").splitlines()]
    assert [(word, cpus) for word, cpus, _ in lines] == [("a", "2"), ("b", "2")]
    assert {shell.ended(job)["status"] for *_, job in lines} == {"COMPLETED"}


def test_dask_starts_and_stops_a_worker(shell):
    total, job = shell(f"{sys.executable} with_dask.py").split()
    assert total == "285"
    assert shell.ended(job)["status"] in ("COMPLETED", "REMOVED")
