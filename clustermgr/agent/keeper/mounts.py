"""The processes that a job's own files depend on, and that must outlast it when it is stopped.

Apptainer serves an image through squashfuse and the like, and takes those down as soon as the
image's first process ends, though that may be only a shell around the one with the handler.
"""

import os
import signal
from contextlib import suppress
from pathlib import Path

from clustermgr.core import processes

_RUNTIMES = (b"Apptainer runtime parent", b"Singularity runtime parent")
# For those whose descriptors we may not see.
_FILE_SERVERS = ("squashfuse", "squashfuse_ll", "fuse-overlayfs", "fuse2fs", "gocryptfs")


class MountHelpers:
    def __init__(self, pids: list[int]) -> None:
        self._runtimes = {pid for pid in pids if _is_runtime(pid)}
        self.pids = self._runtimes | {pid for pid in pids if _serves_files(pid)}
        self._paused: dict[int, set[int]] = {}  # each runtime, and the processes in its image

    def pause_runtimes(self, table: processes.Table) -> None:
        self._paused = {pid: set(table.descendants(pid)) - self.pids for pid in self._runtimes}
        processes.send_signal(self._runtimes, signal.SIGSTOP)

    def release(self, table: processes.Table, alive: set[int]) -> None:
        """Let each go once nothing needs it. A script may be waiting for one runtime to end."""
        for runtime, users in list(self._paused.items()):
            users.update(table.trees(users))
            if not users & alive:
                del self._paused[runtime]
                processes.send_signal([runtime], signal.SIGCONT)
        if alive <= self.pids:
            processes.send_signal(alive, signal.SIGTERM)
            processes.send_signal(alive, signal.SIGCONT)
            self.pids, self._paused = set(), {}


def _is_runtime(pid: int) -> bool:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes().startswith(_RUNTIMES)
    return False


def _serves_files(pid: int) -> bool:
    if processes.name(pid) in _FILE_SERVERS:
        return True
    with suppress(OSError):
        for number in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{number}") == "/dev/fuse":
                    return True
    return False
