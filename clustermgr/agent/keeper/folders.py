"""Where an agent's keepers have their locks, sockets and journals.

The first has the agent's own folder. One that starts while that is taken has a numbered folder
inside it, and all else about the two is alike.
"""

import itertools
from collections.abc import Container
from pathlib import Path

from clustermgr.agent.keeper import journal
from clustermgr.core import processes


def existing(state: Path) -> list[Path]:
    return [state, *sorted(filter(Path.is_dir, state.glob("keeper-[0-9]*")))]


def first_free(state: Path, taken: Container[Path]) -> Path:
    numbered = (state / f"keeper-{number}" for number in itertools.count(2))
    folder = next(each for each in itertools.chain([state], numbered) if each not in taken)
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def state_of(folder: Path) -> Path:
    return folder.parent if folder in existing(folder.parent)[1:] else folder


def running_jobs(state: Path) -> int:
    return sum(map(running_jobs_of_one, existing(state)))


def running_jobs_of_one(folder: Path) -> int:
    left = journal.read(folder)
    if left.opened and left.opened.boot_id != processes.boot_id():
        return 0
    return sum(isinstance(record, journal.Started) for record in left.containers.values())


def ended(state: Path) -> list[journal.Ended]:
    """The ends that the server has yet to acknowledge."""
    return [
        record
        for folder in existing(state)
        for record in journal.read(folder).containers.values()
        if isinstance(record, journal.Ended)
    ]
