"""What a new keeper does about the containers of one that died."""

import signal
import time
from pathlib import Path

from clustermgr.agent.keeper import cgroups, journal
from clustermgr.agent.keeper.wire import MARKER
from clustermgr.core import processes
from clustermgr.core.messages import Report
from clustermgr.core.states import Ending

PATIENCE_SECONDS = 10  # past this, what is left has its SIGKILL pending and cannot run again


def recover(folder: Path) -> list[journal.Ended]:
    """Kill every tree that was left, and return the ends that the server has yet to hear of."""
    left = journal.read(folder)
    if left.opened and left.opened.boot_id != processes.boot_id():
        cause = "its node was rebooted."
    else:  # also if the record of the boot is damaged: the jobs may be running
        _kill(left, left.opened.cgroups if left.opened else [])
        cause = "the process that watched over it on its node died, so it was killed."
    return [
        record if isinstance(record, journal.Ended) else _lost(record, cause)
        for record in left.containers.values()
    ]


def _lost(started: journal.Started, cause: str) -> journal.Ended:
    report = Report(started.container, started.started_at, time.time(), Ending.LOST, message=cause)
    return journal.Ended(report, [], started.note)


def _kill(left: journal.Contents, cgroup_folders: list[str]) -> None:
    markers = {
        f"{MARKER}={record.name}".encode()
        for record in left.containers.values()
        if isinstance(record, journal.Started)
    }
    deadline = time.monotonic() + PATIENCE_SECONDS
    while left.starters or markers:
        table = processes.Table()
        alive = {pid: process for pid, process in table.processes.items() if not process.zombie}
        starters = {
            forked.pid
            for forked in left.starters
            if forked.pid in alive and alive[forked.pid].started == forked.started
        }
        marked = {pid for pid in alive if markers and markers & set(processes.environment(pid))}
        caged = {pid for folder in cgroup_folders for pid in cgroups.pids_in(folder)}
        victims = alive.keys() & table.trees(starters | marked | caged)
        # Starters go last: while they live, orphans stay in their trees.
        processes.send_signal(victims - starters or starters, signal.SIGKILL)
        if not victims or time.monotonic() > deadline:
            processes.send_signal(starters, signal.SIGKILL)
            break
        time.sleep(0.01)
    for folder in cgroup_folders:
        cgroups.remove_folder(folder)
