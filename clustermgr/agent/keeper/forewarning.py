"""The signal that a job has asked for ahead of its time limit, a drain or a preemption."""

import math

from clustermgr.agent.keeper.wire import Task
from clustermgr.core.messages import Desired
from clustermgr.core.states import Ending

LONGEST_PREEMPTION_SECONDS = 15  # another job is waiting for the room
_JITTER_SECONDS = 5.0  # a drain's deadline is told again and again, each time a little late

Verdict = tuple[Ending, str]


class Forewarning:
    def __init__(self, task: Task, began: float) -> None:
        self._task, self._began = task, began
        self._drain_at = self.preempt_at = math.inf
        self._warned_at = self._warned_for = -math.inf
        self._verdict: Verdict | None = None

    @property
    def due_at(self) -> float:
        if not self._task.warning_signal or self._stands:
            return math.inf
        return self._deadline[0] - self._task.warning_seconds

    def hear(self, desired: Desired, now: float) -> None:
        left = desired.stop_in_seconds
        self._drain_at = math.inf if left is None else now + left

    def puts_off(self, stop: Desired, now: float) -> bool:
        """Return whether this stop waits until `preempt_at`, so that a warning can come first."""
        is_sudden = stop.stop_kind == "preempt" and stop.stop_in_seconds is None
        if not (is_sudden and self._task.warning_signal):
            return False
        if self.preempt_at == math.inf and not self._stands:
            self.preempt_at = now + min(self._task.warning_seconds, LONGEST_PREEMPTION_SECONDS)
        return self.preempt_at < math.inf

    def given(self, now: float) -> None:
        self._warned_at, (self._warned_for, self._verdict) = now, self._deadline

    def verdict_on_failure(self, exited_at: float) -> Verdict | None:
        """A job that gives up on being warned has met what it was warned of."""
        was_answering = self._stands or exited_at < self._warned_at + self._task.warning_seconds
        return self._verdict if exited_at >= self._warned_at and was_answering else None

    @property
    def _deadline(self) -> tuple[float, Verdict]:
        return min(
            (self._began + (self._task.time_limit_seconds or math.inf), (Ending.OUT_OF_TIME, "")),
            (self._drain_at, (Ending.STOPPED, "its node is being drained.")),
            (self.preempt_at, (Ending.STOPPED, "")),
        )

    @property
    def _stands(self) -> bool:
        """The job has been warned, and has not been given more time since."""
        deadline, verdict = self._deadline
        slack = _JITTER_SECONDS if deadline == self._drain_at and verdict == self._verdict else 0
        return deadline <= self._warned_for + slack
