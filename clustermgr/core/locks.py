"""File locks. The kernel drops one when its holder dies, so none is ever stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def holding(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Wait for the lock, and keep it for the block."""
    descriptor = _open(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def holding_if_free(path: Path) -> Iterator[bool]:
    """Keep the lock for the block unless another process has it, and yield whether we do."""
    descriptor = take(path)
    try:
        yield descriptor is not None
    finally:
        if descriptor is not None:
            os.close(descriptor)


def take(path: Path) -> int | None:
    """The descriptor that now holds the lock, or None if another process does."""
    descriptor = _open(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_held(path: Path) -> bool:
    with holding_if_free(path) as was_free:
        return not was_free


def sign(descriptor: int) -> None:
    """Say who holds the lock."""
    os.ftruncate(descriptor, 0)
    with suppress(OSError):  # a full disk must not keep an agent from saying that it is full
        os.write(descriptor, str(os.getpid()).encode())


def holder(path: Path) -> int | None:
    """The process that holds a lock and has signed it."""
    signature = path.read_text() if is_held(path) else ""
    return int(signature) if signature else None


def _open(path: Path) -> int:
    return os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
