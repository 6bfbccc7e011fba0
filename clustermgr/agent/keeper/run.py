"""One container's time in a slot: its limits, how it is stopped, and how it ended."""

import math
import os
import signal
import time

from clustermgr.agent.keeper import leftovers, tree_memory
from clustermgr.agent.keeper.idleness import Idleness
from clustermgr.agent.keeper.mounts import MountHelpers
from clustermgr.agent.keeper.slot import MIB, Slot
from clustermgr.agent.keeper.stopping import Stopping
from clustermgr.agent.keeper.wire import Done, Exited, NotStarted, Task
from clustermgr.core import processes
from clustermgr.core.messages import Report
from clustermgr.core.states import Ending
from clustermgr.core.units import format_duration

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
        self._leftovers: leftovers.Leftovers | None = None
        self._stopping: Stopping | None = None
        self._sample_at = now + FIRST_SAMPLE_SECONDS
        self._report_at = now + FIRST_REPORT_SECONDS
        self._cpu_seconds = 0.0
        self._peak_bytes = self._mapped_bytes = 0
        self._over_limit = False
        self.idleness = Idleness(slot, now)
        # A tunnel may be waiting at the door, so the slot must not go to another job.
        self.was_visited = False

    @property
    def was_stopped(self) -> bool:
        return self._verdict is not None

    @property
    def due_at(self) -> float:
        limit = math.inf if self._verdict else self.task.time_limit_seconds or math.inf
        ending = self._stopping or self._leftovers
        return min(ending.due_at if ending else math.inf, self._sample_at, self._began + limit)

    def stop(self, ending: Ending, message: str, now: float) -> None:
        if self._verdict is None:
            self._verdict = (ending, message)
            self._begin_stopping(now)

    def first_process_exited(self, exited: Exited) -> None:
        self._exited = exited
        if not self._stopping:
            self._leftovers = leftovers.Leftovers(exited.at)
            self._report_at = min(self._report_at, exited.at + 1)  # to say what it waits for

    def signal(self, numbers: list[int]) -> None:
        """Deliver those of the signals asked for so far that have not been delivered."""
        for number in numbers[self._signals_sent :]:
            pids = self.slot.job_pids(processes.Table())
            helpers = MountHelpers(pids).pids
            processes.send_signal([pid for pid in pids if pid not in helpers] or pids, number)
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
                self._begin_stopping(now).kill_now(now)  # grace would cost others their memory
        idle = self.task.idle_seconds
        if idle and self.idleness.has_lasted(idle, table, now):
            message = f"nobody had used it for {format_duration(idle)}, and it was not computing."
            self.stop(Ending.STOPPED, message, now)
        left = self._leftovers
        if left and now >= left.due_at and left.have_had_their_time(self.slot.job_pids(table), now):
            self._begin_stopping(now)
        if self._stopping and now >= self._stopping.due_at:
            self._stopping.advance(table, now)
        if now < self._report_at:
            return None
        self._report_at = now + min(now - self._began, LONGEST_REPORT_SECONDS)
        self._sample_cpu(table)
        report = self.report()
        if self._leftovers:
            report.message = leftovers.WAITING
        elif self._stopping and now > self._stopping.kill_at + UNKILLABLE_SECONDS:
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
                self._count_missed_peak(outcome.largest_process_bytes)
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
        signalled_at = self._stopping.signalled_at if self._stopping else math.inf
        if self._over_limit:  # even with exit code 0: a shell can outlive its killed child
            report.ending = Ending.OUT_OF_MEMORY
            if report.peak_memory_mib < (self.task.kind.memory_mib or math.inf):
                report.message = "the node itself ran out of memory"
        elif self._verdict and not (self._exited and self._exited.at < signalled_at):
            report.ending, report.message = self._verdict
        else:
            report.ending = Ending.EXITED
            if not self._exited:
                report.signal = signal.SIGKILL.value
                report.message = "something killed the process that clustermgr started it from"
        if outcome:
            self._note_losses(report, outcome)
        reusable = bool(outcome) and not (self._stopping or self._over_limit or self.was_visited)
        return report, reusable and self.slot.reset(cgroup_peak)

    def _begin_stopping(self, now: float) -> Stopping:
        self._stopping = self._stopping or Stopping(self.slot, self.task, now)
        self._leftovers = None
        return self._stopping

    def _note_losses(self, report: Report, done: Done) -> None:
        """What did not go as it would have in a shell."""
        report.notes = done.notes
        stopping = self._stopping
        if stopping and stopping.programs and done.exited.at < stopping.signalled_at:
            after_seconds = stopping.signalled_at - done.exited.at
            report.notes.insert(0, leftovers.note_of_stopping(stopping.programs, after_seconds))
        if done.unwritten and (report.ending, report.exit_code) == (Ending.EXITED, 0):
            report.ending, report.message = Ending.TRANSFER_FAILED, done.unwritten
        elif done.unwritten:
            report.notes.insert(0, f"The job's output is incomplete: {done.unwritten}")

    def _sample_memory(self, table: processes.Table) -> None:
        if not self.slot.cgroup:
            sample = tree_memory.sample(self.slot.job_pids(table), self._peak_bytes)
            self._mapped_bytes = max(self._mapped_bytes, sample.mapped_bytes)
            self._reached(sample.held_bytes)
        elif self._read_cgroup() is None:
            self._peak_bytes = max(self._peak_bytes, self.slot.cgroup.memory_bytes())

    def _count_missed_peak(self, largest_process_bytes: int) -> None:
        """The kernel's figure may include mapped files. So it condemns only a job that was too
        short for our samples, and of which no sample says otherwise.
        """
        size_bytes = max(1, largest_process_bytes - self._mapped_bytes)
        if time.monotonic() < self._began + LONGEST_SAMPLE_SECONDS:
            self._reached(size_bytes)
        else:
            self._peak_bytes = max(self._peak_bytes, size_bytes)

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
