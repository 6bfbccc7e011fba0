"""What a container has used, and whether that is more memory than it may."""

import math

from clustermgr.agent.keeper import tree_memory
from clustermgr.agent.keeper.cgroups import Cgroup
from clustermgr.agent.keeper.slot import MIB, Slot
from clustermgr.agent.keeper.wire import Done, Task
from clustermgr.core import processes
from clustermgr.core.samples import SAMPLE_SECONDS, GpuReading, Sample

SMALL_BYTES = 16 * MIB  # too little to be worth a short job's reading what it is made of


class Usage:
    def __init__(self, slot: Slot, now: float) -> None:
        self._slot = slot
        self.cpu_seconds = 0.0
        self.is_over_limit = False
        self._peak_bytes = self._recent_peak_bytes = 0
        self._cache_bytes = 0  # the most of files that has been seen resident
        self._cgroup_peak_bytes = 0
        self._began = self._sampled_at = now
        self._sampled_cpu_seconds = 0.0

    @property
    def peak_memory_mib(self) -> int:
        return math.ceil(self._peak_bytes / MIB)

    def measure_memory(self, table: processes.Table) -> None:
        if self._slot.cgroup:
            self._read_cgroup(self._slot.cgroup, is_last=False)
            return
        sample = tree_memory.sample(self._slot.job_pids(table), self._recent_peak_bytes)
        self._cache_bytes = max(self._cache_bytes, sample.mapped_bytes)
        self._reached(sample.held_bytes)

    def measure_cpu(self, table: processes.Table) -> None:
        used = self._slot.cpu_seconds(table) - self._slot.earlier_cpu_seconds
        self.cpu_seconds = max(self.cpu_seconds, used)

    def take_sample(self, task: Task, table: processes.Table, now: float) -> Sample | None:
        """If one is due. Ask right after measuring memory."""
        second, last = round(now - self._began), round(self._sampled_at - self._began)
        if second - last < SAMPLE_SECONDS:
            return None
        self.measure_cpu(table)
        cpus = (self.cpu_seconds - self._sampled_cpu_seconds) / (now - self._sampled_at)
        memory_mib = math.ceil(self._recent_peak_bytes / MIB)
        self._sampled_at, self._sampled_cpu_seconds = now, self.cpu_seconds
        self._recent_peak_bytes = 0
        gpus = [GpuReading(index) for index in task.gpus]
        return Sample(task.container, second, second - last, round(cpus, 2), memory_mib, gpus)

    def finish(self, done: Done | None, *, was_short: bool) -> int | None:
        """Take the last figures, and return the cgroup's own peak if it has one."""
        cgroup = self._slot.cgroup
        cgroup_peak = self._read_cgroup(cgroup, is_last=True) if cgroup else None
        if done:
            self.cpu_seconds = done.cpu_seconds
            self._slot.earlier_cpu_seconds += done.cpu_seconds
            if cgroup_peak is None:
                self._count_missed_peak(done.largest_process_bytes, was_short)
        return cgroup_peak

    def _count_missed_peak(self, largest_process_bytes: int, was_short: bool) -> None:
        """The kernel's figure may include mapped files. So it condemns only a job that was too
        short for our samples, and of which no sample says otherwise.
        """
        size_bytes = max(1, largest_process_bytes - self._cache_bytes)
        if was_short:
            self._reached(size_bytes)
        else:
            self._peak_bytes = max(self._peak_bytes, size_bytes)

    def _reached(self, size_bytes: int) -> None:
        self._peak_bytes = max(self._peak_bytes, size_bytes)
        self._recent_peak_bytes = max(self._recent_peak_bytes, size_bytes)
        limit_mib = self._slot.kind.memory_mib
        if limit_mib and not self._slot.cgroup and size_bytes > limit_mib * MIB:
            self.is_over_limit = True

    def _read_cgroup(self, cgroup: Cgroup, *, is_last: bool) -> int | None:
        """The kernel's peak misses no spike but counts cache, so the most cache seen comes off."""
        self.is_over_limit = cgroup.ran_out_of_memory()
        peak, idle = cgroup.peak_bytes(), self._slot.idle_bytes
        if not is_last or (peak or 0) > SMALL_BYTES:
            # Cache comes and goes between any two reads, and must never pass for use.
            before, cache, after = (
                cgroup.memory_bytes(),
                cgroup.cache_bytes(),
                cgroup.memory_bytes(),
            )
            self._cache_bytes = max(self._cache_bytes, cache)
            self._reached(max(1, min(before, after) - cache - idle))
        if peak is not None and (peak > self._cgroup_peak_bytes or self.is_over_limit):
            self._cgroup_peak_bytes = peak
            self._reached(max(1, peak - idle - (0 if self.is_over_limit else self._cache_bytes)))
        return peak
