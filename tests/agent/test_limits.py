"""Stopping jobs and holding them to their limits, with cgroups and without."""

import os
import signal
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from clustermgr.agent.keeper import cgroups
from clustermgr.agent.keeper.slot import BASE_PROCESSES, PROCESSES_PER_CPU
from clustermgr.core.resources import Resources
from clustermgr.core.states import Ending
from tests.agent.machine import ESCAPEES, SLEEP, UNTIL_GO, is_alive, wait_until_dead
from tests.waiting import wait_until


def python(code):
    return f"'{sys.executable}' -S -c '{code}'"


def hog(mib, then="pass"):
    return python(f'import time; held = b"x" * ({mib} << 20); {then}')


def test_a_stop_ends_the_whole_tree(either, folder):
    job = either.run(f"{ESCAPEES}; wait", folder=folder)
    pids = job.printed(3)
    report = job.stop().wait()
    assert (report.ending, report.signal) == (Ending.STOPPED, signal.SIGTERM)
    assert not any(map(is_alive, pids))


def test_a_child_gets_the_grace_period_even_if_its_shell_dies_at_once(either, folder):
    child = f"trap 'sleep 0.4; echo saved; exit 0' TERM; echo ready; {UNTIL_GO}"
    job = either.run(["sh", "-c", 'sh -c "$0"; true', child], folder=folder, grace_seconds=100)
    job.printed()
    assert job.stop().wait().ending is Ending.STOPPED
    assert job.text().split() == ["ready", "saved"]


def test_an_exit_after_our_signal_is_not_a_result(machine, folder):
    job = machine.run(f"trap 'exit 0' TERM; echo ready; {UNTIL_GO}", folder=folder)
    job.printed()
    report = job.stop().wait()
    assert (report.ending, report.exit_code) == (Ending.STOPPED, 0)


def test_an_exit_before_our_signal_is_the_result(machine, folder):
    job = machine.run(
        f"trap '' TERM; echo $$; ({UNTIL_GO}) & exit 7", folder=folder, grace_seconds=1
    )
    shell = int(job.printed()[0])
    wait_until(lambda: not psutil.pid_exists(shell))
    report = job.stop().wait()
    assert (report.ending, report.exit_code) == (Ending.EXITED, 7)


def test_an_exit_that_nobody_had_noticed_yet_is_the_result_too(either, folder):
    job = either.run(f"echo $$ $PPID; {UNTIL_GO}; exit 7", folder=folder)
    shell, starter = map(int, job.printed(2))
    os.kill(starter, signal.SIGSTOP)
    (folder / "go").touch()
    wait_until_dead(shell)
    report = job.stop().wait()
    assert (report.ending, report.exit_code) == (Ending.EXITED, 7)


def test_a_job_that_ignores_sigterm_and_freezes_its_parent_is_killed(either, folder):
    script = f"trap '' TERM; kill -STOP $PPID; echo ready; exec {SLEEP}"
    job = either.run(script, folder=folder, grace_seconds=0)
    job.printed()
    assert job.stop().wait().ending is Ending.STOPPED


def test_a_job_that_kills_its_parent_harms_only_itself(either, folder):
    bystander = either.run(f"echo ready; {UNTIL_GO}", folder=folder)
    bystander.printed()
    job = either.run(f"{ESCAPEES}; kill -TERM $PPID; kill -KILL $PPID; wait", folder=folder)
    assert (job.wait().ending, job.report.signal) == (Ending.EXITED, signal.SIGKILL)
    assert not any(map(is_alive, job.printed(3)))
    (folder / "go").touch()
    assert bystander.wait().exit_code == 0


def test_a_time_limit_ends_a_job_unless_it_is_extended(machine, folder):
    extended = machine.run(UNTIL_GO, folder=folder, time_limit_seconds=100)
    extended.change(time_limit_seconds=200)
    shortened = machine.run(SLEEP, folder=folder, time_limit_seconds=100)
    shortened.change(time_limit_seconds=1)
    assert shortened.wait().ending is Ending.OUT_OF_TIME
    assert shortened.report.ended_at - shortened.report.started_at > 0.9
    (folder / "go").touch()
    assert extended.wait().ending is Ending.EXITED


def test_a_path_that_hangs_blocks_only_its_job_which_can_still_be_stopped(either, folder):
    os.mkfifo(folder / "hung")  # opening it blocks, as on a dead mount
    stuck = either.run(["cat"], folder=folder, stdin="hung")
    assert either.run(["true"], folder=folder).wait().exit_code == 0
    assert stuck.stop().wait().ending is Ending.STOPPED


def test_a_job_is_held_to_the_memory_that_it_named(either, folder):
    job = either.run(f"{hog(200, 'time.sleep(300)')}; {SLEEP}", folder=folder, memory_mib=64)
    assert job.wait().ending is Ending.OUT_OF_MEMORY
    assert 64 <= job.report.peak_memory_mib <= 230


def test_running_out_of_memory_counts_even_if_the_shell_exits_0(either, folder):
    job = either.run(f"{hog(100)}; exit 0", folder=folder, memory_mib=32)
    assert job.wait().ending is Ending.OUT_OF_MEMORY


def test_memory_is_added_up_over_the_tree(either, folder):
    script = f"for n in 1 2 3; do {hog(40, 'time.sleep(300)')} & done; wait"
    assert either.run(script, folder=folder, memory_mib=90).wait().ending is Ending.OUT_OF_MEMORY


MAPS = """
import mmap, sys, time
with open(sys.argv[1], "r+b") as file:
    mapped = mmap.mmap(file.fileno(), 0, access=getattr(mmap, sys.argv[2]))
    for offset in range(0, len(mapped), 4096):
        if sys.argv[3] == "write":
            mapped[offset] = 1
        mapped[offset]
    time.sleep(float(sys.argv[4]))
"""


@pytest.mark.parametrize(
    ("place", "access", "use", "seconds", "ending"),
    [
        (None, "ACCESS_READ", "read", 0, Ending.EXITED),
        (None, "ACCESS_READ", "read", 0.7, Ending.EXITED),
        (None, "ACCESS_COPY", "read", 0.7, Ending.EXITED),
        ("/dev/shm", "ACCESS_READ", "read", 0.7, Ending.EXITED),
        (None, "ACCESS_COPY", "write", 100, Ending.OUT_OF_MEMORY),
        ("/dev/shm", "ACCESS_WRITE", "write", 100, Ending.OUT_OF_MEMORY),
    ],
)
def test_a_mapped_file_is_memory_only_where_nothing_else_holds_it(
    machine_without_cgroups, folder, place, access, use, seconds, ending
):
    with tempfile.NamedTemporaryFile(dir=place) as file:
        file.write(b"x" * 50 * 2**20)
        file.flush()
        command = [sys.executable, "-S", "-c", MAPS, file.name, access, use, seconds]
        report = machine_without_cgroups.run(command, folder=folder, memory_mib=32).wait()
    assert report.ending is ending
    assert (report.peak_memory_mib < 32) == (ending is Ending.EXITED)


def test_a_job_that_names_no_memory_may_pass_its_booking_and_its_peak_is_its_own(either, folder):
    start = either.start(hog(80), folder=folder)
    start.launch.booked = Resources(1, 16, 0)
    large = either.send(start)[0].wait()
    small = either.run(["true"], folder=folder).wait()
    assert large.exit_code == 0
    assert 80 <= large.peak_memory_mib < 120
    assert 1 <= small.peak_memory_mib <= 8


def test_a_job_runs_below_our_own_cgroup_with_its_share_of_the_cpus(needs_cgroups, machine, folder):
    job = machine.run(f"echo $$; {UNTIL_GO}", folder=folder, cpus=3)
    pid = int(job.printed()[0])
    version, own = cgroups.own_cgroups()
    base = own["cpu"].parent if own["cpu"].name == cgroups.LEAF else own["cpu"]
    (slot,) = (each for each in base.glob("clustermgr-*/slot-*") if pid in cgroups.pids_in(each))
    name, weight = ("cpu.weight", 300) if version == 2 else ("cpu.shares", 3072)
    assert int(Path(slot, name).read_text()) == weight
    wait_until(lambda: int(Path(slot.parent, name).read_text()) >= weight)  # once it has lasted
    job.stop().wait()
    wait_until(lambda: not slot.exists())


def test_a_job_cannot_start_processes_without_bound(needs_cgroups, machine, folder):
    limit = BASE_PROCESSES + PROCESSES_PER_CPU
    code = f"""
import _thread, os
_thread.stack_size(65536)
never = _thread.allocate_lock()
never.acquire()
try:
    for count in range({limit + 100}):
        _thread.start_new_thread(never.acquire, ())
finally:
    print(count, flush=True)
    os._exit(0)
"""
    job = machine.run([sys.executable, "-S", "-c", code], folder=folder)
    assert limit - 10 < int(job.printed()[0]) <= limit
