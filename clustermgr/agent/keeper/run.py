"""One container's time in a slot: its limits, how it is stopped, and how it ended."""

import math
import os
import signal
import time

from clustermgr.agent.keeper import leftovers
from clustermgr.agent.keeper.forewarning import Forewarning, Verdict
from clustermgr.agent.keeper.idleness import Idleness
from clustermgr.agent.keeper.mounts import MountHelpers
from clustermgr.agent.keeper.slot import MIB, Slot
from clustermgr.agent.keeper.stopping import Stopping
from clustermgr.agent.keeper.usage import Usage
from clustermgr.agent.keeper.wire import Done, Exited, NotStarted, Task
from clustermgr.core import processes
from clustermgr.core.messages import Desired, Report
from clustermgr.core.samples import Sample
from clustermgr.core.states import Ending
from clustermgr.core.units import format_duration

UNKILLABLE_SECONDS = 10.0
FIRST_MEASURE_SECONDS, LONGEST_MEASURE_SECONDS = 0.2, 2.0
FIRST_REPORT_SECONDS, LONGEST_REPORT_SECONDS = 5.0, 60.0
_MESSAGE_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP)


class Run:
    def __init__(self, task: Task, slot: Slot, now: float) -> None:
        self.task, self.slot = task, slot
        self.started_at, self._began = time.time(), now
        self._exited: Exited | None = None
        self._verdict: Verdict | None = None  # if we end it, why
        self._signals_sent = 0
        self._has_outgrown = False
        self._leftovers: leftovers.Leftovers | None = None
        self._stopping: Stopping | None = None
        self._measure_at = now + FIRST_MEASURE_SECONDS
        self._report_at = now + FIRST_REPORT_SECONDS
        self._usage = Usage(slot, now)
        self._sample: Sample | None = None
        self._forewarning = Forewarning(task, now)
        self.idleness = Idleness(slot, now)
        # A tunnel may be waiting at the door, so the slot must not go to another job.
        self.was_visited = False

    @property
    def was_stopped(self) -> bool:
        return self._verdict is not None or self._forewarning.preempt_at < math.inf

    @property
    def due_at(self) -> float:
        ending = self._stopping or self._leftovers
        due = [self._measure_at, ending.due_at if ending else math.inf]
        if not self._verdict:
            limit_at = self._began + (self.task.time_limit_seconds or math.inf)
            due += [limit_at, self._forewarning.due_at, self._forewarning.preempt_at]
        return min(due)

    def has_lasted(self, now: float) -> bool:
        return now >= self._began + FIRST_MEASURE_SECONDS

    def follow(self, desired: Desired, now: float) -> None:
        """Do as the server wants, however often it says so."""
        for number in desired.signals[self._signals_sent :]:
            self._signal(number, is_a_message=number in _MESSAGE_SIGNALS)
        self._signals_sent = max(self._signals_sent, len(desired.signals))
        if not desired.stop:
            self.task.time_limit_seconds = desired.time_limit_seconds
            self.task.idle_seconds = desired.idle_seconds or self.task.idle_seconds
            self._forewarning.hear(desired, now)
        elif self._exited or not self._forewarning.puts_off(desired, now):
            self.stop(Ending.STOPPED, "", now, desired.stop_kind)

    def stop(self, ending: Ending, message: str, now: float, kind: str = "") -> None:
        if self._verdict is None:
            self._verdict = (ending, message)
            chosen = {} if self._exited else self.task.stop_signals
            self._begin_stopping(now, chosen.get(kind) or chosen.get("") or signal.SIGTERM)

    def outgrew_its_folder(self, size_bytes: int, limit_mib: int, now: float) -> None:
        held = f"{math.ceil(size_bytes / MIB):,} MiB"  # rounded, the two could look the same
        message = f"its scratch folder held {held}, and it asked for {limit_mib:,} MiB"
        self._has_outgrown = True
        self.stop(Ending.OUT_OF_DISK, message, now)
        self._begin_stopping(now).kill_now(now)  # grace could fill the node's disk

    def first_process_exited(self, exited: Exited) -> None:
        self._exited = exited
        if not self._stopping:
            self._leftovers = leftovers.Leftovers(exited.at)
            self._report_at = min(self._report_at, exited.at + 1)  # to say what it waits for

    def check(self, table: processes.Table, now: float) -> Report | None:
        """Hold the job to its limits. Now and then, return what it has used so far."""
        self._check_time(table, now)
        if now >= self._measure_at:
            # On whole multiples, so that one pass over /proc serves every long job.
            step = min((now - self._began) / 2, LONGEST_MEASURE_SECONDS)
            self._measure_at = _next_multiple(step, now)
            self._usage.measure_memory(table)
            self._sample = self._usage.take_sample(self.task, table, now)
            if self._usage.is_over_limit:
                self.stop(Ending.OUT_OF_MEMORY, "", now)
                self._begin_stopping(now).kill_now(now)  # grace would cost others their memory
        left = self._leftovers
        if left and now >= left.due_at and left.have_had_their_time(self.slot.job_pids(table), now):
            self._begin_stopping(now)
        if self._stopping and now >= self._stopping.due_at:
            self._stopping.advance(table, now)
        if now < self._report_at:
            return None
        # Likewise, so that one sync carries the reports of every long job.
        self._report_at = min(
            now + (now - self._began), _next_multiple(LONGEST_REPORT_SECONDS, now)
        )
        self._usage.measure_cpu(table)
        report = self.report()
        if self._leftovers:
            report.message = leftovers.WAITING
        elif self._stopping and now > self._stopping.kill_at + UNKILLABLE_SECONDS:
            report.message = "it has been killed, but is stuck in the kernel, perhaps on a mount"
        return report

    def take_sample(self) -> Sample | None:
        """The one that the last check made, if it did."""
        sample, self._sample = self._sample, None
        return sample

    def report(self) -> Report:
        return Report(
            self.task.container,
            started_at=self.started_at,
            cpu_seconds=self._usage.cpu_seconds,
            peak_memory_mib=self._usage.peak_memory_mib,
        )

    def finish(self, outcome: Done | NotStarted | None) -> tuple[Report, bool]:
        """The last report, and whether the slot can be used again. None: the starter died."""
        done = outcome if isinstance(outcome, Done) else None
        was_short = time.monotonic() < self._began + LONGEST_MEASURE_SECONDS
        cgroup_peak = self._usage.finish(done, was_short=was_short)
        self._exited = done.exited if done else self._exited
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
        if self._usage.is_over_limit:  # even with exit code 0: a shell can outlive its killed child
            report.ending = Ending.OUT_OF_MEMORY
            if report.peak_memory_mib < (self.task.kind.memory_mib or math.inf):
                report.message = "the node itself ran out of memory"
        elif verdict := self._verdict_on(report):
            report.ending, report.message = verdict
        else:
            report.ending = Ending.EXITED
            if not self._exited:
                report.signal = signal.SIGKILL.value
                report.message = "something killed the process that clustermgr started it from"
        if outcome:
            self._note_losses(report, outcome)
        reusable = bool(outcome) and not (
            self._stopping or self._usage.is_over_limit or self.was_visited
        )
        return report, reusable and self.slot.reset(cgroup_peak)

    def _check_time(self, table: processes.Table, now: float) -> None:
        if self._verdict:
            return
        warning = self.task.warning_signal
        if warning and now >= self._forewarning.due_at:
            self._forewarning.given(now)
            if not self._exited:
                self._warn(warning)
        if now >= self._began + (self.task.time_limit_seconds or math.inf):
            self.stop(Ending.OUT_OF_TIME, "", now)
        if now >= self._forewarning.preempt_at:
            self.stop(Ending.STOPPED, "", now, "preempt")
        idle = self.task.idle_seconds
        if idle and self.idleness.has_lasted(idle, table, now):
            message = f"nobody had used it for {format_duration(idle)}, and it was not computing."
            self.stop(Ending.STOPPED, message, now)

    def _warn(self, number: int) -> None:
        if not self.task.warn_first_only:
            self._signal(number, is_a_message=True)
            return
        pids = self.slot.job_pids(processes.Table())
        by_age = sorted((each.started, pid) for pid in pids if (each := processes.read(pid)))
        processes.send_signal([pid for _, pid in by_age[:1]], number)

    def _signal(self, number: int, *, is_a_message: bool) -> None:
        """A message goes to those that listen for it, or a wrapping shell and `tee` would die."""
        pids = self.slot.job_pids(processes.Table())
        helpers = MountHelpers(pids).pids
        own = [pid for pid in pids if pid not in helpers] or pids
        processes.send_signal((is_a_message and processes.catching(own, number)) or own, number)

    def _verdict_on(self, report: Report) -> Verdict | None:
        """Why it ended, if not by itself."""
        if self._has_outgrown:
            return self._verdict
        exited_at = self._exited.at if self._exited else math.inf
        if self._stopping and self._verdict and exited_at >= self._stopping.signalled_at:
            return self._verdict
        if self._exited and report.exit_code != self.task.success_exit_code:
            return self._forewarning.verdict_on_failure(exited_at)
        return None

    def _begin_stopping(self, now: float, number: int = signal.SIGTERM) -> Stopping:
        self._stopping = self._stopping or Stopping(self.slot, self.task, number, now)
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


def _next_multiple(step: float, now: float) -> float:
    return (now // step + 1) * step
