import os

import pytest

from clustermgr.agent.keeper import cgroups
from tests.agent.machine import Machine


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
