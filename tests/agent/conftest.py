import os
import re
import shutil
import subprocess
import sys

import pytest

from clustermgr.agent.keeper import cgroups
from clustermgr.agent.local import docker
from tests.agent.machine import Machine
from tests.agent.nvml import two_cards


@pytest.fixture(scope="session")
def machine():
    """One that all tests share, so leave its keeper and agent alone."""
    shared = Machine(attributes={"Site": "lab{index}"}, memory_mib=8192)
    yield shared
    shared.close()


@pytest.fixture(scope="session")
def machine_without_cgroups():
    shared = Machine(cgroups=False)
    yield shared
    shared.close()


@pytest.fixture
def needs_cgroups():
    if cgroups.usable_version() is None:
        pytest.skip("this account may not make cgroups")


@pytest.fixture
def needs_root():
    if os.geteuid() != 0:
        pytest.skip("only root can switch accounts and mount")


@pytest.fixture(params=["cgroups", "process tree"])
def use_cgroups(request):
    if request.param == "cgroups":
        request.getfixturevalue("needs_cgroups")
    return request.param == "cgroups"


@pytest.fixture
def either(request, use_cgroups):
    """A shared machine of each kind in turn."""
    chosen = request.getfixturevalue("machine" if use_cgroups else "machine_without_cgroups")
    assert chosen.enforcement.startswith("cgroup v" if use_cgroups else "process tree")
    return chosen


@pytest.fixture
def new_machine():
    made = []
    yield lambda **options: made.append(Machine(**options)) or made[-1]
    for each in made:
        each.close()


@pytest.fixture
def folder(machine):
    return machine.new_folder()


@pytest.fixture(scope="session")
def image(machine):
    """A root folder made of this machine's shell."""
    if not shutil.which("apptainer"):
        pytest.skip("Apptainer is not installed")
    root = machine.new_folder()
    for program in ("/bin/sh", "/bin/sleep", "/bin/mkdir", "/bin/find", "/bin/touch"):
        libraries = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        for path in (program, *re.findall(r"/\S+", libraries)):
            (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, root / path[1:])
    for folder in ("dev", "etc", "proc", "sys", "tmp", "var/tmp", ".singularity.d/env"):
        (root / folder).mkdir(parents=True)
    for name in ("passwd", "group"):
        (root / "etc" / name).touch()
    (root / ".singularity.d/env/99-base.sh").touch()  # every image has it
    (root / "mark").write_text("inside\n")
    (root / ".singularity.d/env/90-environment.sh").write_text(
        "export CUDA_VISIBLE_DEVICES=all PATH=/opt/tools:/bin\n"
    )
    (root / ".singularity.d/runscript").write_text('#!/bin/sh\necho entry "$@"\n')
    (root / ".singularity.d/runscript").chmod(0o755)
    return str(root)


@pytest.fixture
def nvml(monkeypatch, tmp_path):
    monkeypatch.setattr(docker, "SOCKET", tmp_path / "docker.sock")
    monkeypatch.setitem(sys.modules, "pynvml", two_cards())
    return sys.modules["pynvml"]
