import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[2]
APPS = ("jobs", "nodes", "scheduler", "templates")


def built(kind, folder):
    build = f"from hatchling.build import build_{kind} as build; print(build({str(folder)!r}))"
    made = subprocess.run([sys.executable, "-c", build], cwd=ROOT, check=True, capture_output=True)
    return ZipFile(folder / made.stdout.decode().strip())


def files_of(package):
    paths = (path for path in (ROOT / package).rglob("*") if "__pycache__" not in path.parts)
    return {str(path.relative_to(ROOT)) for path in paths if path.is_file()}


def test_the_wheel_holds_every_file_of_the_packages_and_a_real_copy_of_the_demo(tmp_path):
    wanted = files_of("clustermgr")
    wanted |= {f"clustermgr/apps/{name}" for app in APPS for name in files_of(app)}
    with built("wheel", tmp_path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
        demo = wheel.read("clustermgr/launcher/estimate_pi.py")
    assert demo == (ROOT / "examples/sweep/estimate_pi.py").read_bytes()


@pytest.mark.parametrize("kind", ["wheel", "editable"])
def test_a_users_own_jobs_and_scheduler_stay_theirs_and_the_servers_stay_ours(kind, tmp_path):
    import django

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    installed = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    with built(kind, tmp_path) as wheel:
        wheel.extractall(installed)
    # Only the libraries: a path in a .pth file does not bring that folder's own .pth files.
    (installed / "libraries.pth").write_text(str(Path(django.__file__).parents[1]))
    work = tmp_path / "work"
    for folder in ("jobs", "nodes", "tests"):  # with no __init__.py, any installed one would win
        (work / folder).mkdir(parents=True)
        (work / folder / "mine.py").write_text(f"NAME = 'my {folder}'")
    (work / "scheduler.py").write_text("NAME = 'my scheduler'")

    def python(*arguments, **env):
        command = [tmp_path / "env/bin/python", *arguments]
        env = {**os.environ, "CLUSTERMGR_HOME": str(tmp_path / "home"), **env}
        done = subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    script = (
        "from clustermgr import Client; import jobs.mine, nodes.mine, tests.mine, scheduler;"
        "print(jobs.mine.NAME, nodes.mine.NAME, tests.mine.NAME, scheduler.NAME, sep=', ')"
    )
    assert python("-c", script) == "my jobs, my nodes, my tests, my scheduler"
    assert "no issues" in python("-m", "clustermgr", "manage", "check", PYTHONPATH=str(work))
