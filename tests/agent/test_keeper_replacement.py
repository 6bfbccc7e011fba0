"""A new agent meets an old keeper: 1.0.0's own, and today's as the next version will find it."""

import psutil
import pytest

from clustermgr.agent import control
from clustermgr.agent.keeper import connect, folders, keepers
from clustermgr.agent.keeper.wire import ABILITIES, LOCK
from clustermgr.core import locks, processes
from clustermgr.core.abilities import Ability
from clustermgr.core.states import Ending
from clustermgr.core.version import VERSION
from tests.agent.machine import SLEEP, UNTIL_GO, is_alive, wait_until_dead
from tests.release import released
from tests.waiting import wait_until


@pytest.fixture
def machine_with_released_keeper(new_machine, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", released.env()["PYTHONPATH"])
        machine = new_machine()
    assert machine.executor.keeper.version == "1.0.0"
    return machine


@pytest.fixture(params=["1.0.0", "today's"])
def outdated(request, new_machine, monkeypatch):
    """A machine whose next agent will want another keeper."""
    if request.param == "1.0.0":
        return request.getfixturevalue("machine_with_released_keeper")
    monkeypatch.setattr(keepers, "VERSION", "99.0")
    return new_machine()


def restart_agent(machine):
    machine.stop_agent()
    machine.start_agent()


def test_an_old_keeper_finishes_its_jobs_beside_a_new_one_and_then_exits(outdated, folder):
    machine, old = outdated, outdated.keeper.pid
    finishing = machine.run(f"echo before; {UNTIL_GO}; echo after > result; exit 4")
    stopped = machine.run(f"echo $$; exec {SLEEP}", folder=folder)
    finishing.printed(), stopped.printed()
    restart_agent(machine)

    assert machine.executor.keeper.version == VERSION
    assert machine.executor.keepers.pids == [machine.keeper.pid, old]
    assert machine.executor.keepers.usable(Ability) == set(Ability)
    assert machine.run("umask", folder=folder, umask=0o027).printed() == ["0027"]
    assert machine.keeper.children()

    assert stopped.stop().wait().ending is Ending.STOPPED
    (scratch,) = machine.root.glob(f"*/*-{finishing.container}")
    (scratch / "go").touch()
    assert finishing.results() == {"go": b"", "result": b"after\n"}
    assert (finishing.report.exit_code, finishing.text()) == (4, "before\n")
    stopped.forget()
    assert old in machine.executor.keepers.pids  # until the server has every end
    finishing.forget()
    wait_until_dead(old)
    assert machine.executor.keepers.pids == [machine.keeper.pid]


def test_a_node_can_do_only_what_its_keeper_can(machine_with_released_keeper):
    usable = machine_with_released_keeper.executor.keepers.usable(Ability)
    assert usable == set(Ability) - ABILITIES
    assert Ability.PROCESS_SETTINGS not in usable


def test_the_next_agent_finds_both_keepers_and_down_ends_both(machine_with_released_keeper, folder):
    machine, script = machine_with_released_keeper, f"echo $$; exec {SLEEP}"
    jobs = [machine.run(script, folder=folder)]
    pids = jobs[0].printed()
    restart_agent(machine)
    jobs.append(machine.run(script, folder=folder))
    pids += jobs[1].printed()
    both = machine.executor.keepers.pids
    restart_agent(machine)
    assert machine.executor.keepers.pids == both
    assert [job.report.ending for job in jobs] == [None, None]

    machine.stop_agent()
    assert control.stop_jobs(machine.home) == 2
    assert not any(map(is_alive, pids + both))
    machine.start_agent()
    assert [job.report.ending for job in jobs] == [Ending.LOST, Ending.LOST]


def test_when_the_old_keeper_dies_its_journal_is_read_and_only_its_jobs_are_lost(
    machine_with_released_keeper, folder
):
    machine, old = machine_with_released_keeper, machine_with_released_keeper.keeper
    ended = machine.run("echo done; exit 3", folder=folder)
    lost = machine.run(f"echo $$; exec {SLEEP}", folder=folder)
    (pid,), _ = lost.printed(), ended.wait()
    restart_agent(machine)
    spared = machine.run(f"echo ready; {UNTIL_GO}", folder=folder)
    spared.printed()

    old.kill()
    assert (lost.wait().ending, is_alive(pid)) == (Ending.LOST, False)
    (folder / "go").touch()
    assert spared.wait().exit_code == 0
    restart_agent(machine)
    assert (ended.report.exit_code, ended.text()) == (3, "done\n")


def test_the_old_keeper_stays_in_use_if_no_new_one_starts(machine_with_released_keeper, folder):
    machine, old = machine_with_released_keeper, machine_with_released_keeper.keeper
    machine.run(f"echo ready; {SLEEP}", folder=folder).printed()
    (machine.state / "keeper-2").touch()
    restart_agent(machine)
    assert (machine.keeper, folders.existing(machine.state)) == (old, [machine.state])
    assert machine.run(["true"], folder=folder).wait().exit_code == 0


def test_a_keeper_that_is_killed_before_it_greets_is_started_again(tmp_path, monkeypatch):
    real, killed = connect._start, []

    def start_and_kill(folder, cgroups):
        monkeypatch.setattr(connect, "_start", real)
        real(folder, cgroups)
        channel, hello = connect.connect_if_running(folder)
        with channel.socket:
            psutil.Process(hello.pid).kill()
            wait_until(lambda: not locks.is_held(folder / LOCK))
        killed.append(hello.pid)

    monkeypatch.setattr(connect, "_start", start_and_kill)
    channel, hello = connect.connect(tmp_path, cgroups=False)
    with channel.socket:
        processes.end(hello.pid)
    assert hello.pid != killed[0]
