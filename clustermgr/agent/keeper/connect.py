"""Reaching a state folder's keeper, which is started if there is none."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from msgspec import msgpack

from clustermgr.agent import locks
from clustermgr.agent.keeper.wire import Channel, FromKeeper, socket_address
from clustermgr.core.errors import Refused

LOG = "keeper.log"
PATIENCE_SECONDS = 60
# All that the keeper takes from our environment: how to find Python's modules, and URLs.
_INHERITED = (
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)
_NEWS = msgpack.Decoder(FromKeeper)


def connect(folder: Path, *, cgroups: bool) -> tuple[Channel[FromKeeper], FromKeeper]:
    """Return a blocking channel, and the keeper's account of all that it holds."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(ConnectionError, FileNotFoundError, EOFError):  # none yet, or just leaving
            return _greet(folder)
        if locks.is_held(folder / locks.KEEPER):
            time.sleep(0.02)
        elif not _start(folder, cgroups):
            break
    raise Refused(f"The process that runs jobs does not start. {folder / LOG} may say why.")


def _greet(folder: Path) -> tuple[Channel[FromKeeper], FromKeeper]:
    with ExitStack() as undo, socket_address(folder) as address:
        channel = Channel(undo.enter_context(socket.socket(socket.AF_UNIX)), _NEWS)
        channel.socket.connect(address)
        hello = channel.receive_one()
        undo.pop_all()
    return channel, hello


def _start(folder: Path, cgroups: bool) -> bool:
    command = [
        sys.executable,
        "-P",
        "-Xutf8",
        "-m",
        "clustermgr.agent.keeper",
        str(folder.resolve()),
    ]
    with open(folder / LOG, "ab") as log:
        started = subprocess.run(
            command if cgroups else [*command, "--no-cgroups"],
            env={name: value for name, value in os.environ.items() if name.upper() in _INHERITED},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    return started.returncode == 0
