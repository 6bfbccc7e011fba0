"""A starter's time with one job: until its last process is gone, and its last visitor."""

import math
import os
import resource
import time
from collections.abc import Callable
from select import POLLIN

from clustermgr.agent.keeper import leftovers
from clustermgr.agent.keeper.disk import DiskWatch
from clustermgr.agent.keeper.inside.visitors import Visitors
from clustermgr.agent.keeper.streams import Streams
from clustermgr.agent.keeper.waiting import ChildAlarm, wait
from clustermgr.agent.keeper.wire import Done, Exited, InUse, OverDisk


class Supervision:
    def __init__(
        self,
        streams: Streams,
        visitors: Visitors,
        disk: DiskWatch | None,
        alarm: ChildAlarm,
        tell: Callable[[Exited | InUse | OverDisk], None],
    ) -> None:
        self._streams, self._visitors, self._alarm, self._tell = streams, visitors, alarm, tell
        self._disk = disk
        self._done = Done(Exited(0, 0), 0.0, 0)
        self._last_orphan_at = 0.0
        self._is_in_use = False

    def hold_start(self) -> None:
        terminal = self._visitors.terminal
        while terminal and time.monotonic() < terminal.hold_start_until:
            self._turn(terminal.hold_start_until)

    def follow(self, first: int, command: list[str]) -> Done:
        """Wait for every process of the job: its orphans are our children too."""
        done, is_told = self._done, False
        if self._is_quiet:
            self._alarm.wait(self._visitors.door)  # all that a short job needs, and cheaper
        while self._reap(first):
            if done.exited.at and not is_told:
                self._tell(done.exited)  # the keeper ends what is left
                is_told = True
            self._turn()
        done.unwritten = self._streams.finish()
        orphan_at = self._last_orphan_at
        if orphan_at and leftovers.were_cut_off(command, done.exited.at, orphan_at):
            done.notes.append(leftovers.CUT_OFF)
        terminal = self._visitors.terminal
        while terminal and time.monotonic() < terminal.hold_end_until:
            self._turn(terminal.hold_end_until)
        return done

    @property
    def _is_quiet(self) -> bool:
        return not (self._visitors.terminal or self._disk or self._streams.wants())

    def _turn(self, until: float = math.inf) -> None:
        wanted = {self._alarm.descriptor: POLLIN} | self._streams.wants() | self._visitors.wants()
        disk = self._disk
        ready = wait(wanted, min(until, self._visitors.due_at, disk.due_at if disk else math.inf))
        if disk and time.monotonic() >= disk.due_at and (size_bytes := disk.look()):
            self._tell(OverDisk(size_bytes, disk.limit_mib))
        self._alarm.clear(ready)
        self._streams.serve(ready)
        self._visitors.serve(ready)
        if self._is_in_use != bool(self._visitors.count):
            self._is_in_use = not self._is_in_use
            self._tell(InUse(self._is_in_use))

    def _reap(self, first: int) -> bool:
        """Return whether any child is left."""
        done = self._done
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            done.cpu_seconds += usage.ru_utime + usage.ru_stime
            done.largest_process_bytes = max(done.largest_process_bytes, _own_peak(usage))
            if pid == first and not done.exited.at:
                done.exited = Exited(status, time.monotonic())
                self._visitors.job_exited(status)
            elif pid in self._visitors.forks:
                self._visitors.reaped(pid)
            else:
                self._last_orphan_at = time.monotonic()


def _own_peak(usage: resource.struct_rusage) -> int:
    """A process's peak memory, or 0 if the kernel's figure is made of something else."""
    # The kernel credits a child with the memory that it shared with us before its exec.
    if usage.ru_maxrss <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024:
        return 0
    # It counts mapped files too. Those come many pages to a fault, and memory only one.
    peak = usage.ru_maxrss * 1024
    return peak if usage.ru_minflt * resource.getpagesize() > peak / 2 else 0
