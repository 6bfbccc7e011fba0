"""What a node says of itself."""

import platform

import pytest

from clustermgr.agent.local import health, outside
from clustermgr.agent.local.machine import attributes
from clustermgr.agent.local.node import Node
from clustermgr.agent.local.options import Options
from clustermgr.agent.local.outside import Holder
from clustermgr.core.expressions import parse
from clustermgr.core.messages import OutsideUse
from clustermgr.core.resources import Resources
from tests.agent.machine import wait_until_dead


@pytest.mark.parametrize(("spare_mib", "taken_mib"), [(0, 6144), (2248, 4096), (8000, 0)])
def test_outside_memory_counts_once_it_eats_into_what_the_node_offers(spare_mib, taken_mib):
    holders = [
        Holder("bob", "bash", 20, []),
        Holder("bob", "R", 6100, []),
        Holder("al", "vi", 200, []),
    ]
    expected = [OutsideUse("bob", "R", taken_mib)] if taken_mib else []
    assert outside.summarise(holders, spare_mib) == expected


def test_requirements_as_people_write_them_match_the_node(nvml, tmp_path):
    options = Options(cpus=4, memory_mib=2048, attributes={"HasMatlab": True, "machine": "other"})
    node = Node("n1", options, tmp_path, tmp_path)
    assert node.capacity == Resources(4, 2048, 2)
    requirements = (
        'OpSys == "LINUX" && Memory == 2048 && Cpus == 4 && Disk > 0 && HasMatlab && '
        'Name == "n1" && Machine == "other" && '
        "CUDACapability == 7.5 && GPUs_GlobalMemoryMb == 15360 && "
        'regexp("T4", CUDADeviceName) && Arch =!= undefined && HasSingularity =!= undefined'
    )
    assert parse(requirements).holds({}, node.attributes)


@pytest.mark.parametrize(
    ("system", "version", "expected"),
    [
        ("ubuntu", "24.04", ("Ubuntu24", 2404)),
        ("almalinux", "9.4", ("AlmaLinux9", 904)),
        ("arch", "", ("Arch0", 0)),
    ],
)
def test_the_system_is_spelt_as_htcondor_spells_it(monkeypatch, system, version, expected):
    release = {"ID": system, "VERSION_ID": version, "PRETTY_NAME": "Linux"}
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    found = attributes("n1", Resources(), runs_images=False)
    assert (found["OpSysAndVer"], found["OpSysVer"]) == expected


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("echo all is well", ""),
        ("echo checking; echo /data is not mounted >&2; exit 2", "status 2: /data is not mounted"),
        ("printf 'ERROR too hot \\377\\0\\nok'", "says: ERROR too hot \ufffd"),
    ],
)
def test_a_health_script_fails_by_status_or_by_an_error_line(tmp_path, body, complaint):
    script = tmp_path / "health"
    script.write_text(f"#!/bin/sh\n{body}\n")
    assert "cannot be run" in health.script_problem(script)
    script.chmod(0o755)
    problem = health.script_problem(script)
    assert problem.endswith(complaint) if complaint else problem == ""


def test_a_health_script_that_hangs_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(health, "SCRIPT_SECONDS", 0.3)
    script, pid = tmp_path / "health", tmp_path / "pid"
    script.write_text(f"#!/bin/sh\nsleep 300 & echo $! > {pid}; wait\n")
    script.chmod(0o755)
    assert "did not end" in health.script_problem(script)
    wait_until_dead(*pid.read_text().split() if pid.exists() else ())
