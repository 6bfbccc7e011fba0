"""The keeper's promises: standbys, and what outlives the agent and the keeper itself."""

import os
import signal
import subprocess
from itertools import pairwise

import psutil
import pytest

from clustermgr.agent import control
from clustermgr.agent.executor import Delivered, Orders
from clustermgr.agent.keeper import journal, recovery
from clustermgr.agent.keeper.standbys import WAIT_SECONDS, Standbys
from clustermgr.agent.keeper.wire import SlotKind, Task
from clustermgr.agent.local import health
from clustermgr.core import processes
from clustermgr.core.specs import Input
from clustermgr.core.states import Ending, Stream
from tests.agent.machine import ESCAPEES, SLEEP, UNTIL_GO, is_alive, wait_until_dead
from tests.waiting import wait_until


def siblings(machine, first, *standbys, **fields):
    booked = machine.start(first, **fields)
    ahead = {"group": booked.launch.group, "standby": True}
    return machine.send(booked, *(machine.start(each, launch=ahead, **fields) for each in standbys))


def test_standbys_take_the_freed_slot_one_at_a_time(machine, folder):
    def chain():  # on a busy machine, all may expire before the first job ends
        (folder / "log").write_text("")
        jobs = siblings(
            machine, *["mkdir slot && echo ran >> log && rmdir slot"] * 6, folder=folder
        )
        ran = [job for job in jobs if job.wait().ending is not Ending.NEVER_STARTED]
        return len(ran) > 2 and ran

    ran = wait_until(chain)
    assert [job.report.exit_code for job in ran] == [0] * len(ran)
    assert (folder / "log").read_text() == "ran\n" * len(ran)
    # The server must never see the slot free while the next job is in it.
    ended, started = set(), set()
    for batch in machine.history:
        ended |= {report.container for report in batch if report.ending}
        started |= {report.container for report in batch if report.started_at}
        for job, heir in pairwise(ran):
            assert job.container not in ended or heir.container in started


def test_a_standby_expires_unstarted_if_no_slot_is_freed(machine, folder):
    first, standby = siblings(machine, UNTIL_GO, "touch ran", folder=folder)
    assert (standby.wait().ending, standby.report.started_at) == (Ending.NEVER_STARTED, None)
    (folder / "go").touch()
    first.wait()
    assert not (folder / "ran").exists()


def test_a_standby_gets_no_slot_from_a_stopped_sibling_or_another_group(machine, folder):
    first, standby = siblings(machine, SLEEP, "touch ran", folder=folder)
    machine.run(["true"], folder=folder)
    first.stop()
    assert standby.wait().ending is Ending.NEVER_STARTED
    assert not (folder / "ran").exists()


def test_standbys_go_oldest_first_and_never_late():
    standbys = Standbys()
    for container, group in ((1, 7), (2, 7), (3, 7), (4, 8)):
        standbys.add(Task(container, "", group, SlotKind(1), b"", 0), now=container / 10)
    assert [task.container for task in standbys.expire(0.4, running_groups={7})] == [4]
    assert standbys.take(7, now=0.5).container == 1
    assert standbys.take(7, now=0.25 + WAIT_SECONDS).container == 3
    assert [task.container for task in standbys.expire(0.25 + WAIT_SECONDS, {7})] == [2]


def test_a_new_agent_takes_over_what_ran_and_ended_without_one(new_machine, folder):
    machine = new_machine()
    running = machine.run(f"echo early; echo late; {SLEEP}", folder=folder)
    ending = machine.run(f"echo $$; {UNTIL_GO}; echo bye; exit 4", folder=folder)
    running.printed(2)
    (pid,) = ending.printed()
    machine.executor.apply(Orders(delivered=[Delivered(running.container, Stream.STDOUT, 6)]))
    machine.stop_agent()
    (folder / "go").touch()
    wait_until(lambda: control.running_jobs(machine.home) == 1)

    machine.start_agent()
    assert (ending.report.exit_code, ending.text()) == (4, f"{pid}\nbye\n")
    assert (running.report.ending, running.pieces()) == (None, [(6, b"late\n")])
    assert running.stop().wait().ending is Ending.STOPPED


def test_with_no_agent_the_keeper_enforces_limits_then_exits_and_forgets_nothing(
    new_machine, folder
):
    machine = new_machine()
    stubborn = f"trap '' TERM; echo $$; exec {SLEEP}"
    timed, stopped = (machine.run(stubborn, folder=folder, grace_seconds=1) for _ in range(2))
    pids, keeper = timed.printed() + stopped.printed(), machine.keeper.pid
    timed.change(time_limit_seconds=1)
    stopped.stop()
    machine.stop_agent()
    wait_until_dead(*pids, keeper)

    machine.start_agent()
    assert (timed.report.ending, timed.report.signal) == (Ending.OUT_OF_TIME, signal.SIGKILL)
    assert (stopped.report.ending, stopped.text()) == (Ending.STOPPED, f"{pids[1]}\n")
    timed.forget()
    machine.stop_agent()
    machine.start_agent()
    assert list(machine.reports) == [stopped.container]


@pytest.mark.parametrize("starter_too", [False, True])
def test_a_dead_keepers_successor_kills_its_trees(new_machine, use_cgroups, folder, starter_too):
    machine = new_machine(cgroups=use_cgroups)
    job = machine.run(f"echo $PPID; {ESCAPEES}; wait", folder=folder)
    starter, *pids = job.printed(4)
    keeper = machine.keeper
    if starter_too:
        keeper.suspend()
        psutil.Process(int(starter)).kill()
        if not use_cgroups:  # an orphan with no variables is beyond any tree or marker
            psutil.Process(int(pids.pop())).kill()
    keeper.kill()
    assert job.wait().ending is Ending.LOST
    assert not any(map(is_alive, [starter, *pids]))
    assert machine.run(["true"], folder=folder).wait().exit_code == 0


def test_a_launch_that_a_dying_keeper_never_read_is_handed_back(new_machine, folder):
    machine = new_machine()
    keeper = machine.keeper
    keeper.suspend()
    job = machine.run("touch ran", folder=folder)
    keeper.kill()
    assert job.wait().ending is Ending.NEVER_STARTED
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("rebooted", [False, True])
def test_recovery_spares_a_stranger_who_has_a_journalled_pid(tmp_path, rebooted):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        started = processes.read(stranger.pid).started
        records = [
            journal.Opened("another boot" if rebooted else processes.boot_id(), []),
            journal.Forked(stranger.pid, started if rebooted else started - 1),
            journal.Started(5, "container_5", 1.0, b""),
        ]
        assert journal.Journal(tmp_path).rewrite(records)
        with (tmp_path / journal.NAME).open("ab") as file:
            file.write(b"\0\0\0\x40half a record")
        (ended,) = recovery.recover(tmp_path)
        assert stranger.poll() is None
    assert (ended.report.container, ended.report.ending) == (5, Ending.LOST)
    assert ("rebooted" in ended.report.message) == rebooted


def test_down_ends_jobs_gracefully_and_they_are_not_blamed(new_machine, tmp_path, folder):
    machine = new_machine(home=tmp_path / ("too long for a socket " * 6))
    job = machine.run(f"trap 'touch saved; exit' TERM; {ESCAPEES}; wait", folder=folder)
    pids, keeper = job.printed(3), machine.keeper.pid
    cgroup_folders = journal.read(machine.state).opened.cgroups
    machine.stop_agent()

    assert control.stop_jobs(machine.home) == 1
    assert not any(map(is_alive, [keeper, *pids]))
    assert (folder / "saved").exists()
    assert not any(map(os.path.exists, cgroup_folders))
    assert control.stop_jobs(machine.home) == control.running_jobs(machine.home) == 0
    machine.start_agent()
    assert job.report.ending is Ending.LOST


def test_a_keeper_that_runs_out_of_descriptors_harms_no_running_job(
    new_machine, use_cgroups, folder
):
    machine = new_machine(cgroups=use_cgroups)
    keeper = machine.keeper
    keeper.rlimit(psutil.RLIMIT_NOFILE, (40, keeper.rlimit(psutil.RLIMIT_NOFILE)[1]))
    jobs = [machine.run(UNTIL_GO, folder=folder) for _ in range(14)]
    assert jobs[-1].wait().ending is Ending.NODE_FAULT
    assert jobs[0].stop().wait().ending is Ending.STOPPED
    (folder / "go").touch()
    assert {job.wait().ending for job in jobs[1:]} == {Ending.EXITED, Ending.NODE_FAULT}
    assert machine.keeper == keeper


@pytest.fixture
def small_disk(needs_root, tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "small", tmp_path]).returncode:
        pytest.skip("this account may not mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_an_input_too_large_for_the_disk_is_the_jobs_fault(small_disk, new_machine):
    machine = new_machine(home=small_disk)
    report = machine.run(["true"], inputs=[Input("big", machine.store.add(bytes(2**21)))]).wait()
    assert (report.ending, "do not fit" in report.message) == (Ending.TRANSFER_FAILED, True)
    assert machine.run(["true"]).wait().exit_code == 0


def test_a_full_disk_is_the_nodes_fault_and_passes(small_disk, new_machine, folder):
    machine = new_machine(home=small_disk)
    running = machine.run(f"echo ready; {UNTIL_GO}; head -c 9000 /dev/zero", folder=folder)
    running.printed()
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(2**21))
    assert "is full" in health.disk_problem(machine.state)

    (folder / "go").touch()
    assert running.wait().exit_code == 0
    assert len(running.text()) == 9006
    assert machine.run("touch ran", folder=folder).wait().ending is Ending.NODE_FAULT
    assert not (folder / "ran").exists()

    (small_disk / "filler").unlink()
    assert health.disk_problem(machine.state) == ""
    assert machine.run(["true"], folder=folder).wait().exit_code == 0
