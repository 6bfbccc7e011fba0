"""One container's time in a slot: its limits, how it is stopped, and how it ended."""

import math
import os
import signal
import time

from clustermgr.agent.keeper.slot import MIB, Slot, look_again_at
from clustermgr.agent.keeper.wire import Done, Exited, NotStarted, Task
from clustermgr.core import processes
from clustermgr.core.messages import Report
from clustermgr.core.states import Ending

LINGER_SECONDS = 0.25  # for what outlives the first process, such as `tee`, to finish by itself
# A starter that has no job process, and says nothing for this long, is stuck on a path or a URL.
STUCK_SECONDS = 2.0
UNKILLABLE_SECONDS = 10.0
FIRST_SAMPLE_SECONDS, LONGEST_SAMPLE_SECONDS = 0.2, 2.0
FIRST_REPORT_SECONDS, LONGEST_REPORT_SECONDS = 5.0, 60.0


class Run:
    def __init__(self, task: Task, slot: Slot, now: float) -> None:
        self.task, self.slot = task, slot
        self.started_at, self._began = time.time(), now
        self._exited: Exited | None = None
        self._verdict: tuple[Ending, str] | None = None  # if we end it, why
        self._signals_sent = 0
        self._terminate_at = self._signalled_at = self._kill_at = self._empty_since = math.inf
        self._escalate_at, self._sample_at = math.inf, now + FIRST_SAMPLE_SECONDS
        self._report_at = now + FIRST_REPORT_SECONDS
        self._cpu_seconds = 0.0
        self._peak_bytes = 0
        self._over_limit = False

    @property
    def undisturbed(self) -> bool:
        """Nothing has had to be stopped, so far."""
        return self._terminate_at == math.inf

    @property
    def was_stopped(self) -> bool:
        return self._verdict is not None

    @property
    def due_at(self) -> float:
        limit = math.inf if self._verdict else self.task.time_limit_seconds or math.inf
        return min(self._escalate_at, self._sample_at, self._began + limit)

    def stop(self, ending: Ending, message: str, now: float) -> None:
        if self._verdict is None:
            self._verdict = (ending, message)
            self._terminate_by(now)

    def first_process_exited(self, exited: Exited, now: float) -> None:
        self._exited = exited
        self._terminate_by(now + LINGER_SECONDS)

    def signal(self, numbers: list[int]) -> None:
        """Deliver those of the signals asked for so far that have not been delivered."""
        for number in numbers[self._signals_sent :]:
            processes.send_signal(self.slot.job_pids(processes.Table()), number)
        self._signals_sent = max(self._signals_sent, len(numbers))

    def check(self, table: processes.Table, now: float) -> Report | None:
        """Hold the job to its limits. Now and then, return what it has used so far."""
        limit = self.task.time_limit_seconds
        if limit and now >= self._began + limit:
            self.stop(Ending.OUT_OF_TIME, "", now)
        if now >= self._sample_at:
            # On whole multiples, so that one pass over /proc serves every long job.
            step = min((now - self._began) / 2, LONGEST_SAMPLE_SECONDS)
            self._sample_at = (now // step + 1) * step
            self._sample_memory(table)
            if self._over_limit:
                self.stop(Ending.OUT_OF_MEMORY, "", now)
                self._kill_at = min(self._kill_at, now)  # grace would cost others their memory
                self._escalate_at = now
        if now >= self._escalate_at:
            self._escalate(table, now)
        if now < self._report_at:
            return None
        self._report_at = now + min(now - self._began, LONGEST_REPORT_SECONDS)
        self._sample_cpu(table)
        report = self.report()
        if now > self._kill_at + UNKILLABLE_SECONDS:
            report.message = "it has been killed, but is stuck in the kernel, perhaps on a mount"
        return report

    def report(self) -> Report:
        return Report(
            self.task.container,
            started_at=self.started_at,
            cpu_seconds=self._cpu_seconds,
            peak_memory_mib=math.ceil(self._peak_bytes / MIB),
        )

    def finish(self, outcome: Done | NotStarted | None) -> tuple[Report, bool]:
        """The last report, and whether the slot can be used again. None: the starter died."""
        cgroup_peak = self._read_cgroup()
        if isinstance(outcome, Done):
            self._exited, self._cpu_seconds = outcome.exited, outcome.cpu_seconds
            if cgroup_peak is None:
                self._reached(max(1, outcome.largest_process_bytes))
        report = self.report()
        report.ended_at = time.time()
        if isinstance(outcome, NotStarted):
            report.ending, report.message = outcome.ending, outcome.message
            # A standby has taken its sibling's booking all the same, and a start says so.
            report.started_at = self.started_at if self.task.standby else None
            return report, False
        if self._exited and os.WIFSIGNALED(self._exited.status):
            report.signal = os.WTERMSIG(self._exited.status)
        elif self._exited:
            report.exit_code = os.WEXITSTATUS(self._exited.status)
        if self._over_limit:  # even with exit code 0: a shell can outlive its killed child
            report.ending = Ending.OUT_OF_MEMORY
            if report.peak_memory_mib < (self.task.kind.memory_mib or math.inf):
                report.message = "the node itself ran out of memory"
        elif self._verdict and not (self._exited and self._exited.at < self._signalled_at):
            report.ending, report.message = self._verdict
        else:
            report.ending = Ending.EXITED
            if not self._exited:
                report.signal = signal.SIGKILL.value
                report.message = "something killed the process that clustermgr started it from"
        reusable = bool(outcome) and self.undisturbed and not self._over_limit
        return report, reusable and self.slot.reset(cgroup_peak)

    def _terminate_by(self, moment: float) -> None:
        self._terminate_at = min(self._terminate_at, moment)
        self._escalate_at = min(self._escalate_at, moment)

    def _escalate(self, table: processes.Table, now: float) -> None:
        if now >= self._kill_at:
            found = self.slot.kill_job(table)
        else:
            # One that has exited, but that its starter has yet to reap, came before our signal.
            pids = [pid for pid in self.slot.job_pids(table) if processes.is_alive(pid)]
            found = bool(pids)
            if found and self._signalled_at == math.inf:
                self._signalled_at = time.monotonic()
                self._kill_at = now + self.task.grace_seconds
                processes.send_signal(pids, signal.SIGTERM)
                processes.send_signal(pids, signal.SIGCONT)
        self.slot.signal_starter(signal.SIGCONT)  # the job may have stopped its parent
        self._empty_since = math.inf if found else min(self._empty_since, now)
        if now >= self._empty_since + STUCK_SECONDS:
            self.slot.signal_starter(signal.SIGKILL)
        if now < self._kill_at:
            self._escalate_at = min(look_again_at(self._terminate_at, now), self._kill_at)
        else:
            self._escalate_at = look_again_at(self._kill_at, now)

    def _sample_memory(self, table: processes.Table) -> None:
        if self.slot.cgroup:
            if self._read_cgroup() is None:
                self._peak_bytes = max(self._peak_bytes, self.slot.cgroup.memory_bytes())
            return
        pids = self.slot.job_pids(table)
        sizes = [table.processes[pid].resident_bytes for pid in pids]
        if len(sizes) > 1 and sum(sizes) > self._peak_bytes:  # forks count shared pages twice
            self._reached(sum(map(processes.proportional_bytes, pids)))
        self._reached(max(sizes, default=0))

    def _reached(self, size_bytes: int) -> None:
        self._peak_bytes = max(self._peak_bytes, size_bytes)
        limit_mib = self.task.kind.memory_mib
        if limit_mib and not self.slot.cgroup and size_bytes > limit_mib * MIB:
            self._over_limit = True

    def _read_cgroup(self) -> int | None:
        if not self.slot.cgroup:
            return None
        self._over_limit = self.slot.cgroup.ran_out_of_memory()
        if (peak := self.slot.cgroup.peak_bytes()) is not None:
            self._peak_bytes = max(1, peak - self.slot.idle_bytes)
        return peak

    def _sample_cpu(self, table: processes.Table) -> None:
        alive = filter(None, map(processes.read, self.slot.job_pids(table)))
        used = sum(process.cpu_seconds + process.reaped_cpu_seconds for process in alive)
        self._cpu_seconds = max(self._cpu_seconds, used)
