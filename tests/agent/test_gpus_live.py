"""GPUs from the command line, through a real agent whose NVML is the stand-in."""

import os
import shutil

import pytest

from clustermgr import Executor
from tests.agent import nvml
from tests.live import Clusters
from tests.terminal import Terminal
from tests.waiting import wait_until

pytestmark = pytest.mark.xdist_group("gpus")

SITE = """
import nvml
from clustermgr.agent.local import docker
nvml.install({folder!r})
docker.SOCKET = {folder!r} + "/docker.sock"
"""


@pytest.fixture(scope="module")
def lab():
    with Clusters() as start:
        cluster, folder = start("--no-agent"), start.folder / "cards"
        for index in "01":
            (folder / index).mkdir(parents=True)
        shutil.copy(nvml.__file__, folder)
        (folder / "sitecustomize.py").write_text(SITE.format(folder=str(folder)))
        cluster.add_agent("--cpus=8", "--memory=16G", name="n1", env={"PYTHONPATH": str(folder)})
        cluster.cards = folder
        yield cluster


@pytest.fixture
def cli(lab, monkeypatch):
    monkeypatch.chdir(lab.cards)
    return Terminal(lab.home)


def holding(mib):
    return f"-- sh -c 'echo {mib} > $CUDA_VISIBLE_DEVICES/$$; exec sleep 600'"


def cards(cli):
    table = cli("nodes").stdout.split("\n\n")[1]
    return [" ".join(line.split()) for line in table.splitlines()[1:]]


def test_small_jobs_share_a_card_and_one_that_passes_its_share_is_stopped_alone(cli):
    modest = cli.submit(f"--gpu-share 10G --gpu-model a100 {holding(9000)}")
    whole = cli.submit(f"--gpus 1 {holding(15000)}")
    greedy = cli.submit(f"--gpu-share 4G {holding(5120)}")

    said = cli(f"wait {greedy}", status=1).output
    assert "it asked for 4 GiB of its GPU and reached 5 GiB" in said
    assert "--gpu-share 7G`" in said
    owner = cli.json(f"q {modest}")[0]["owner"]
    assert cards(cli) == [
        f"n1 0 NVIDIA A100 10 GiB of 80 GiB ok {modest}.0 of {owner} (10 GiB)",
        f"n1 1 Tesla T4 all of 15 GiB ok {whole}.0 of {owner}",
    ]
    assert "10 GiB of a GPU (a100)" in cli(f"show {modest}.0").stdout
    cli(f"retry {greedy} --gpu-share 7G")
    wait_until(lambda: " 17 GiB of 80 GiB " in cards(cli)[0])
    cli(f"rm {modest} {whole} {greedy}")
    cli(f"wait {modest} {whole} {greedy}", status=1)


def test_a_drained_card_takes_no_job_until_it_is_resumed(cli):
    assert cli("nodes drain n1 --gpu 1 --reason fan").stdout == "Drained GPU 1 of n1.\n"
    assert cards(cli)[1] == "n1 1 Tesla T4 none of 15 GiB drained fan"
    job = cli.submit("--gpus 1 --gpu-model T4 -- printenv CUDA_VISIBLE_DEVICES")
    wait_until(lambda: "drained: fan" in cli(f"why {job}").stdout)
    cli("nodes resume n1 --gpu 1")
    cli(f"wait {job}")
    assert cli(f"logs {job}").stdout == "1\n"


def test_a_shell_a_call_and_a_copy_get_a_share_too(lab, cli):
    fraction = "XLA_PYTHON_CLIENT_MEM_FRACTION"
    shell = lab.run("shell", "--gpu-share=8792M", "--gpu-model=A100", "--", "printenv", fraction)
    assert shell.stdout.split() == ["0.1000"]
    with Executor(client=lab.client(), gpu_share="2136M", gpu_model="T4") as pool:
        assert pool.submit(os.getenv, fraction).result() == "0.1000"
    first = cli.submit(f"--gpus 1 --gpu-model A100 -- printenv {fraction}")
    assert cli(f"rerun {first} --gpu-share 8792M --wait").stdout == "0.1000\n"
    assert "needs GPUs" in cli("run --gpu-model A100 -- true", status=2).stderr
