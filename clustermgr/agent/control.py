"""Looking at and ending a machine's jobs from outside the agent. `home` is CLUSTERMGR_HOME."""

import os
import signal
import time
from contextlib import closing, suppress
from pathlib import Path

from clustermgr.agent import locks
from clustermgr.agent.keeper import journal, processes
from clustermgr.agent.keeper.connect import connect

FOLDER = "agent"


def running_jobs(home: Path) -> int:
    left = journal.read(home / FOLDER)
    if not left.opened or left.opened.boot_id != processes.boot_id():
        return 0
    return sum(isinstance(record, journal.Started) for record in left.containers.values())


def stop_jobs(home: Path) -> int:
    """End the keeper and its jobs, each with its grace period. Call it once the agent is gone.

    Returns how many there were. The next agent reports them lost, so they cost no retry.
    """
    folder = home / FOLDER
    if not folder.exists():
        return 0
    count = running_jobs(home)
    if not count and not locks.is_held(folder / locks.KEEPER):
        return 0
    # If the keeper died, the one that this starts kills what it left.
    channel, hello = connect(folder, cgroups=False)
    with closing(channel.socket), suppress(ProcessLookupError):
        os.kill(hello.pid, signal.SIGTERM)
    while (keeper := processes.read(hello.pid)) and not keeper.zombie:
        time.sleep(0.02)
    return count
