"""Reaching a state folder's keeper, which is started if there is none."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import msgpack

from clustermgr.agent.keeper.wire import LOCK, Channel, FromKeeper, socket_address
from clustermgr.core import locks
from clustermgr.core.errors import Refused

LOG = "keeper.log"
PATIENCE_SECONDS = 60
# All that the keeper takes from our environment: how to find Python's modules, and URLs.
_INHERITED = (
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)
_NEWS = msgpack.Decoder(FromKeeper)

# A blocking channel, and all that the keeper holds.
Greeted = tuple[Channel[FromKeeper], FromKeeper]


def connect(folder: Path, *, cgroups: bool) -> Greeted:
    if greeted := connect_if_running(folder):
        return greeted
    _start(folder, cgroups)
    if greeted := connect_if_running(folder):
        return greeted
    raise Refused(f"The process that runs jobs does not start. {folder / LOG} may say why.")


def connect_if_running(folder: Path) -> Greeted | None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while locks.is_held(folder / LOCK):
        with suppress(ConnectionError, FileNotFoundError, EOFError):  # it is coming, or going
            return _greet(folder)
        if time.monotonic() > deadline:
            raise Refused(f"The process that runs jobs holds {folder / LOCK}, but is silent.")
        time.sleep(0.02)
    return None


def _greet(folder: Path) -> Greeted:
    with ExitStack() as undo, socket_address(folder) as address:
        channel = Channel(undo.enter_context(socket.socket(socket.AF_UNIX)), _NEWS)
        channel.socket.connect(address)
        hello = channel.receive_one()
        undo.pop_all()
    return channel, hello


def _start(folder: Path, cgroups: bool) -> None:
    command = [
        sys.executable,
        "-P",
        "-Xutf8",
        "-m",
        "clustermgr.agent.keeper",
        str(folder.resolve()),
    ]
    with open(folder / LOG, "ab") as log:
        subprocess.run(
            command if cgroups else [*command, "--no-cgroups"],
            env={name: value for name, value in os.environ.items() if name.upper() in _INHERITED},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
