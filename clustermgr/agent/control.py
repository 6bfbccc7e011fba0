"""Looking at and ending a machine's jobs from outside the agent. `home` is CLUSTERMGR_HOME."""

from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from clustermgr.agent.keeper import folders
from clustermgr.agent.keeper.connect import end_keepers
from clustermgr.core import locks, processes
from clustermgr.core.states import Ending

FOLDER = "agent"
AGENT_LOCK = "agent.lock"  # one agent per state folder
AGENT_PATIENCE_SECONDS = 10


def has_agent(home: Path) -> bool:
    folder = home / FOLDER
    return folder.exists() and bool(locks.holder(folder / AGENT_LOCK))


def running_jobs(home: Path) -> int:
    return folders.running_jobs(home / FOLDER)


def stop_jobs(home: Path) -> int:
    """End the agent, then the keepers and their jobs, each with its grace period.

    Returns how many there were. The next agent reports them lost, so they cost no retry.
    """
    folder = home / FOLDER
    if not folder.exists():
        return 0
    if agent := locks.holder(folder / AGENT_LOCK):
        processes.end(agent, AGENT_PATIENCE_SECONDS)
    count = running_jobs(home)
    end_keepers(folder)
    _remove_scratch_folders(folder)
    return count


def _remove_scratch_folders(folder: Path) -> None:
    """Those of the jobs that were cut short. The others hold results that have yet to go home."""
    from clustermgr.agent.files import harvest, scratch  # late: `up` holds this module for good

    for record in folders.ended(folder):
        if record.note and record.report.ending is Ending.LOST:
            path = Path(msgpack.decode(record.note, type=harvest.Harvest).folder)
            scratch.remove(path)
            with suppress(OSError):
                path.parent.rmdir()
