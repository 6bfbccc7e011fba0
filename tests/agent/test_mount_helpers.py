"""Stopping a job in a packed image, which Apptainer serves through squashfuse."""

import os
import signal
import subprocess

import pytest

from clustermgr.agent.keeper import leftovers
from clustermgr.core.states import Ending, Stream

# The handler reads a file of the image that nothing has read before, and so no cache holds.
HANDLER = "/bin/sleep 0.5; read mark < /mark; echo $mark"
WAIT = "echo ready; while :; do /bin/sleep 0.05; done"
SAVES = f"trap '{HANDLER}; exit 3' TERM; {WAIT}"


@pytest.fixture(scope="module")
def apptainer(machine, image):
    """The start of a command line."""
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("this account may not use FUSE")
    packed = machine.new_folder() / "image.sif"
    subprocess.run(["apptainer", "--quiet", "build", packed, image], check=True)
    return ["apptainer", "--quiet", "exec", "--userns", packed, "/bin/sh", "-c"]


def started(machine, folder, command):
    job = machine.run(command, folder=folder, env={"PATH": os.environ["PATH"]}, grace_seconds=200)
    job.printed()
    assert "squashfuse_ll" in {each.name() for each in machine.keeper.children(recursive=True)}
    return job


def test_the_handler_can_still_read_its_image(machine, folder, apptainer):
    job = started(machine, folder, [*apptainer, SAVES])
    assert (job.stop().wait().ending, job.report.exit_code) == (Ending.STOPPED, 3)
    assert job.text() == "ready\ninside\n", job.text(Stream.STDERR)


def test_so_can_one_whose_shell_dies_at_once(machine, folder, apptainer):
    job = started(machine, folder, [*apptainer, '/bin/sh -c "$0"; true', SAVES])
    job.stop().wait()
    assert job.text() == "ready\ninside\n", job.text(Stream.STDERR)


def test_a_script_that_waits_for_its_own_apptainer_goes_on(machine, folder, apptainer):
    script = 'trap : TERM; "$@"; echo outside'
    job = started(machine, folder, ["sh", "-c", script, "sh", *apptainer, SAVES])
    job.stop().wait()
    assert job.text() == "ready\ninside\noutside\n", job.text(Stream.STDERR)


def test_a_signal_that_was_asked_for_spares_the_image_too(machine, folder, apptainer):
    job = started(machine, folder, [*apptainer, f"trap '{HANDLER}; exit' USR1; {WAIT}"])
    job.change(signals=[signal.SIGUSR1]).wait()
    assert job.text() == "ready\ninside\n", job.text(Stream.STDERR)


@pytest.mark.parametrize(
    ("script", "is_noted"), [("/bin/sleep 0.5 &", True), ("/bin/sleep 0", False)]
)
def test_what_outlives_its_image_is_noted(machine, folder, apptainer, script, is_noted):
    report = machine.run(
        [*apptainer, script], folder=folder, env={"PATH": os.environ["PATH"]}
    ).wait()
    assert (report.exit_code, report.notes) == (0, [leftovers.CUT_OFF] * is_noted)
