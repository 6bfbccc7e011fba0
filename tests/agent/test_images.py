"""Jobs in images, with the real Apptainer."""

import os

import pytest

from clustermgr.agent.keeper.wire import Program
from clustermgr.agent.local.images import wrap_in_image
from clustermgr.core.errors import Refused
from clustermgr.core.specs import Input
from clustermgr.core.states import Ending, Stream
from tests.agent.machine import ME

ACCOUNT = "daemon" if os.geteuid() == 0 else ME


def test_a_job_runs_in_its_image_as_its_user_with_its_folder_and_gpus(machine, image):
    script = (
        'read mark < /mark; read data < in; echo "$mark $data $NOTE [$CUDA_VISIBLE_DEVICES]" > out'
    )
    job = machine.run(
        script,
        image=image,
        account=ACCOUNT,
        inputs=[Input("in", machine.store.add(b"sent\n"))],
        env={"NOTE": "$(a) `b`"},
        launch={"gpus": [1]},
    )
    assert job.results() == {"out": b"inside sent $(a) `b` [1]\n"}, job.text(Stream.STDERR)


@pytest.mark.parametrize("name", ["plain", 'a "folder", with: signs'])
def test_a_shared_folder_is_there_whatever_its_name(machine, image, folder, name):
    (folder / name).mkdir()
    (folder / name).chmod(0o777)
    job = machine.run("pwd > out; exit 5", image=image, account=ACCOUNT, folder=folder / name)
    assert job.wait().exit_code == 5, job.text(Stream.STDERR)
    assert (folder / name / "out").read_text() == f"{folder / name}\n"


def test_an_empty_first_word_runs_the_images_entry_point(machine, image):
    job = machine.run(["", "--help", "$HOME"], image=image, account=ACCOUNT)
    job.wait()
    assert job.text() == "entry --help $HOME\n", job.text(Stream.STDERR)


def test_a_job_in_an_image_sees_no_gpu_unasked_and_can_be_stopped(machine, image):
    job = machine.run("echo $CUDA_VISIBLE_DEVICES; /bin/sleep 300", image=image, account=ACCOUNT)
    assert job.printed() == ["-1"]
    assert job.stop().wait().ending is Ending.STOPPED


def test_a_job_that_names_an_image_never_runs_without_it():
    with pytest.raises(Refused, match="no Apptainer"):
        wrap_in_image(Program(["true"], {}, "/"), "docker://debian", None)
