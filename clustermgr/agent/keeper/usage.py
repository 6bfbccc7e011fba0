"""What a container has used, and whether that is more memory than it may."""

import math

from clustermgr.agent.keeper import tree_memory
from clustermgr.agent.keeper.slot import MIB, Slot
from clustermgr.agent.keeper.wire import Done
from clustermgr.core import processes


class Usage:
    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self.cpu_seconds = 0.0
        self.is_over_limit = False
        self._peak_bytes = self._mapped_bytes = 0

    @property
    def peak_memory_mib(self) -> int:
        return math.ceil(self._peak_bytes / MIB)

    def sample_memory(self, table: processes.Table) -> None:
        if not self._slot.cgroup:
            sample = tree_memory.sample(self._slot.job_pids(table), self._peak_bytes)
            self._mapped_bytes = max(self._mapped_bytes, sample.mapped_bytes)
            self._reached(sample.held_bytes)
        elif self._read_cgroup() is None:
            self._peak_bytes = max(self._peak_bytes, self._slot.cgroup.memory_bytes())

    def sample_cpu(self, table: processes.Table) -> None:
        alive = filter(None, map(processes.read, self._slot.job_pids(table)))
        used = sum(process.cpu_seconds + process.reaped_cpu_seconds for process in alive)
        self.cpu_seconds = max(self.cpu_seconds, used)

    def finish(self, done: Done | None, *, was_short: bool) -> int | None:
        """Take the last figures, and return the cgroup's own peak if it has one."""
        cgroup_peak = self._read_cgroup()
        if done:
            self.cpu_seconds = done.cpu_seconds
            if cgroup_peak is None:
                self._count_missed_peak(done.largest_process_bytes, was_short)
        return cgroup_peak

    def _count_missed_peak(self, largest_process_bytes: int, was_short: bool) -> None:
        """The kernel's figure may include mapped files. So it condemns only a job that was too
        short for our samples, and of which no sample says otherwise.
        """
        size_bytes = max(1, largest_process_bytes - self._mapped_bytes)
        if was_short:
            self._reached(size_bytes)
        else:
            self._peak_bytes = max(self._peak_bytes, size_bytes)

    def _reached(self, size_bytes: int) -> None:
        self._peak_bytes = max(self._peak_bytes, size_bytes)
        limit_mib = self._slot.kind.memory_mib
        if limit_mib and not self._slot.cgroup and size_bytes > limit_mib * MIB:
            self.is_over_limit = True

    def _read_cgroup(self) -> int | None:
        if not self._slot.cgroup:
            return None
        self.is_over_limit = self._slot.cgroup.ran_out_of_memory()
        if (peak := self._slot.cgroup.peak_bytes()) is not None:
            self._peak_bytes = max(1, peak - self._slot.idle_bytes)
        return peak
