"""What a job leaves running, and other things that get ten seconds.

The jobs that wait so long are all started at once, so that the wait is paid once.
"""

import gzip
import os
import sys

import pytest

from clustermgr.agent.keeper.leftovers import (
    FINISH_SECONDS,
    LONGEST_FINISH_SECONDS,
    Leftovers,
    note_of_stopping,
)
from clustermgr.core import processes
from clustermgr.core.states import Ending
from tests.agent.machine import ESCAPEES, SLEEP, is_alive

FORKER = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
end = time.time() + 100
while time.time() < end:
    if os.fork():
        os._exit(0)
    time.sleep(0.02)
open("outlived", "w")
"""


@pytest.fixture(scope="module")
def slow(machine, machine_without_cgroups):
    folder = machine.new_folder()
    for name in ("unread", "unwritten"):
        os.mkfifo(folder / name)
    return {
        "folder": folder,
        "cgroups": machine.run(ESCAPEES, folder=folder),
        "process tree": machine_without_cgroups.run(ESCAPEES, folder=folder),
        "forker": machine.run([sys.executable, "-S", "-c", FORKER], folder=folder, grace_seconds=0),
        "unread": machine.run(["true"], folder=folder, stdout="unread"),
        "unwritten": machine.run(["true"], folder=folder, stdin="unwritten"),
    }


def test_a_pipeline_that_outlives_its_shell_finishes(slow, either, folder):
    script = "seq 30000 > >(sleep 1; sort -rn | gzip > n.gz; echo done)"
    job = either.run(["bash", "-c", script], folder=folder, stdout="o")
    assert (job.wait().exit_code, job.report.notes) == (0, [])
    assert gzip.decompress((folder / "n.gz").read_bytes()).split()[-2:] == [b"2", b"1"]
    assert (folder / "o").read_text() == "done\n"


def test_a_stop_does_not_wait_for_them_and_the_exit_stands(slow, machine, folder):
    job = machine.run(f"{SLEEP} & exit 7", folder=folder)
    machine.wait_for(lambda: job.report and "what it left running gets 10s" in job.report.message)
    report = job.stop().wait()
    assert (report.ending, report.exit_code) == (Ending.EXITED, 7)
    assert '"sleep"' in report.notes[0]


@pytest.mark.parametrize("kind", ["cgroups", "process tree"])
def test_what_does_not_finish_is_killed_and_named(slow, kind):
    report = slow[kind].wait()
    assert (report.ending, report.exit_code) == (Ending.EXITED, 0)
    assert not any(map(is_alive, slow[kind].printed(3)))
    assert report.ended_at - report.started_at >= FINISH_SECONDS
    (note,) = report.notes
    assert '"sleep" (3 processes)' in note


def test_a_process_that_keeps_forking_and_exiting_is_caught(needs_cgroups, slow):
    slow["forker"].wait()
    assert not (slow["folder"] / "outlived").exists()


@pytest.mark.parametrize(("name", "missing"), [("unread", "read"), ("unwritten", "write to")])
def test_a_named_pipe_with_no_other_end_is_given_as_the_cause(slow, name, missing):
    report = slow[name].wait()
    assert report.ending is Ending.CANNOT_START
    assert f'"{name}": it is a named pipe, and nothing came to {missing} it' in report.message


@pytest.mark.parametrize(
    ("computes_until", "stopped_at"), [(0, FINISH_SECONDS), (14, 16), (99, LONGEST_FINISH_SECONDS)]
)
def test_what_is_still_computing_gets_longer(monkeypatch, computes_until, stopped_at):
    leftovers, now, ours = Leftovers(since=0), 0, processes.read(os.getpid())
    monkeypatch.setattr(
        processes, "read", lambda _: ours._replace(cpu_seconds=min(now, computes_until))
    )
    while not leftovers.have_had_their_time([1], now := leftovers.due_at):
        pass
    assert now == stopped_at


def test_a_note_stays_short():
    note = note_of_stopping([f"program{number}" for number in range(500)], 10.2)
    assert 'killed 10s after it exited: "program0", ' in note
    assert '"program9", 490 more.' in note
