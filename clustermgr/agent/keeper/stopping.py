"""Ending a job's processes: SIGTERM or its own choice, then SIGKILL after its grace period."""

import math
import signal
import time

from clustermgr.agent.keeper.mounts import MountHelpers
from clustermgr.agent.keeper.slot import Slot, look_again_at
from clustermgr.agent.keeper.wire import Task
from clustermgr.core import processes

# A starter that has no job process, and says nothing for this long, is stuck on a path or a URL.
STUCK_SECONDS = 2.0
_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "csh", "tcsh", "fish")


def _is_shell(pid: int) -> bool:
    return processes.name(pid) in _SHELLS


class Stopping:
    def __init__(self, slot: Slot, task: Task, number: int, now: float) -> None:
        self._slot, self._task, self._began = slot, task, now
        self._number, self.due_at = number, now
        self.signalled_at = self.kill_at = self._empty_since = math.inf
        self.programs: list[str] = []  # the name of each process that was signalled
        self._helpers = MountHelpers([])

    def kill_now(self, now: float) -> None:
        self.kill_at, self.due_at = min(self.kill_at, now), now

    def advance(self, table: processes.Table, now: float) -> None:
        found = self._slot.kill_job(table) if now >= self.kill_at else self._ask(table, now)
        self._slot.signal_starter(signal.SIGCONT)  # the job may have stopped its parent
        self._empty_since = math.inf if found else min(self._empty_since, now)
        if now >= self._empty_since + STUCK_SECONDS:
            self._slot.signal_starter(signal.SIGKILL)
        if now < self.kill_at:
            self.due_at = min(look_again_at(self._began, now), self.kill_at)
        else:
            self.due_at = look_again_at(self.kill_at, now)

    def _ask(self, table: processes.Table, now: float) -> bool:
        """Return whether there was anything to ask."""
        # One that has exited, but that its starter has yet to reap, came before our signal.
        pids = [pid for pid in self._slot.job_pids(table) if processes.is_alive(pid)]
        if pids and self.signalled_at == math.inf:
            self.programs = [name for pid in pids if (name := processes.name(pid))]
            self._helpers = MountHelpers(pids)
            self._helpers.pause_runtimes(table)
            self.signalled_at, self.kill_at = time.monotonic(), now + self._task.grace_seconds
            own = [pid for pid in pids if pid not in self._helpers.pids]
            # A signal of the job's own choosing is for its handler, and not for a shell around it.
            is_usual = self._number == signal.SIGTERM
            handlers = [] if is_usual else processes.catching(own, self._number)
            processes.send_signal(handlers or own, self._number)
            processes.send_signal(own, signal.SIGCONT)
            if self._task.interactive:  # a shell at a terminal ignores SIGTERM
                processes.send_signal(filter(_is_shell, own), signal.SIGHUP)
        if self._helpers.pids:
            self._helpers.release(table, set(pids))
        return bool(pids)
