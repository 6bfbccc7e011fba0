"""The manual's examples run, and print what it says they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
SUBMITTED = re.compile(r"Submitted job cluster (\d+)")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def renumbered(text, numbers):
    """The shared cluster has had other jobs, so its ids are not the page's."""
    return re.sub(
        r"((?:cluster|show|retry|wait|logs) )(\d+)\b|\b(\d+)(?=\.\d)",
        lambda found: (found[1] or "") + numbers.get(found[2] or found[3], found[2] or found[3]),
        text,
    )


def run(live, folder, *command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{live.env['PATH']}"
    env = live.env | {"PATH": path, "LC_ALL": "C.UTF-8"}
    return subprocess.run(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_the_quickstart(live, tmp_path):
    numbers = {}
    for step in "".join(blocks("quickstart.md", "console")).split("$ ")[1:]:
        command, _, promised = step.partition("\n")
        printed = run(live, tmp_path, "sh", "-c", renumbered(command, numbers)).stdout
        numbers.update(zip(SUBMITTED.findall(promised), SUBMITTED.findall(printed), strict=True))
        parts = renumbered(promised, numbers).split("  ...\n")
        assert re.fullmatch(".*".join(map(re.escape, parts)), printed, re.DOTALL), printed

    [program] = blocks("quickstart.md", "python")
    printed = run(live, tmp_path, sys.executable, "-c", program).stdout
    assert printed.count("COMPLETED") == 3, printed
    assert "30 c.txt" in printed


def test_the_python_page(live, tmp_path):
    result = run(live, tmp_path, sys.executable, "-c", "\n".join(blocks("python.md", "python")))

    assert result.returncode == 0, result.stdout
    assert "['0\\n', '1\\n', '2\\n']" in result.stdout
    assert result.stdout.count(" is on ") == 4
    assert "--lr 0.1 --seed 0" in result.stdout
