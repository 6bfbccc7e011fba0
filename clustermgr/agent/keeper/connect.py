"""Reaching a folder's keeper, which is started if there is none."""

import logging
import os
import select
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from clustermgr.agent import jobs_unit
from clustermgr.agent.keeper import folders
from clustermgr.agent.keeper.salvage import SalvagingDecoder, Unreadable
from clustermgr.agent.keeper.wire import LOCK, Channel, FromKeeper, socket_address
from clustermgr.core import locks, processes
from clustermgr.core.errors import Refused
from clustermgr.core.messages import Report
from clustermgr.core.states import Ending

LOG = "keeper.log"
PATIENCE_SECONDS = 60
# All that the keeper takes from our environment: how to find Python's modules, and URLs.
_INHERITED = (
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "LD_LIBRARY_PATH", "HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"),
)

logger = logging.getLogger(__name__)

# A blocking channel, and all that the keeper holds.
Greeted = tuple[Channel[FromKeeper], FromKeeper]


def _pass_over(news: FromKeeper, part: Unreadable) -> None:
    logger.error("Part of the keeper's %s cannot be read: %s", part.field, part.cause)
    if part.field == "reports" and part.container is not None:
        report = Report(part.container)
        if part.ending:  # or the container would be live for ever
            report.ending = Ending.LOST
            report.message = f"its node's agent cannot read how it ended ({part.cause})."
        news.reports.append(report)


NEWS = SalvagingDecoder(FromKeeper, _pass_over)


def connect(folder: Path, *, cgroups: bool) -> Greeted:
    if greeted := connect_if_running(folder):
        return greeted
    for _ in range(2):  # one may be killed before it has greeted us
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
            raise _silent(folder)
        time.sleep(0.02)
    return None


def end_keepers(state: Path) -> None:
    """End every keeper of an agent, and their jobs, each with its grace period."""
    with ExitStack() as ending:
        for folder in folders.existing(state):
            # If the keeper died, the one that this starts kills what it left.
            has_jobs = folders.running_jobs_of_one(folder)
            if (
                greeted := connect(folder, cgroups=False)
                if has_jobs
                else connect_if_running(folder)
            ):
                channel, hello = greeted
                ending.enter_context(channel.socket)
                ending.callback(processes.end, hello.pid)
                processes.send_signal([hello.pid], signal.SIGTERM)  # so that they end together


def _greet(folder: Path) -> Greeted:
    with ExitStack() as undo, socket_address(folder) as address:
        channel = Channel(undo.enter_context(socket.socket(socket.AF_UNIX)), NEWS)
        channel.socket.connect(address)
        _wait_for_greeting(channel, folder)
        hello = channel.receive_one()
        if not hello.pid:
            raise Refused(f"The process that runs jobs, in {folder}, cannot be understood.")
        undo.pop_all()
    return channel, hello


def _wait_for_greeting(channel: Channel[FromKeeper], folder: Path) -> None:
    """In short steps, so that `up` does not take the agent for the one that is frozen."""
    poll = select.poll()
    poll.register(channel.socket, select.POLLIN)
    if not any(poll.poll(1000) for _ in range(PATIENCE_SECONDS)):
        raise _silent(folder)


def _silent(folder: Path) -> Refused:
    return Refused(f"The process that runs jobs holds {folder / LOCK}, but is silent.")


def _start(folder: Path, cgroups: bool) -> None:
    command = [
        *jobs_unit.launcher(),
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
