"""A starter with its cgroup and pipes, as the keeper sees it."""

import fcntl
import os
import signal
import socket
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from msgspec import msgpack

from clustermgr.agent.keeper import starter
from clustermgr.agent.keeper.cgroups import Cgroup
from clustermgr.agent.keeper.wire import READ_BYTES, Channel, FromStarter, SlotKind
from clustermgr.core import processes
from clustermgr.core.states import Stream

MIB = 2**20
# The starter lives in the cgroup, and may use this much beside the job's memory.
STARTER_BYTES = 4 * MIB
# A cgroup's peak cannot be reset on most kernels, so one is reused only while its peak is this
# close to its present use. That is the most by which a later job's peak can be overstated.
PEAK_ERROR_BYTES = 2 * MIB
BASE_PROCESSES, PROCESSES_PER_CPU = 4096, 256

_MESSAGES: "msgpack.Decoder[FromStarter]" = msgpack.Decoder(FromStarter)


def look_again_at(since: float, now: float) -> float:
    """Most trees die at once. One that does not must not keep the keeper reading /proc."""
    return now + min((now - since) / 4, 1.0)


class Slot:
    def __init__(self, kind: SlotKind, cgroup: Cgroup | None, state: Path) -> None:
        self.kind, self.cgroup = kind, cgroup
        self.pipes: dict[Stream, int] = {}
        self.idle_since = 0.0
        self.idle_bytes = 0  # what the cgroup holds between jobs
        self.earlier_cpu_seconds = 0.0  # of the jobs before this one
        self.busy = self.reaped = False
        with ExitStack() as undo, ExitStack() as starters_ends:
            if cgroup:
                undo.callback(cgroup.remove)
                cgroup.create(
                    cpus=kind.cpus,
                    memory_bytes=kind.memory_mib and kind.memory_mib * MIB + STARTER_BYTES,
                    processes=BASE_PROCESSES + PROCESSES_PER_CPU * kind.cpus,
                )
                if kind.denied_devices:
                    cgroup.deny(kind.denied_devices)
            ours, theirs = socket.socketpair()
            undo.enter_context(ours)
            starters_ends.enter_context(theirs)
            self.door, their_door = socket.socketpair(type=socket.SOCK_DGRAM)
            undo.enter_context(self.door).setblocking(False)
            starters_ends.enter_context(their_door)
            inherited = []
            for stream in Stream:
                self.pipes[stream], write_end = os.pipe()
                undo.callback(os.close, self.pipes[stream])
                starters_ends.callback(os.close, write_end)
                os.set_blocking(self.pipes[stream], False)
                inherited.append(write_end)
            self.pid = os.fork()
            if not self.pid:
                self._become_starter([*inherited, theirs.fileno(), their_door.fileno()], state)
            self.close = undo.pop_all().close
        ours.setblocking(False)
        self.channel = Channel(ours, _MESSAGES)

    def _become_starter(self, descriptors: list[int], state: Path) -> NoReturn:
        try:
            for number, descriptor in enumerate(descriptors, start=1):
                os.dup2(descriptor, number)
            os.closerange(starter.DOOR + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
            starter.serve(self.kind, self.cgroup, state)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)

    def read(self, stream: Stream, *, everything: bool = False) -> bytes | None:
        """What the pipe holds now, or None once nothing can write to it."""
        pipe = self.pipes[stream]
        try:
            data = os.read(pipe, READ_BYTES)
        except BlockingIOError:
            return b""
        if everything and len(data) == READ_BYTES:  # the job may have made its pipe larger
            with suppress(BlockingIOError):
                data += os.read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
        return data or None

    def job_pids(self, table: processes.Table) -> list[int]:
        if self.cgroup:
            return [pid for pid in self.cgroup.pids() if pid != self.pid]
        return [] if self.reaped else table.descendants(self.pid)

    def cpu_seconds(self, table: processes.Table) -> float:
        """It only grows while a job runs, as the dead are counted with whoever reaped them."""
        alive = filter(None, map(processes.read, self.job_pids(table)))
        starter = processes.read(self.pid)
        reaped = starter.reaped_cpu_seconds if starter else 0
        return reaped + sum(each.cpu_seconds + each.reaped_cpu_seconds for each in alive)

    def kill_job(self, table: processes.Table) -> bool:
        """Return whether there was anything to kill."""
        if self.cgroup:
            self.cgroup.forbid_forks()
        pids = self.job_pids(table)
        processes.send_signal(pids, signal.SIGKILL)
        return bool(pids)

    def signal_starter(self, number: int) -> None:
        if not self.reaped:
            processes.send_signal([self.pid], number)

    def reset(self, peak_bytes: int | None) -> bool:
        """Get ready for another job. Return False if the last one's traces would show in it."""
        if not self.cgroup:
            return True
        self.idle_bytes = self.cgroup.memory_bytes()
        overstated = (peak_bytes or 0) - self.idle_bytes
        return self.idle_bytes <= STARTER_BYTES and overstated <= PEAK_ERROR_BYTES
