"""A job can open only its own GPUs. The cards are device nodes of the kernel's memory driver.

To try the other version of cgroups, run this file in a guest that has it.
"""

import os
import stat
import subprocess

import pytest
from msgspec.structs import replace

from clustermgr.agent.keeper.wire import ToKeeper
from clustermgr.agent.local import docker
from clustermgr.core import gpu_isolation
from clustermgr.core.frames import Exit
from clustermgr.core.messages import Gpu, NodeFacts
from clustermgr.core.resources import Resources
from tests.agent.machine import SLEEP, Job
from tests.agent.tunnel_ends import TunnelEnd

CARDS = {"card0": (1, 8), "card1": (1, 5), "card2": (1, 7)}  # random, zero, full
TRY_ALL = "for card in card*; do (: < $card) 2>/dev/null && echo $card; done; echo end"


@pytest.fixture
def cards(needs_root, machine, folder):
    if not machine.executor.keeper.denies_devices:
        pytest.skip("devices cannot be denied here")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "dev,mode=777", "cards", folder], check=True)
    for name, device in CARDS.items():
        os.mknod(folder / name, stat.S_IFCHR, os.makedev(*device))
        (folder / name).chmod(0o666)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def run_with(machine, folder, given, script):
    start = machine.start(script, folder=folder, account="daemon")
    task = machine.executor._resolver.resolve(start).task()
    denied = tuple(sorted(device for name, device in CARDS.items() if name not in given))
    task.kind = replace(task.kind, denied_devices=denied)
    machine.executor.keepers.send(ToKeeper([task]))
    return Job(machine, task.container)


def test_each_job_opens_only_what_it_was_given_whatever_ran_before(machine, cards):
    for given in (["card1"], ["card0", "card2"], [], list(CARDS), ["card1"], ["card2"]):
        job = run_with(machine, cards, given, TRY_ALL)
        job.wait()
        assert job.text().split() == [*given, "end"], job.report


def test_so_does_a_command_inside_it(machine, cards):
    job = run_with(machine, cards, ["card2"], SLEEP)
    with TunnelEnd(job, command=["sh", "-c", TRY_ALL]) as tunnel:
        assert (tunnel.end(), tunnel.output.split()) == (Exit(0), [b"card2", b"end"])
    job.stop().wait()


def test_without_cgroups_the_keeper_says_that_it_cannot(machine_without_cgroups):
    assert not machine_without_cgroups.executor.keeper.denies_devices


def test_who_can_reach_docker_follows_from_its_socket(tmp_path):
    socket = tmp_path / "docker.sock"
    assert docker.open_to(socket) == ""
    socket.touch(0o600)
    assert docker.open_to(socket) == ""
    socket.chmod(0o666)
    assert docker.open_to(socket) == "every account"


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
