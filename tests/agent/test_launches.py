"""What the agent makes of a launch before the keeper sees it."""

import errno
import os
import pwd
from pathlib import Path

import pytest

from clustermgr.agent import accounts
from clustermgr.core.specs import Input, OutputMode, Transfer
from clustermgr.core.states import Ending
from clustermgr.core.version import VERSION
from tests.waiting import wait_until


def test_a_node_states_what_its_agent_and_keeper_can_do(new_machine):
    facts = new_machine(address="127.0.0.1").executor.facts()
    assert (facts.gains_by_upgrade, facts.keeper_version) == ([], VERSION)


@pytest.mark.parametrize("in_scratch", [False, True])
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"launch": {"changes": {"colour": "red"}}}, "colour"),
        ({"env": {"A": "\ud800"}}, "surrogates"),
    ],
)
def test_a_launch_that_cannot_be_prepared_fails_alone(machine, folder, in_scratch, fields, cause):
    place = None if in_scratch else folder
    bad, good = machine.send(
        machine.start(["true"], folder=place, **fields), machine.start(["true"], folder=place)
    )
    assert (bad.wait().ending, good.wait().exit_code) == (Ending.CANNOT_START, 0)
    assert cause in bad.report.message


def test_literal_text_is_never_filled_in(machine, folder):
    command, env = ["sh", "-c", 'echo "$0" "$A"', "$$(Memory)"], {"A": "$$(Site)" * 300}
    job = machine.run(command, env=env, folder=folder, literal=True)
    assert job.printed(2) == ["$$(Memory)", env["A"]]


def test_a_late_macro_chooses_among_executables_that_were_sent(machine):
    scripts = {name: f"#!/bin/sh\necho {name}".encode() for name in ("LINUX", "WINDOWS")}
    inputs = [Input(f"{name}/run", machine.store.add(text)) for name, text in scripts.items()]
    job = machine.run(["/far/$$(OpSys)/run"], inputs=inputs, executable_input="$$(OpSys)/run")
    assert job.printed() == ["LINUX"]


@pytest.mark.parametrize("transfer", [Transfer.NEVER, Transfer.ALWAYS])
def test_piped_input_is_read_in_either_kind_of_folder_and_leaves_no_trace(
    machine, folder, transfer
):
    job = machine.run(
        "cat; readlink /proc/self/fd/0; pwd",
        folder=folder,
        transfer=transfer,
        account="nobody" if os.geteuid() == 0 else pwd.getpwuid(os.geteuid()).pw_name,
        inputs=[Input(".piped", machine.store.add(b"sent\n"))],
        stdin_input=".piped",
    )
    text, source, where = job.printed(3)
    assert (text, where == str(folder)) == ("sent", transfer is Transfer.NEVER)
    assert (job.results(), job.report.notes, os.listdir(folder)) == ({}, [], [])
    job.forget()
    wait_until(lambda: not Path(source).exists())


def test_a_stopped_attempt_returns_the_output_that_the_next_will_continue(machine):
    job = machine.run("touch a; echo 1; sleep 300", stdout="out", output_mode=OutputMode.CONTINUE)
    job.printed()
    assert job.stop().results() == {"out": b"1\n"}


def test_a_folder_that_was_deleted_is_named(machine, folder):
    assert f'cannot enter the folder "{folder}/gone"' in (
        machine.run(["true"], folder=folder / "gone").wait().message
    )
    report = machine.run('rm -r "$PWD"').wait()
    assert report.ending is Ending.TRANSFER_FAILED
    assert "folder was removed" in report.message


def test_an_account_that_was_here_before_and_is_not_found_is_the_nodes_fault(
    needs_root, machine, monkeypatch
):
    assert machine.run(["true"], account="nobody").wait().exit_code == 0
    monkeypatch.setattr(pwd, "getpwnam", {}.__getitem__)
    report = machine.run(["true"], account="nobody").wait()
    assert report.ending is Ending.NODE_FAULT
    assert 'cannot look up the Unix account "nobody"' in report.message


def test_a_directory_that_gives_an_error_is_the_nodes_fault(tmp_path, monkeypatch):
    monkeypatch.setattr(accounts, "_lookup_error", lambda name: errno.ECONNREFUSED)
    with pytest.raises(accounts.NoAccount, match="Connection refused") as raised:
        accounts.find_account("no-such-account", tmp_path)
    assert raised.value.ending is Ending.NODE_FAULT
