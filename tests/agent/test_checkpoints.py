"""What one attempt's scratch folder passes on to the next."""

import time

import pytest

from clustermgr.agent.files import collector
from clustermgr.core.specs import Input, OutputMode
from clustermgr.core.states import Ending
from tests.agent.machine import SLEEP


def saved(job):
    return [file for file in job.wait().results if file.checkpoint]


def going_home(job):
    return [file.path for file in job.wait().results if not file.checkpoint]


@pytest.mark.parametrize("end", ["stop", "time limit", "failure"])
def test_the_next_attempt_finds_the_checkpoint_as_it_was_left(machine, end):
    fields = {
        "checkpoint": ["state.{index}", "d", "never-made"],
        "inputs": [Input("state.3", machine.store.add(b"0\n"))],
        "output_remaps": {"elsewhere": "state.3"},
    }
    script = (
        "echo 1 >> state.3; mkdir -p d/step d/empty; echo w > d/step/w; ln -s step d/latest; "
        "touch -t 202001010000 d/z; touch -t 202101010000 d/a other; chmod +x d/a; echo ready; "
    )
    limit = 1 if end == "time limit" else None
    first = machine.run(
        script + ("exit 1" if end == "failure" else SLEEP), time_limit_seconds=limit, **fields
    )
    first.printed()
    if end == "stop":
        first.stop()
    check = "cat state.3 d/latest/w; ls -t d/a d/z; test -x d/a -a -d d/empty -a ! -e other"
    second = machine.run(check, launch={"saved": saved(first)}, **fields)
    assert second.wait().exit_code == 0
    assert second.text().split() == ["0", "1", "w", "d/a", "d/z"]


@pytest.mark.parametrize("spoil", ["mkfifo d/pipe", "ln -s . d/loop", "touch d/3 d/4 d/5"])
def test_a_checkpoint_is_saved_whole_or_not_at_all(machine, monkeypatch, spoil):
    monkeypatch.setattr(collector, "MAX_RESULTS", 4)
    job = machine.run(f"mkdir d; touch d/1 d/2; {spoil}; exit 1", checkpoint=["d"], outputs=[])
    assert (saved(job), job.report.ending) == ([], Ending.EXITED)
    assert "Any earlier checkpoint stands" in job.report.notes[0]


def test_a_file_that_is_both_checkpoint_and_result_is_sent_once(new_machine):
    machine, sent = new_machine(), []
    machine.store.upload = lambda file: sent.append(file) or machine.store.add(file.read())
    job = machine.run("seq 99999 > model; exit 1", checkpoint=["model"])
    assert (going_home(job), len(saved(job)), len(sent)) == (["model"], 1, 1)


def test_with_a_checkpoint_exit_code_only_that_exit_saves_and_no_output_is_lost(machine):
    fields = {
        "checkpoint_exit_code": 85,
        "checkpoint": ["d/state"],
        "outputs": ["part", "final"],
        "stdout": "log",
        "output_mode": OutputMode.CONTINUE,
    }
    script = "mkdir d; touch d/state part temporary; trap 'exit 85' TERM; echo ready; "
    asked, answering, failed = (
        machine.run(script + last, **fields) for last in ("exit 85", f"{SLEEP} & wait", "exit 1")
    )
    answering.printed()
    for job in (asked, answering.stop()):
        assert ({file.path for file in saved(job)}, going_home(job)) == (
            {"d/state", "part"},
            ["log"],
        )
    assert (saved(failed), going_home(failed)) == ([], ["log", "part"])


def test_a_job_that_says_that_it_has_saved_and_has_not_fails(machine):
    report = machine.run("exit 85", checkpoint_exit_code=85, checkpoint=["state"]).wait()
    assert report.ending is Ending.TRANSFER_FAILED
    assert '"state": the job did not make it' in report.message


def test_a_job_sees_its_own_deadline_and_token_and_never_its_parents(machine, folder):
    names = ("DEADLINE", "JOB_TOKEN", "JOB_URL", "JOB_PIN")
    fields = {"env": {f"CLUSTERMGR_{name}": "parent's" for name in names}, "folder": folder}
    script, before = (
        "echo" + "".join(f" ${{CLUSTERMGR_{name}-none}}" for name in names),
        time.time(),
    )
    assert machine.run(script, **fields).printed(4) == ["none"] * 4
    job = machine.run(script, time_limit_seconds=600, launch={"token": "own"}, **fields)
    deadline, *rest = job.printed(4)
    assert before + 599 <= int(deadline) <= job.wait().started_at + 600
    assert rest == ["own", machine.store.url, machine.store.pin]
