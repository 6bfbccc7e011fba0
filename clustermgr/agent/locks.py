"""One agent and one keeper per state folder. The kernel drops a lock when its holder dies."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

AGENT, KEEPER = "agent.lock", "keeper.lock"


def take(path: Path) -> int | None:
    """The descriptor that now holds the lock, or None if another process does."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def sign(descriptor: int) -> None:
    """Say who holds the lock."""
    os.ftruncate(descriptor, 0)
    with suppress(OSError):  # a full disk must not keep the agent from saying that it is full
        os.write(descriptor, str(os.getpid()).encode())


def holder(path: Path) -> int | None:
    """The process that holds a lock and has signed it."""
    signature = path.read_text() if is_held(path) else ""
    return int(signature) if signature else None


def is_held(path: Path) -> bool:
    if (descriptor := take(path)) is not None:
        os.close(descriptor)
    return descriptor is None
