import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).parents[2]
PACKAGES = ("clustermgr", "jobs", "nodes", "scheduler", "templates")


def test_the_wheel_holds_every_file_of_the_packages_and_a_real_copy_of_the_demo(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    wanted = {
        str(path.relative_to(ROOT))
        for package in PACKAGES
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == wanted
        demo = wheel.read("clustermgr/launcher/estimate_pi.py")
    assert demo == (ROOT / "examples/sweep/estimate_pi.py").read_bytes()
