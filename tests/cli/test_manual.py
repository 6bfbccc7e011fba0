"""The manual's examples run, and print what it says they print."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SUBMITTED = re.compile(r"Submitted job cluster (\d+)")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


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


def follow(live, folder, page):
    """Type the page's console commands, and check whatever it shows them printing."""
    numbers = {}
    steps = "".join(blocks(page, "console")).split("$ ")[1:]
    assert steps
    for step in steps:
        command, _, promised = step.partition("\n")
        result = run(live, folder, "sh", "-c", renumbered(command, numbers))
        printed = result.stdout
        if not promised:
            assert result.returncode == 0, printed
            continue
        numbers.update(zip(SUBMITTED.findall(promised), SUBMITTED.findall(printed), strict=True))
        parts = renumbered(promised, numbers).split("  ...\n")
        assert re.fullmatch(".*".join(map(re.escape, parts)), printed, re.DOTALL), printed


def test_the_readme(live, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").touch()  # `run` puts the command on the PATH itself

    follow(live, tmp_path, "README.md")


def test_the_quickstart(live, tmp_path):
    follow(live, tmp_path, "docs/quickstart.md")

    [program] = blocks("docs/quickstart.md", "python")
    printed = run(live, tmp_path, sys.executable, "-c", program).stdout
    assert printed.count("COMPLETED") == 3, printed
    assert "30 c.txt" in printed


def test_the_python_page(live, tmp_path):
    result = run(
        live, tmp_path, sys.executable, "-c", "\n".join(blocks("docs/python.md", "python"))
    )

    assert result.returncode == 0, result.stdout
    assert "['0\\n', '1\\n', '2\\n']" in result.stdout
    assert result.stdout.count(" is on ") == 4
    assert "--lr 0.1 --seed 0" in result.stdout
