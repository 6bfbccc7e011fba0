"""What users give a command is refused past its limit, under a cap on memory and CPU time."""

import resource
import subprocess
import sys

import pytest

from tests.live import CLUSTERMGR

MOST_BYTES, MOST_CPU_SECONDS = 2**30, 20
MILLION = 10**6
EACH_ROW, SUBMIT, SBATCH = "run --each-row file -- true", "submit file.dag", "slurm sbatch file"
NODE = "JOB A a.sub\n"


def nodes(count):
    return "".join(f"JOB n{number} a.sub\n" for number in range(count))


def script(*options):
    return "#!/bin/sh\n" + "".join(f"#SBATCH {option}\n" for option in options)


def pairs(template, count):
    return "".join(template.format(number) for number in range(count))


CASES = {
    "rows": (EACH_ROW, lambda: "a\n" + "1\n" * 20 * MILLION, "1,000,000 rows"),
    "columns": (EACH_ROW, lambda: pairs("c{},", 100_000) + "\n1", "200 columns"),
    "row": (EACH_ROW, lambda: "a\n" + "10," * 20 * MILLION, "1,048,576 characters"),
    "row of many lines": (EACH_ROW, lambda: "a\n" + '"1\n",' * MILLION, "1,048,576 characters"),
    "only commas": (EACH_ROW, lambda: "," * MILLION, "a line of column names"),
    "endless table": ("run --each-row /dev/zero -- true", str, "256 MiB"),
    "lines": ("run --each-line file -- true", lambda: "10\n" * 20 * MILLION, "at most 1,000,000"),
    "repeated value": (
        "run --each-row file --array 1000000 -- echo {a}",
        lambda: "a\n" + "1" * 100_000 + "x",
        "256 MiB",
    ),
    "nodes": (SUBMIT, lambda: nodes(200_001), "200,000 nodes"),
    "DAG line": (SUBMIT, lambda: "JOB" + " ab" * 20 * MILLION, "4,194,304 characters"),
    "script options": (SUBMIT, lambda: NODE + "SCRIPT" + " DEFER 1 1" * 300_000, "write SCRIPT"),
    "variables of all nodes": (
        SUBMIT,
        lambda: nodes(100_000) + "VARS ALL_NODES" + pairs(' v{}=""', 500),
        "5,000,000 lines",
    ),
    "splices": (SUBMIT, lambda: "SPLICE A file.dag\nSPLICE B file.dag", "20 levels"),
    "endless script": ("slurm sbatch /dev/zero", str, "does not look like a batch script"),
    "script": (SBATCH, lambda: script() + "#" * 2**20, "1 MiB"),
    "directive": (SBATCH, lambda: script("-J " + "x" * MILLION), "32,768 characters"),
    "array": (SBATCH, lambda: script("-a 0-999999999"), "1,000,000 jobs"),
    "host names": (SBATCH, lambda: script("-x n[1-999][1-999]"), "100,000 names"),
    "host name": (SBATCH, lambda: script(f"-x {'n' * 30_000}[1-99999]"), "255 characters"),
    "dependencies": (SBATCH, lambda: script("-d afterok" + ":1" * 10_000), "2,000 jobs"),
    "constraint": (SBATCH, lambda: script(f"-C {'(' * 5000}a{')' * 5000}"), "100 levels"),
    "array tasks": ("slurm scancel " + pairs("{}_[0-999999] ", 1000), str, "1,000,000 array"),
    "cron": (f"run --cron {'1,' * 50_000} -- true", str, "is not a schedule"),
    "address": (f"notify add {'x' * 100_000}", str, "2,000 characters"),
    "checkpoints": (f"run{pairs(' --checkpoint c{}', 1001)} -- true", str, "1000 items"),
}


def refusal(live, command, folder):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))

    ended = subprocess.run(
        command, cwd=folder, env=live.env, preexec_fn=cap, input="", capture_output=True, text=True
    )
    assert ended.returncode > 0
    return ended.stderr


@pytest.mark.parametrize("case", CASES)
def test_a_command_names_the_limit(live, tmp_path, case):
    line, make, words = CASES[case]
    file = tmp_path / ("file.dag" if line == SUBMIT else "file")
    file.write_text(make())
    said = refusal(live, [*CLUSTERMGR, *line.split()], tmp_path)
    file.unlink()
    assert words in said


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("Executor().map(abs, count())", "at most 1,000,000"),
        ("Client().run(['true'], each={'n': count()})", "at most 1,000,000"),
        ("Executor().submit(len, reduce(lambda inner, _: [inner], range(10**5), []))", "travel"),
    ],
)
def test_a_call_names_the_limit(live, tmp_path, call, words):
    imports = "from clustermgr import *; from functools import reduce; from itertools import count"
    said = refusal(live, [sys.executable, "-c", f"{imports}; {call}"], tmp_path)
    assert words in said.rpartition("BadInput: ")[2]
    assert "BadInput: " in said
