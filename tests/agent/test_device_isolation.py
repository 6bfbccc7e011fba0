"""A job can open only its own GPUs. The cards are device nodes of the kernel's memory driver.

To try the other version of cgroups, run this file in a guest that has it.
"""

import os
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

from clustermgr.agent.local import docker
from clustermgr.agent.local.gpus import nvidia
from clustermgr.core import gpu_isolation
from clustermgr.core.frames import Exit, Purpose, Window
from clustermgr.core.messages import Gpu, NodeFacts
from clustermgr.core.resources import Resources
from clustermgr.core.states import Stream
from tests.agent.machine import SLEEP, Machine
from tests.agent.nvml import Card, Nvml
from tests.agent.tunnel_ends import TunnelEnd

MINORS = (2, 0, 1)  # of the cards, in NVML's order
TWINS = {"nvidia0": "/dev/random", "nvidia1": "/dev/zero", "nvidia2": "/dev/full"}


def trying(files):
    opened = f"for card in {files}; do (: < $card) 2>/dev/null && echo $card; done"
    return f"{opened}; echo =$CUDA_VISIBLE_DEVICES"


TRY_ALL = trying("nvidia?")


@pytest.fixture(scope="module")
def cards(machine):
    """The folder that holds them."""
    if not machine.executor.keeper.denies_devices:
        pytest.skip("only root with cgroups can deny devices")
    folder = machine.new_folder()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "dev,mode=777", "cards", folder], check=True)
    for name, twin in TWINS.items():
        os.mknod(folder / name, stat.S_IFCHR, os.stat(twin).st_rdev)
        (folder / name).chmod(0o666)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(scope="module")
def gpu_machine(cards):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "pynvml", Nvml([Card("A100", 81920, n) for n in MINORS]))
        patch.setattr(nvidia, "DEVICES", cards)
        patch.setattr(docker, "SOCKET", cards / "docker.sock")
        made = Machine(address="127.0.0.1")
        yield made
        made.close()


def test_each_job_opens_only_its_own_cards_and_counts_them_from_0(gpu_machine, cards):
    assert gpu_machine.executor.facts().isolates_gpus
    for gpus, expected in (
        ([1], "nvidia0 =0"),
        ([0, 2], "nvidia1 nvidia2 =0,1"),
        ([], "="),
        ([0, 1, 2], "nvidia0 nvidia1 nvidia2 =0,1,2"),
        ([1], "nvidia0 =0"),
        ([2], "nvidia1 =0"),
    ):
        job = gpu_machine.run(TRY_ALL, folder=cards, account="daemon", launch={"gpus": gpus})
        job.wait()
        assert job.text().split() == expected.split(), job.report


def test_so_do_a_shell_and_a_command_inside_it(gpu_machine, cards):
    script = f"{TRY_ALL}; {SLEEP}"
    job = gpu_machine.run(script, folder=cards, interactive=True, launch={"gpus": [0]})
    with TunnelEnd(job, Purpose.ATTACH, window=Window()) as terminal:
        assert terminal.shows("=0").output.split() == [b"nvidia2", b"=0"]
    with TunnelEnd(job, command=["sh", "-c", TRY_ALL]) as tunnel:
        assert (tunnel.end(), tunnel.output.split()) == (Exit(0), [b"nvidia2", b"=0"])
    job.stop().wait()


def test_so_do_an_image_and_a_command_inside_it(gpu_machine, image):
    script = trying(" ".join(TWINS.values()))  # Apptainer mounts its folder without devices
    job = gpu_machine.run(f"{script}; {SLEEP}", image=image, account="daemon", launch={"gpus": [2]})
    gpu_machine.wait_for(lambda: "=" in job.text() or (job.report and job.report.ending))
    assert job.text().split() == ["/dev/zero", "=0"], (job.report, job.text(Stream.STDERR))
    with TunnelEnd(job, command=["sh", "-c", script]) as tunnel:
        assert (tunnel.end(), tunnel.output.split()) == (Exit(0), [b"/dev/zero", b"=0"])
    job.stop().wait()


def test_without_cgroups_the_keeper_says_that_it_cannot(machine_without_cgroups):
    assert not machine_without_cgroups.executor.keeper.denies_devices


def test_who_can_reach_docker_follows_from_its_socket(tmp_path, monkeypatch):
    monkeypatch.setattr(docker, "SOCKET", socket := tmp_path / "docker.sock")
    assert docker.open_to() == ""
    socket.touch(0o600)
    assert docker.open_to() == ""
    socket.chmod(0o666)
    assert docker.open_to() == "every account"
    socket.chmod(0o660)
    group = SimpleNamespace(gr_mem=["root", *"fedcba"])
    monkeypatch.setattr(docker.grp, "getgrgid", lambda _: group)
    assert docker.open_to() == "a, b, c, d, e and 1 more"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"isolates_gpus": True}, "can open only"),
        ({"isolates_gpus": True, "docker_users": "bob"}, "Docker is open to bob"),
        ({"keeper_version": ""}, "Upgrade"),
        ({"account": "alice"}, "as root"),
        ({"enforcement": "process tree"}, "use cgroups"),
    ],
)
def test_a_node_says_whether_isolation_holds(fields, words):
    usual = {"keeper_version": "1.1", "enforcement": "cgroup v2", "gpus": [Gpu(0)]}
    facts = NodeFacts(agent_version="", boot_id="", capacity=Resources(1, 1, 1), **usual | fields)
    assert words in gpu_isolation.summary(facts)
