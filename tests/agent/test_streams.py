"""The files that are named for a job's standard streams."""

import os
import signal
import subprocess

import pytest

from clustermgr.core.specs import OutputMode
from clustermgr.core.states import Ending, Stream
from tests.agent.machine import UNTIL_GO


@pytest.mark.parametrize("name", ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "/dev/stderr"])
def test_opening_a_stream_again_erases_nothing(machine, folder, name):
    job = machine.run(f"echo one; echo two > {name}; echo 3", folder=folder, stdout="o", stderr="o")
    job.wait()
    assert (folder / "o").read_text() == job.text() == "one\ntwo\n3\n"


def test_nor_does_it_in_a_scratch_folder(machine):
    job = machine.run("echo one >&2; echo two | tee /dev/stderr", stdout="o", stderr="e")
    assert job.results() == {"o": b"two\n", "e": b"one\ntwo\n"}
    assert (job.text(), job.text(Stream.STDERR)) == ("two\n", "one\ntwo\n")


def test_jobs_that_share_a_file_each_have_their_own_logs(machine, folder):
    jobs = {}
    for name in "ab":
        jobs[name] = machine.run(
            f"echo {name}1; {UNTIL_GO}; echo {name}2", folder=folder, stdout="o"
        )
        jobs[name].printed()
    (folder / "go").touch()
    for name, job in jobs.items():
        job.wait()
        assert job.text() == f"{name}1\n{name}2\n"
    assert {"b1", "a2", "b2"} <= set((folder / "o").read_text().split())


@pytest.mark.parametrize(
    ("mode", "ran_before", "kept"),
    [
        (OutputMode.CONTINUE, True, "earlier\n"),
        (OutputMode.CONTINUE, False, ""),
        (OutputMode.REPLACE, True, ""),
    ],
)
def test_a_later_attempt_may_add_to_the_files(machine, folder, mode, ran_before, kept):
    for name in "oe":
        (folder / name).write_text("earlier\n")
    job = machine.run(
        "echo out > /dev/stdout; echo err >&2",
        folder=folder,
        stdout="o",
        stderr="e",
        output_mode=mode,
        launch={"attempt": 2, "ran_before": ran_before},
    )
    job.wait()
    assert [(folder / name).read_text() for name in "oe"] == [f"{kept}out\n", f"{kept}err\n"]
    assert job.text() == "out\n"


@pytest.mark.parametrize("stream", ["stdin", "stdout", "stderr"])
def test_a_folder_is_no_stream(machine, folder, stream):
    (folder / "data").mkdir()
    report = machine.run(["cat"], folder=folder, **{stream: "data"}).wait()
    assert report.ending is Ending.CANNOT_START
    assert '"data": it is a folder' in report.message


def test_a_named_pipe_works_if_its_other_end_comes(machine, folder):
    for name in ("in", "out"):
        os.mkfifo(folder / name)
    job = machine.run(["cat"], folder=folder, stdin="in", stdout="out")
    with open(folder / "in", "w") as writer, open(folder / "out") as reader:
        writer.write("through\n")
        writer.close()
        assert reader.read() == "through\n"
    assert job.wait().exit_code == 0


@pytest.fixture
def full_disk(needs_root, folder):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "small", folder]).returncode:
        pytest.skip("this account may not mount a tmpfs")
    (folder / "filler").write_bytes(bytes(4096))
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_job_whose_output_cannot_be_written_does_not_succeed(machine, full_disk):
    short = machine.run(["echo", "result"], folder=full_disk, stdout="o")
    assert (short.wait().ending, short.text()) == (Ending.TRANSFER_FAILED, "result\n")
    assert short.report.message == 'cannot write to "o": No space left on device.'

    endless = machine.run(["yes"], folder=full_disk, stdout="o").wait()
    assert (endless.ending, endless.signal) == (Ending.EXITED, signal.SIGPIPE)
    assert "No space left" in endless.notes[0]
