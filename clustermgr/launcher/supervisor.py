"""Keeps the parts of a cluster running, and records them so that `down` can find them."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import psutil

from clustermgr.core import locks, processes
from clustermgr.core.errors import Refused
from clustermgr.launcher.frozen_parts import FROZEN_SECONDS, Stillness
from clustermgr.launcher.home import Home

logger = logging.getLogger("up")

# -P keeps a `jobs` or `scheduler` in the working folder from being imported in place of ours.
PYTHON = (sys.executable, "-P", "-m")
STOP_SECONDS = 15
HEALTHY_AFTER_SECONDS = 10
LONGEST_PAUSE_SECONDS = 10
_PR_SET_PDEATHSIG = 1


@dataclass
class Part:
    command: str
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    descriptors: Sequence[int] = ()
    number: int = 1  # among those that run the same command
    process: subprocess.Popen[bytes] | None = None
    starts_at: float = 0
    pause_seconds: float = 0
    stillness: Stillness | None = None

    @property
    def name(self) -> str:
        return self.command if self.number == 1 else f"{self.command} {self.number}"

    def start(self) -> None:
        prctl = ctypes.CDLL(None).prctl
        self.starts_at = time.monotonic()
        self.process = subprocess.Popen(
            [*PYTHON, "clustermgr", self.command, *self.arguments],
            env={**os.environ, **self.environment},
            stdin=subprocess.DEVNULL,
            pass_fds=self.descriptors,
            # Ctrl-C then reaches only the supervisor, which stops the parts in order.
            start_new_session=True,
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        self.stillness = Stillness(self.process.pid, self.starts_at)

    def kill_if_frozen(self) -> None:
        if not (self.process and self.stillness) or self.has_exited():
            return
        if self.stillness.seconds(time.monotonic()) >= FROZEN_SECONDS:
            logger.warning("The %s has been frozen for %d seconds.", self.name, FROZEN_SECONDS)
            self.process.kill()

    def has_exited(self) -> bool:
        return self.process is not None and self.process.poll() is not None

    def plan_restart(self, code: int) -> None:
        """At once if it was killed or had run well; ever later while it keeps giving up."""
        gave_up = code >= 0 and time.monotonic() - self.starts_at < HEALTHY_AFTER_SECONDS
        doubled = min(self.pause_seconds * 2 or 1, LONGEST_PAUSE_SECONDS)
        self.pause_seconds = doubled if gave_up else 0
        self.process, self.starts_at = None, time.monotonic() + self.pause_seconds
        how = f"exited with status {code}" if code >= 0 else f"was ended by signal {-code}"
        logger.warning("The %s %s. Starting it again.", self.name, how)


class Supervisor:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.parts: list[Part] = []

    def add(self, part: Part) -> None:
        self.parts.append(part)
        part.start()
        self.record()

    def revive(self) -> None:
        for part in self.parts:
            part.kill_if_frozen()
            if part.process and part.has_exited():
                part.plan_restart(part.process.returncode)
            if part.process is None and time.monotonic() >= part.starts_at:
                try:
                    part.start()
                    self.record()
                except OSError as error:  # a full disk, or no memory to fork with
                    logger.error("While starting the %s: %s", part.name, error)

    def stop(self) -> None:
        """Last started, first stopped: the agent takes its leave while the server still answers."""
        for part in reversed(self.parts):
            if part.process and not part.has_exited():
                processes.end(part.process.pid, STOP_SECONDS)
                part.process.wait()

    def record(self) -> None:
        pids = {part.name: part.process.pid for part in self.parts if part.process}
        pids["up"] = os.getpid()
        self.home.record("processes", {name: [pid, _birth(pid)] for name, pid in pids.items()})


@contextmanager
def supervising(home: Home) -> Iterator[Supervisor]:
    """Be the only supervisor of this state folder."""
    with locks.holding_if_free(home.lock("up")) as alone:
        if not alone:
            other = recorded_processes(home).get("up")
            raise Refused(
                f"A cluster is already running from {home.path}"
                + (f" (process {other.pid})" if other else "")
                + ". Stop it first, or set CLUSTERMGR_HOME to another folder for a second one."
            )
        for leftover in recorded_processes(home).values():  # of a supervisor that was killed
            processes.end(leftover.pid, STOP_SECONDS)
        supervisor = Supervisor(home)
        with suppress(OSError):  # `down` must work on a full disk
            supervisor.record()
        yield supervisor


def recorded_processes(home: Home) -> dict[str, psutil.Process]:
    """Those of the last supervisor and its parts that still run, by name."""
    alive = {}
    for name, (pid, birth) in home.recall("processes").items():
        with suppress(psutil.NoSuchProcess):
            if birth and _birth(pid) == birth:
                alive[name] = psutil.Process(pid)
    return alive


def _birth(pid: int) -> str | None:
    """Tells a live process from a later one with the same id, even after the clock has been set."""
    process = processes.read(pid)
    return f"{processes.boot_id()}/{process.started}" if process and not process.zombie else None
