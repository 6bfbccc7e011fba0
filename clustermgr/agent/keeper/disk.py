"""Holding a scratch folder to its size. Runs in the starter, a little at a time."""

import math
import os
import stat
import time
from collections.abc import Generator
from contextlib import suppress

LOOK_SECONDS = 1.0
MOST_OF_A_CPU = 0.02  # so a folder of very many files is looked at less often
_ENTRIES_PER_TURN = 500


class DiskWatch:
    def __init__(self, folder: str, limit_mib: int) -> None:
        self._folder, self.limit_mib = folder, limit_mib
        self.due_at = time.monotonic() + LOOK_SECONDS
        self._walk: Generator[None, None, int] | None = None
        self._spent_seconds = 0.0

    def look(self) -> int | None:
        """The folder's size in bytes, the first time that it is too large."""
        began = time.monotonic()
        self._walk = self._walk or _size_of(self._folder)
        try:
            next(self._walk)
        except StopIteration as end:
            pause = max(LOOK_SECONDS, self._spent_seconds / MOST_OF_A_CPU)
            self._walk, self._spent_seconds, self.due_at = None, 0.0, began + pause
            if end.value > self.limit_mib * 2**20:
                self.due_at = math.inf
                return int(end.value)
        self._spent_seconds += time.monotonic() - began
        return None


def _size_of(folder: str) -> Generator[None, None, int]:
    """As `du -x` counts: blocks in use, each file once, and no link followed."""
    total, count, unread = 0, 0, [folder]
    linked: set[int] = set()
    device = None
    while unread:
        with suppress(OSError), os.scandir(path := unread.pop()) as entries:
            device = device or os.stat(path).st_dev
            for entry in entries:
                if (count := count + 1) % _ENTRIES_PER_TURN == 0:
                    yield
                with suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        unread += [entry.path] * (status.st_dev == device)
                    elif status.st_nlink > 1:
                        if status.st_ino in linked:
                            continue
                        linked.add(status.st_ino)
                    total += status.st_blocks * 512
    return total
