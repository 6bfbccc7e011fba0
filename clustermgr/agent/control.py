"""Looking at and ending a machine's jobs from outside the agent. `home` is CLUSTERMGR_HOME."""

from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from clustermgr.agent.keeper import journal
from clustermgr.agent.keeper.connect import connect, connect_if_running
from clustermgr.core import locks, processes
from clustermgr.core.states import Ending

FOLDER = "agent"
AGENT_LOCK = "agent.lock"  # one agent per state folder
AGENT_PATIENCE_SECONDS = 10


def has_agent(home: Path) -> bool:
    folder = home / FOLDER
    return folder.exists() and bool(locks.holder(folder / AGENT_LOCK))


def running_jobs(home: Path) -> int:
    left = journal.read(home / FOLDER)
    if not left.opened or left.opened.boot_id != processes.boot_id():
        return 0
    return sum(isinstance(record, journal.Started) for record in left.containers.values())


def stop_jobs(home: Path) -> int:
    """End the agent, then the keeper and its jobs, each with its grace period.

    Returns how many there were. The next agent reports them lost, so they cost no retry.
    """
    folder = home / FOLDER
    if not folder.exists():
        return 0
    if agent := locks.holder(folder / AGENT_LOCK):
        processes.end(agent, AGENT_PATIENCE_SECONDS)
    count = running_jobs(home)
    # If the keeper died, the one that this starts kills what it left.
    if greeted := connect(folder, cgroups=False) if count else connect_if_running(folder):
        channel, hello = greeted
        with channel.socket:
            processes.end(hello.pid)
        _remove_scratch_folders(folder)
    return count


def _remove_scratch_folders(folder: Path) -> None:
    """Those of the jobs that were cut short. The others hold results that have yet to go home."""
    from clustermgr.agent.local import results, scratch  # late: `up` holds this module for good

    for record in journal.read(folder).containers.values():
        if (
            isinstance(record, journal.Ended)
            and record.note
            and record.report.ending is Ending.LOST
        ):
            path = Path(msgpack.decode(record.note, type=results.Harvest).folder)
            scratch.remove(path)
            with suppress(OSError):
                path.parent.rmdir()
