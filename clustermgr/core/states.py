"""The states of jobs and nodes, and the words for what happens to them."""

from enum import StrEnum


class State(StrEnum):
    """A job's one stored state. Every other spelling is derived from it."""

    SUBMITTED = "SUBMITTED"  # held, or waiting for another job cluster
    ACCEPTED = "ACCEPTED"  # waiting for room
    RUNNING = "RUNNING"
    FINISHED = "FINISHED"
    FAILED = "FAILED"
    KILLED = "KILLED"


LIVE_STATES = (State.SUBMITTED, State.ACCEPTED, State.RUNNING)
ENDED_STATES = (State.FINISHED, State.FAILED, State.KILLED)
# YARN's filters take these too. A submission is one transaction, so no job rests in them.
TRANSIENT_STATES = ("NEW", "NEW_SAVING")


class Status(StrEnum):
    """A job's state in HTCondor's words, as the command line and the client show it."""

    HELD = "HELD"
    IDLE = "IDLE"
    RUNNING = "RUNNING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    REMOVED = "REMOVED"


_STATUS = {
    State.SUBMITTED: Status.IDLE,
    State.ACCEPTED: Status.IDLE,
    State.RUNNING: Status.RUNNING,
    State.FINISHED: Status.COMPLETED,
    State.FAILED: Status.FAILED,
    State.KILLED: Status.REMOVED,
}
_FINAL_STATUS = {State.FINISHED: "SUCCEEDED", State.FAILED: "FAILED", State.KILLED: "KILLED"}


def status_of(state: str, *, held: bool) -> Status:
    return Status.HELD if held else _STATUS[State(state)]


def final_status_of(state: str) -> str:
    return _FINAL_STATUS.get(State(state), "UNDEFINED")


class NodeState(StrEnum):
    NEW = "NEW"  # joined, but has not yet said what it has
    RUNNING = "RUNNING"
    UNHEALTHY = "UNHEALTHY"
    DECOMMISSIONING = "DECOMMISSIONING"  # draining
    DECOMMISSIONED = "DECOMMISSIONED"  # drained or removed
    LOST = "LOST"
    REBOOTED = "REBOOTED"
    SHUTDOWN = "SHUTDOWN"


ACTIVE_NODE_STATES = (
    NodeState.NEW,
    NodeState.RUNNING,
    NodeState.UNHEALTHY,
    NodeState.DECOMMISSIONING,
)


class EventType(StrEnum):
    """What happened to a job. The first seven are HTCondor's, under the same names."""

    SUBMIT = "SUBMIT"
    EXECUTE = "EXECUTE"
    JOB_EVICTED = "JOB_EVICTED"  # an attempt ended, and the job will run again
    JOB_TERMINATED = "JOB_TERMINATED"  # it ended as COMPLETED or FAILED
    JOB_ABORTED = "JOB_ABORTED"
    JOB_HELD = "JOB_HELD"
    JOB_RELEASED = "JOB_RELEASED"
    JOB_READY = "JOB_READY"  # the job clusters that it waited for have ended
    JOB_REOPENED = "JOB_REOPENED"  # by `retry`
    JOB_EDITED = "JOB_EDITED"


class Ending(StrEnum):
    """How a container, and so its attempt, ended."""

    EXITED = "exited"  # by itself: with an exit code, or by a signal that we did not send
    STOPPED = "stopped"  # after our signal, on a stop request, whatever its exit code
    OUT_OF_MEMORY = "out_of_memory"
    OUT_OF_GPU_MEMORY = "out_of_gpu_memory"  # it passed its share of a GPU
    OUT_OF_DISK = "out_of_disk"  # its scratch folder passed what it asked for
    OUT_OF_TIME = "out_of_time"
    CANNOT_START = "cannot_start"  # the job's fault: no such program, no such folder
    TRANSFER_FAILED = "transfer_failed"  # an input or a listed output is missing
    NODE_FAULT = "node_fault"  # it could not start, and no other job could have either
    LOST = "lost"  # its node or its keeper went away
    NEVER_STARTED = "never_started"  # an expired standby, or stopped before it began
    EVICTED = "evicted"  # by an HTCondor pool
    HELD_OUTSIDE = "held_outside"  # in an HTCondor pool
    REMOVED_OUTSIDE = "removed_outside"  # in an HTCondor pool


class Stream(StrEnum):
    STDOUT = "stdout"
    STDERR = "stderr"
