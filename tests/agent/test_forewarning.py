"""Warning signals, and stop signals of a job's own choosing."""

import math
import signal

import pytest

from clustermgr.agent.keeper.forewarning import Forewarning
from clustermgr.agent.keeper.wire import SlotKind, Task
from clustermgr.core.messages import Desired
from clustermgr.core.states import Ending
from tests.agent.machine import SLEEP, UNTIL_GO

WARNED = {"warning_signal": "USR1", "warning_seconds": 1000, "time_limit_seconds": 9000}


def wrapped(machine, folder, traps, **spec):
    """A process with handlers, in a shell and a pipeline that have none."""
    inner = f"{traps}; echo ready; {UNTIL_GO}"
    script = '{ sh -c "$0"; echo $? > status; } | cat; exit $(cat status)'
    job = machine.run(["sh", "-c", script, inner], folder=folder, **spec)
    job.printed()
    return job


@pytest.mark.parametrize(
    ("change", "status", "ending"),
    [
        ({"time_limit_seconds": 900}, 0, Ending.EXITED),
        ({"time_limit_seconds": 900}, 1, Ending.OUT_OF_TIME),
        ({"stop_in_seconds": 900}, 1, Ending.STOPPED),
        ({"stop": True, "stop_kind": "preempt"}, 1, Ending.STOPPED),
        ({"stop": True, "stop_kind": "preempt"}, 0, Ending.EXITED),
        ({"signals": [signal.SIGUSR1]}, 1, Ending.EXITED),
    ],
)
def test_a_job_that_gives_up_on_a_warning_has_met_what_it_was_warned_of(
    machine, folder, change, status, ending
):
    job = wrapped(machine, folder, f"trap 'echo saved; exit {status}' USR1", **WARNED)
    report = job.change(**change).wait()
    assert (report.ending, report.exit_code, job.text()) == (ending, status, "ready\nsaved\n")


def test_a_warning_that_nothing_catches_ends_the_job(machine, folder):
    job = machine.run(f"echo ready; exec {SLEEP}", folder=folder, **WARNED)
    job.printed()
    report = job.change(time_limit_seconds=900).wait()
    assert (report.ending, report.signal) == (Ending.OUT_OF_TIME, signal.SIGUSR1)


def test_a_warning_for_the_first_process_reaches_no_other(machine, folder):
    inner = f"trap 'echo inner' USR1; echo ready; {UNTIL_GO}"
    script = "trap 'echo first; touch go' USR1; sh -c \"$0\" & wait; wait"
    job = machine.run(["sh", "-c", script, inner], folder=folder, warn_first_only=True, **WARNED)
    job.printed()
    job.change(time_limit_seconds=900).wait()
    assert job.text() == "ready\nfirst\n"


def test_a_preempted_job_that_carries_on_is_stopped_after_its_warning(machine, folder):
    job = wrapped(machine, folder, "trap 'echo warned' USR1", **WARNED | {"warning_seconds": 1})
    job.change(stop=True, stop_kind="preempt").change(stop=True, stop_kind="preempt")
    assert (job.wait().ending, job.report.signal) == (Ending.STOPPED, signal.SIGTERM)
    assert job.text() == "ready\nwarned\n"


@pytest.mark.parametrize(("kind", "name"), [("remove", "USR2"), ("hold", "HUP"), ("", "HUP")])
def test_each_kind_of_stop_sends_the_signal_chosen_for_it(machine, folder, kind, name):
    traps = "; ".join(f"trap 'echo {each}; exit' {each}" for each in ("USR2", "HUP", "TERM"))
    job = wrapped(machine, folder, traps, stop_signal="HUP", remove_signal="USR2")
    assert job.change(stop=True, stop_kind=kind).wait().ending is Ending.STOPPED
    assert job.text().split() == ["ready", name]


def test_a_job_is_warned_once_for_each_deadline():
    task = Task(1, "", 1, SlotKind(1), b"", 0, 100, warning_signal=10, warning_seconds=30)
    warning = Forewarning(task, began=0)
    assert warning.due_at == 70
    warning.given(70)
    assert (warning.due_at, warning.verdict_on_failure(69)) == (math.inf, None)

    task.time_limit_seconds = 1000
    assert warning.due_at == 970
    assert warning.verdict_on_failure(90) == (Ending.OUT_OF_TIME, "")  # it was still saving
    assert warning.verdict_on_failure(200) is None

    warning.hear(Desired(1, stop_in_seconds=100), now=200)
    assert warning.due_at == 270
    warning.given(270)
    warning.hear(Desired(1, stop_in_seconds=20), now=280.5)
    assert warning.due_at == math.inf
    warning.hear(Desired(1), now=290)
    assert warning.due_at == 970
