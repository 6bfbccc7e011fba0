"""An interactive job's terminal, which outlasts whoever is attached to it."""

import os
import pwd
import signal

import pytest

from clustermgr.agent.keeper.inside.terminal import RECENT_BYTES
from clustermgr.core.frames import Exit, Frame, Purpose, Window
from clustermgr.core.specs import Transfer
from clustermgr.core.states import Ending
from tests.agent.machine import SLEEP, UNTIL_GO, wait_until_dead
from tests.agent.tunnel_ends import TunnelEnd
from tests.waiting import wait_until

SHELL = ["bash", "--norc"]


def attach(job, **request):
    return TunnelEnd(job, Purpose.ATTACH, **{"window": Window()} | request)


def test_a_shell_starts_at_the_right_size_and_its_status_is_the_jobs(either, folder):
    job = either.run("stty size; exec bash --norc", folder=folder, interactive=True)
    with attach(job, window=Window(40, 120)) as tunnel:
        tunnel.shows("40 120").type(f"sh -c 'echo be$((1+1))gun; exec {SLEEP}'\n").shows("be2gun")
        tunnel.type("\x1a").shows("Stopped").type("kill -9 %1; wait; exit 5\n").type("exit 5\n")
        assert tunnel.end() == Exit(5)
    assert (job.wait().exit_code, job.text()) == (5, "")


def test_it_outlasts_the_client_and_the_agent(new_machine, folder):
    machine = new_machine()
    job = machine.run(SHELL, folder=folder, interactive=True)
    with attach(job) as first:
        first.type(f"kept=$((6*7)); echo a$kept; {UNTIL_GO}; echo b$kept\n").shows("a42")
    machine.stop_agent()
    (folder / "go").touch()
    machine.start_agent()
    with attach(job, offset=len(first.output)) as again, attach(job, window=None) as watcher:
        assert b"a42" not in again.shows("b42").output
        assert again.ready.offset == len(first.output)
        assert watcher.shows("b42").output.startswith(first.output)
        again.type("exit\n")
        assert again.end() == watcher.end() == Exit(0)


def test_a_reader_gets_every_byte_and_one_that_stalls_does_not_hold_it_up(machine, folder):
    script = "stty raw -echo; echo ready; head -c 1; seq 400000"
    job = machine.run(script, folder=folder, interactive=True)
    with attach(job) as stalled, attach(job) as reader:
        stalled.shows("ready")
        assert reader.shows("ready").type("\n").end() == Exit(0)
    assert reader.output.split()[1:] == [b"%d" % number for number in range(1, 400001)]


def test_a_job_that_ends_unseen_waits_to_show_its_recent_output(machine, folder):
    job = machine.run("seq 100000; echo $$ > pid; exit 2", folder=folder, interactive=True)
    wait_until_dead(wait_until(lambda: (folder / "pid").exists() and (folder / "pid").read_text()))
    with attach(job) as tunnel:
        assert tunnel.end() == Exit(2)
    assert (len(tunnel.output), tunnel.output.split()[-1]) == (RECENT_BYTES, b"100000")
    assert tunnel.ready.offset > 0
    assert job.wait().exit_code == 2


def test_a_stop_hangs_up_on_the_shell(machine, folder):
    job = machine.run(SHELL, folder=folder, interactive=True, grace_seconds=300)
    with attach(job) as tunnel:
        tunnel.type("echo $((6*7))\n").shows("42")
        job.stop()
        assert tunnel.end() == Exit(signal=signal.SIGHUP)
    assert job.wait().ending is Ending.STOPPED


def test_only_a_job_that_is_neither_used_nor_computing_is_idle(machine, folder):
    def shell(command, seconds=2):
        job = machine.run(command, folder=folder, interactive=True, idle_seconds=seconds)
        with attach(job) as tunnel:
            tunnel.until(lambda: tunnel.ready)
        return job

    attached, entered, extended = shell(SLEEP), shell(SLEEP), shell(SLEEP).change(idle_seconds=99)
    with attach(attached), TunnelEnd(entered, command=["cat"]):
        computing = shell("for n in $(seq 3000); do seq 500000 >/dev/null; sleep 0.02; done")
        idle = shell(SLEEP, 4).wait()
        spared = [attached, entered, extended, computing]
        assert [job.report.ending for job in spared] == [None] * 4
    assert (idle.ending, idle.message[:25]) == (Ending.STOPPED, "nobody had used it for 4s")
    for job in spared:
        job.stop()


def test_at_home_a_job_and_its_commands_have_the_accounts_login(machine, folder):
    (folder / ".profile").write_text("echo noise; export FROM_PROFILE=yes KEPT=no\n")
    account = pwd.getpwuid(os.geteuid())
    if os.path.basename(account.pw_shell) not in ("bash", "sh", "dash"):
        pytest.skip("this account's shell does not read .profile")
    home = {
        "at_home": True,
        "transfer": Transfer.NEVER,
        "env": {"HOME": str(folder), "KEPT": "yes"},
    }
    job, show = machine.run(SHELL, interactive=True, **home), "echo [$FROM_PROFILE $KEPT $(pwd)]"
    with attach(job) as shell, TunnelEnd(job, command=[show], through_shell=True) as command:
        command.shows(f"[yes yes {account.pw_dir}]")
        shell.type(f"{show}; exit\n").shows(f"[yes yes {account.pw_dir}]")
    assert job.wait().notes == []


def test_a_frame_that_cannot_be_read_ends_only_its_tunnel(machine, folder):
    job = machine.run(["cat"], folder=folder, interactive=True)
    with attach(job) as bad, attach(job) as good:
        assert "cannot read" in bad.send(Frame.RESIZE, b"{").end().message
        good.send(Frame.RESIZE, Window(-1, 10**9)).send(Frame.READY).type("alive\n\x04")
        assert good.end() == Exit(0)
