"""python -m clustermgr.agent.keeper FOLDER [--no-cgroups]

Returns once a detached keeper is listening, or at once if another holds the lock.
"""

import os
import resource
import signal
import socket
import sys
import zlib
from contextlib import suppress
from pathlib import Path

from clustermgr.agent.keeper import cgroups
from clustermgr.agent.keeper.inside import doors
from clustermgr.agent.keeper.loop import Keeper
from clustermgr.agent.keeper.recovery import recover
from clustermgr.agent.keeper.wire import LOCK, SOCKET, socket_address
from clustermgr.core import locks, processes


def main(folder: Path, use_cgroups: bool) -> None:
    lock = locks.take(folder / LOCK)
    if lock is None:
        return
    unreported = recover(folder)
    door = _bound(socket.SOCK_DGRAM, folder, doors.NAME)
    listener = _bound(socket.SOCK_STREAM, folder, SOCKET)
    listener.listen()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # until the loop can take it
    if os.fork():
        os._exit(0)
    os.setsid()
    processes.adopt_orphans("clustermgr-keep")
    with suppress(OSError, ValueError):  # each slot takes seven descriptors
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    name = f"clustermgr-{zlib.crc32(os.fsencode(folder)):08x}"
    hierarchy = cgroups.claim(name) if use_cgroups else None
    Keeper(folder, listener, door, hierarchy, unreported).run()
    if hierarchy:
        hierarchy.remove()


def _bound(kind: int, folder: Path, name: str) -> socket.socket:
    bound = socket.socket(socket.AF_UNIX, kind)
    with socket_address(folder, name) as address:
        with suppress(FileNotFoundError):
            os.unlink(address)
        bound.bind(address)
    return bound


if __name__ == "__main__":
    main(Path(sys.argv[1]), use_cgroups="--no-cgroups" not in sys.argv)
