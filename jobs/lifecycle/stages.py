"""Where a job can be, and the moves between those places."""

from collections.abc import Iterable
from enum import Enum, IntEnum, auto

from django.db.models import Q

from clustermgr.core.states import State


class Stage(Enum):
    """A job's state, told apart as finely as the counts need."""

    BLOCKED = auto()  # waiting for other jobs, or for a time
    HELD = auto()
    WAITING = auto()
    STANDBY = auto()
    RUNNING = auto()
    FINISHED = auto()
    FAILED = auto()
    KILLED = auto()

    __hash__ = object.__hash__  # Enum's own is Python, and is called twenty times for each job

    @property
    def state(self) -> State:
        return _STATES[self]

    @property
    def condition(self) -> Q:
        """Selects the jobs at this stage."""
        condition = Q(state=self.state)
        if self.state is State.SUBMITTED:
            return condition & Q(hold_code__isnull=self is Stage.BLOCKED)
        if self.state is State.ACCEPTED:
            return condition & Q(standby=self is Stage.STANDBY)
        return condition


_STATES = {
    Stage.BLOCKED: State.SUBMITTED,
    Stage.HELD: State.SUBMITTED,
    Stage.WAITING: State.ACCEPTED,
    Stage.STANDBY: State.ACCEPTED,
    Stage.RUNNING: State.RUNNING,
    Stage.FINISHED: State.FINISHED,
    Stage.FAILED: State.FAILED,
    Stage.KILLED: State.KILLED,
}

NEXT_STAGES = {
    # A DAG's job stays blocked while its nodes run, and ends from there.
    Stage.BLOCKED: {Stage.WAITING, Stage.HELD, Stage.KILLED, Stage.FINISHED, Stage.FAILED},
    Stage.HELD: {Stage.WAITING, Stage.BLOCKED, Stage.KILLED},
    Stage.WAITING: {Stage.RUNNING, Stage.STANDBY, Stage.HELD, Stage.KILLED},
    # A standby fails without running when its node is lost and it may not be requeued.
    Stage.STANDBY: {Stage.RUNNING, Stage.WAITING, Stage.HELD, Stage.FAILED, Stage.KILLED},
    Stage.RUNNING: set(Stage) - {Stage.RUNNING, Stage.STANDBY},
    Stage.FINISHED: set[Stage](),
    Stage.FAILED: {Stage.WAITING, Stage.BLOCKED},
    Stage.KILLED: set[Stage](),
}
QUEUED_STAGES = (Stage.BLOCKED, Stage.HELD, Stage.WAITING)
PLACED_STAGES = (Stage.STANDBY, Stage.RUNNING)
ENDED_STAGES = (Stage.FINISHED, Stage.FAILED, Stage.KILLED)


def at_any(stages: Iterable[Stage]) -> Q:
    return Q(*(stage.condition for stage in stages), _connector=Q.OR)


class IllegalMove(Exception):
    """A bug: no caller should ever ask for a move that NEXT_STAGES lacks."""


class HoldCode(IntEnum):
    """HTCondor's numbers, which people's periodic_release expressions test for."""

    USER = 1
    JOB_POLICY = 3
    POLICY_UNDEFINED = 5
    CANNOT_START = 6
    NO_INPUT = 13
    SUBMITTED_HELD = 15
    MISSED_WINDOW = 20
    SITE_POLICY = 26
    OUT_OF_TIME = 47
