"""What a node says of itself. NVML is a stand-in here: these tests need no GPU."""

import os
import platform
import subprocess
import sys
from types import SimpleNamespace

import pytest

from clustermgr.agent.local import health, outside
from clustermgr.agent.local.gpus import Gpus
from clustermgr.agent.local.machine import attributes
from clustermgr.agent.local.node import Node
from clustermgr.agent.local.options import Options
from clustermgr.agent.local.outside import Holder
from clustermgr.core.expressions import parse
from clustermgr.core.messages import Gpu, GpuUse, OutsideUse
from clustermgr.core.resources import Resources
from tests.agent.machine import ME, UNTIL_GO, wait_until_dead


class Nvml:
    NVML_ERROR_GPU_IS_LOST = 15

    class NVMLError(Exception):
        value = 15

    cards = [("NVIDIA A100", 81920, (8, 0)), ("Tesla T4", 15360, (7, 5))]

    def __init__(self):
        self.holders, self.lost = {}, None
        self.nvmlInit = lambda: None
        self.nvmlDeviceGetCount = lambda: len(self.cards)
        self.nvmlDeviceGetUUID = lambda index: f"GPU-{index}"
        self.nvmlDeviceGetName = lambda index: self.cards[index][0]
        self.nvmlDeviceGetCudaComputeCapability = lambda index: self.cards[index][2]
        self.nvmlDeviceGetUtilizationRates = lambda index: SimpleNamespace(gpu=50 * index)

    def nvmlDeviceGetHandleByIndex(self, index):
        if index == self.lost:
            raise self.NVMLError
        return index

    def nvmlDeviceGetMemoryInfo(self, index):
        return SimpleNamespace(total=self.cards[index][1] * 2**20, used=index * 2**30)

    def nvmlDeviceGetComputeRunningProcesses(self, index):
        return [SimpleNamespace(pid=pid) for pid in self.holders.get(index, [])]


@pytest.fixture
def nvml(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", Nvml())
    return sys.modules["pynvml"]


def test_the_stand_in_has_only_names_that_the_real_bindings_have():
    real = pytest.importorskip("pynvml")
    assert [
        name for name in dir(Nvml()) if "nvml" in name.lower() and not hasattr(real, name)
    ] == []
    assert real.NVML_ERROR_GPU_IS_LOST == Nvml.NVML_ERROR_GPU_IS_LOST


def test_gpus_are_found_and_can_be_limited_or_declared(nvml):
    found = [Gpu(0, "GPU-0", "NVIDIA A100", 81920), Gpu(1, "GPU-1", "Tesla T4", 15360)]
    assert Gpus().devices == found
    assert Gpus(0).devices == []
    assert Gpus(1).devices == found[:1]
    assert Gpus(3).devices == [*found, Gpu(2)]
    assert Gpus(3).look()[0] == [GpuUse(0), GpuUse(1, 50, 1024)]


def test_a_gpu_that_is_lost_makes_the_node_unhealthy(nvml, tmp_path):
    node = Node("n1", Options(), tmp_path, tmp_path)
    nvml.lost = 1
    assert "GPU 1" in node.status([], "").problem


def test_a_gpu_held_outside_is_reported_and_one_held_by_a_job_is_not(nvml, machine, folder):
    job = machine.run(f"echo $$; {UNTIL_GO}", folder=folder)
    detached = subprocess.run(["sh", "-c", "sleep 60 >&- & echo $!"], stdout=subprocess.PIPE)
    stranger = int(detached.stdout)
    try:
        nvml.holders = {0: [int(job.printed()[0])], 1: [stranger, 2**22 + 1]}
        status = Node("n1", Options(memory_mib=1), folder, folder).status([machine.keeper.pid], "")
    finally:
        os.kill(stranger, 9)
        job.stop().wait()
    assert [(use.account, use.gpus) for use in status.outside if use.gpus] == [(ME, [1])]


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


def test_a_health_script_that_hangs_is_killed(tmp_path):
    script, pid = tmp_path / "health", tmp_path / "pid"
    script.write_text(f"#!/bin/sh\nsleep 300 & echo $! > {pid}; wait\n")
    script.chmod(0o755)
    assert "did not end" in health.script_problem(script, timeout=0.3)
    wait_until_dead(*pid.read_text().split() if pid.exists() else ())
