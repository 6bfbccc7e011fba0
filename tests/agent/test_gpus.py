"""Finding GPUs, and telling who uses them, against stand-ins for NVML and for AMD's files."""

import os
import shutil
import subprocess

import pytest

from clustermgr.agent.local.gpus import amd, nvidia, watch
from clustermgr.agent.local.gpus.inventory import Gpus
from clustermgr.agent.local.node import Node
from clustermgr.agent.local.options import Options
from clustermgr.core.job_variables import inherited
from clustermgr.core.messages import Gpu
from clustermgr.core.samples import GpuReading
from clustermgr.core.states import Ending
from tests.agent import nvml as stand_in
from tests.agent.machine import ME, SLEEP, UNTIL_GO
from tests.agent.nvml import Card
from tests.waiting import wait_until

HOSTS_PID = 2**22 + 1  # no process of ours can have it


def shown(gpus, indexes, alone=False):
    return gpus.variables(indexes, alone=alone)["CUDA_VISIBLE_DEVICES"]


def test_the_stand_in_has_only_names_and_numbers_that_the_real_bindings_have():
    real = pytest.importorskip("pynvml")
    assert [n for n in dir(stand_in.Nvml) if "nvml" in n.lower() and not hasattr(real, n)] == []
    for name in ("INVALID_ARGUMENT", "NOT_SUPPORTED", "NOT_FOUND", "GPU_IS_LOST", "UNKNOWN"):
        assert getattr(real, f"NVML_ERROR_{name}") == getattr(stand_in, name)
    harmless = "NOT_SUPPORTED NO_PERMISSION NOT_FOUND INSUFFICIENT_SIZE FUNCTION_NOT_FOUND"
    assert tuple(getattr(real, f"NVML_ERROR_{n}") for n in harmless.split()) == nvidia._NO_READING


def test_gpus_are_found_and_can_be_limited_or_declared(nvml):
    found = [Gpu(0, "GPU-1", "NVIDIA A100", 81920), Gpu(1, "GPU-0", "Tesla T4", 15360)]
    assert Gpus().devices == found
    assert Gpus(0).devices == []
    assert Gpus(1).devices == found[:1]
    assert Gpus(3).devices == [*found, Gpu(2)]


def test_a_cards_device_file_goes_by_its_minor_number(nvml):
    gpus = Gpus()
    assert gpus.hidden_from([0]) == Gpus(1).hidden_from([0]) == ("/dev/nvidia0",)
    assert gpus.hidden_from([]) == ("/dev/nvidia0", "/dev/nvidia1")
    assert gpus.hidden_from([0, 1]) == Gpus(3).hidden_from([2]) == ()
    assert (shown(gpus, [1]), shown(gpus, [1], alone=True), shown(gpus, [])) == ("1", "0", "")


@pytest.mark.parametrize("fault", [stand_in.GPU_IS_LOST, stand_in.UNKNOWN])
def test_a_faulty_card_is_set_aside_alone_even_at_the_start_and_can_recover(nvml, tmp_path, fault):
    nvml.cards[0].fault = fault
    node = Node("n1", Options(), tmp_path, tmp_path)
    status = node.status([], "")
    assert (status.problem, [bool(use.problem) for use in status.gpus]) == ("", [True, False])
    assert str(stand_in.NVMLError(fault)) in status.gpus[0].problem
    assert [gpu.model for gpu in node.gpus.devices] == ["", "Tesla T4"]
    assert shown(node.gpus, [1]) == "GPU-0"  # CUDA may not count the faulty one
    nvml.cards[0].fault = None
    assert not node.status([], "").gpus[0].problem
    assert (node.gpus.devices[0].model, shown(node.gpus, [1])) == ("NVIDIA A100", "1")


def test_mig_instances_are_offered_in_place_of_their_card(nvml, tmp_path, monkeypatch):
    halves = [Card("A100 MIG 3g.40gb", 40192, instance_id=number) for number in (1, 2)]
    nvml.cards[0].instances = [halves[0], None, halves[1]]
    monkeypatch.setattr(nvidia, "MIG_MINORS", tmp_path / "minors")
    (tmp_path / "minors").write_text(
        "config 1\ngpu0/gi1/access 12\ngpu1/gi1/access 147\ngpu1/gi1/ci0/access 148\n"
        "gpu1/gi2/access 156\ngpu1/gi2/ci0/access 157\n"
    )
    gpus = Gpus()
    assert [gpu.memory_mib for gpu in gpus.devices] == [40192, 40192, 15360]
    assert not any(reading.problem for reading in gpus.read().values())
    assert [shown(gpus, [index]) for index in range(3)] == ["MIG-1", "MIG-2", "GPU-0"]
    others = ("nvidia-caps/nvidia-cap147", "nvidia-caps/nvidia-cap148", "nvidia0")
    assert gpus.hidden_from([1]) == tuple(f"/dev/{name}" for name in others)


@pytest.fixture
def outsider(tmp_path):
    """Starts a program of that name, which descends from no agent."""
    pids = []

    def start(name):
        program = shutil.copy("/bin/sleep", tmp_path / name)
        started = subprocess.run(
            ["sh", "-c", f"{program} 60 >&- & echo $!"], stdout=subprocess.PIPE
        )
        pids.append(int(started.stdout))
        wait_until(lambda: os.readlink(f"/proc/{pids[-1]}/exe") == str(program))
        return pids[-1]

    yield start
    for pid in pids:
        os.kill(pid, 9)


@pytest.mark.parametrize("memory_mib", [15360, None])
def test_an_outsider_holds_a_card_but_no_job_desktop_or_named_program_does(
    nvml, machine, folder, outsider, memory_mib
):
    job = machine.run(f"echo $$; {UNTIL_GO}", folder=folder)
    harmless = (int(job.printed()[0]), *map(outsider, ("gnome-remote-desktop-daemon", "viewer")))
    nvml.cards[0].processes = dict.fromkeys(harmless, 600)
    nvml.cards[1].processes, nvml.cards[1].memory_mib = {outsider("train"): 10}, memory_mib
    node = Node("n1", Options(memory_mib=1, ignored_gpu_programs=("/opt/viewer",)), folder, folder)
    outside = node.status([machine.keeper.pid], "").outside
    job.stop().wait()
    assert [(use.account, use.program, use.gpus) for use in outside if use.gpus] == [
        (ME, "train", [1])
    ]
    assert (node.attributes["CUDADeviceName"], node.attributes["CUDACapability"]) == (
        "Tesla T4",
        7.5,
    )
    assert node.attributes.get("CUDAGlobalMemoryMb") == memory_mib


def test_a_process_in_another_namespace_holds_a_card_unless_it_may_be_a_jobs(nvml, tmp_path):
    nvml.cards[0].processes = {HOSTS_PID: 5000}
    nvml.cards[1].processes = {HOSTS_PID + 1: 300}
    node = Node("n1", Options(), tmp_path, tmp_path)
    looks = [node.status([], "", held).outside for held in ((), (), [0])]
    assert [[use.gpus for use in look if use.gpus] for look in looks] == [[], [[0]], []]


@pytest.fixture
def gpu_machine(nvml, new_machine, monkeypatch):
    monkeypatch.setattr(watch, "LOOK_SECONDS", 0.02)
    return new_machine()


def test_a_job_that_passes_its_share_is_stopped_and_its_neighbour_goes_on(gpu_machine, nvml):
    script = f"(setsid env -i /bin/{SLEEP} & echo $!); echo $$; {SLEEP}"
    greedy, modest = (
        gpu_machine.run(script, gpu_share_mib=10240, launch={"gpus": [0]}) for _ in range(2)
    )
    (orphan, first), (_, neighbour) = (map(int, job.printed(2)) for job in (greedy, modest))
    gpu_machine.stop_agent()
    gpu_machine.start_agent()
    nvml.cards[0].processes = {orphan: 6000, first: 6000, neighbour: 10240}
    assert (greedy.wait().ending, greedy.report.peak_gpu_memory_mib) == (
        Ending.OUT_OF_GPU_MEMORY,
        12000,
    )
    read = gpu_machine.executor.gpu_watch.read
    wait_until(lambda: read(modest.container, 0) == GpuReading(0, 0, 10240))
    assert modest.stop().wait().ending is Ending.STOPPED


def test_a_card_is_not_offered_again_under_another_number(gpu_machine, nvml):
    job = gpu_machine.run(f"echo $$; {SLEEP}", gpu_share_mib=1024, launch={"gpus": [1]})
    pid = int(job.printed()[0])
    gpu_machine.stop_agent()
    del nvml.cards[0]
    gpu_machine.start_agent()
    assert [use.problem for use in gpu_machine.executor.status().gpus] == [watch.RENUMBERED]
    nvml.cards[0].processes = {pid: 2000}
    assert job.wait().ending is Ending.OUT_OF_GPU_MEMORY
    assert [use.problem for use in gpu_machine.executor.status().gpus] == [""]


def test_a_share_that_cannot_be_measured_is_named_and_stops_nobody(gpu_machine, nvml):
    nvml.cards[0].processes = {HOSTS_PID: 50_000}
    job = gpu_machine.run(SLEEP, gpu_share_mib=1024, launch={"gpus": [0]})
    holdings = gpu_machine.executor.gpu_watch._holdings
    wait_until(lambda: job.report and holdings[job.container].blind_looks >= watch.BLIND_LOOKS)
    assert job.stop().wait().ending is Ending.STOPPED
    assert "not enforced" in job.report.notes[0]


def test_frameworks_are_told_of_a_share_and_a_job_does_not_pass_that_on(gpu_machine):
    def variables(**env):
        job = gpu_machine.run(["env"], gpu_share_mib=8792, launch={"gpus": [0]}, env=env)
        job.wait()
        return dict(line.split("=", 1) for line in job.text().splitlines())

    told = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.1000",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    }
    seen = variables()
    assert seen.items() >= told.items()
    assert not inherited(seen).keys() & told
    assert "XLA_PYTHON_CLIENT_MEM_FRACTION" not in variables(XLA_CLIENT_MEM_FRACTION="0.05")


def test_amds_cards_are_found_in_the_kernels_files(tmp_path, monkeypatch):
    def gpu(number, render, gib, more=""):
        return {
            f"kfd/kfd/topology/nodes/{number}/gpu_id": f"{number}00",
            f"kfd/kfd/topology/nodes/{number}/properties": (
                f"simd_count 8\ndrm_render_minor {render}\ngfx_target_version 90010\n{more}"
            ),
            f"drm/renderD{render}/device/mem_info_vram_total": gib * 2**30,
            f"drm/renderD{render}/device/mem_info_vram_used": 2**30,
            f"drm/renderD{render}/device/drm/card{render - 128}/dev": "",
        }

    files = gpu(1, 130, 1) | gpu(2, 129, 64, "unique_id 255") | gpu(10, 128, 16)
    files |= {
        "kfd/kfd/topology/nodes/0/properties": "cpu_cores_count 8\nsimd_count 0",
        "drm/renderD129/device/product_name": "AMD Instinct MI210\n",
        "drm/renderD129/device/gpu_busy_percent": "40\n",
        "kfd/kfd/proc/77/vram_200": 2**29,
        "kfd/kfd/proc/77/vram_1000": 0,
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(amd, "SYSTEM", tmp_path)
    monkeypatch.setattr(nvidia, "find", lambda: None)

    gpus, uuid = Gpus(), "GPU-00000000000000ff"
    assert gpus.devices == [
        Gpu(0, uuid, "AMD Instinct MI210", 65536),
        Gpu(1, "", "AMD gfx90a", 16384),
    ]
    assert [(each.percent, each.process_mib) for each in gpus.read().values()] == [
        (40, {77: 512}),
        (None, {}),
    ]
    assert (gpus.hidden_from([0]), gpus.image_option) == (
        ("/dev/dri/card0", "/dev/dri/renderD128"),
        "--rocm",
    )
    for index, alone, expected in ((0, False, uuid), (1, False, "2"), (1, True, "1")):
        assert list(gpus.variables([index], alone=alone).values()) == [expected, "0", "0"]
    shutil.rmtree(tmp_path / "drm/renderD128")
    assert [bool(each.problem) for each in gpus.read().values()] == [False, True]
