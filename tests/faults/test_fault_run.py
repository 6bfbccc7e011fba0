import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.faults import faults, isolation


@pytest.mark.timeout(420)
def test_the_promises_hold_through_one_fault_of_each_kind():
    if obstacle := isolation.obstacle():
        assert not os.environ.get("CI"), obstacle
        pytest.skip(obstacle)
    count = len(faults.KINDS)
    command = [sys.executable, "-m", "benchmarks.faults", "--jobs=150", f"--faults={count}"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE) as run:
        try:
            report = run.stdout.read().decode()
            assert run.wait() == 0, report
        finally:
            run.kill()  # and with it every process in its namespace
    assert f" jobs, {count} faults, parts: 1" in report
