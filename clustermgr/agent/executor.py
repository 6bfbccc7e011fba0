"""What the agent needs from whatever runs its containers: this machine, or a pool."""

import logging
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import Struct

from clustermgr.core.errors import ClusterError
from clustermgr.core.messages import (
    Call,
    ClusterSpec,
    Desired,
    Launch,
    NodeFacts,
    NodeStatus,
    OutputPiece,
    Report,
)
from clustermgr.core.specs import JobSpec, OutputMode, changed, filled
from clustermgr.core.states import Ending, Stream

logger = logging.getLogger(__name__)

# May be called from any thread, and returns at once.
Listener = Callable[[Sequence[Report], Sequence[OutputPiece]], None]


class Start(Struct):
    launch: Launch
    cluster: ClusterSpec
    time_limit_seconds: int | None = None

    def spec(self) -> JobSpec:
        """The job as this container runs it, with no placeholder left."""
        return self.fill(changed(self.cluster.spec, self.launch.changes))

    def fill(self, spec: JobSpec, rank: int | None = None) -> JobSpec:
        launch = self.launch
        values = dict(zip(self.cluster.variables, launch.values, strict=False))
        values["_node"] = str(launch.rank if rank is None else rank)  # HTCondor's $(Node)
        return filled(spec, cluster=launch.cluster, index=launch.index, values=values)

    def appends(self, spec: JobSpec) -> bool:
        """Whether its output files, in the submitter's folder, keep what they hold."""
        return spec.output_mode is OutputMode.CONTINUE and self.launch.ran_before


class Delivered(Struct, array_like=True):
    """The server has a stream up to this offset."""

    container: int
    stream: Stream
    offset: int


class Orders(Struct):
    """What one reply changed. Apply the fields in this order."""

    starts: list[Start] = []
    changes: list[Desired] = []  # a stop, another time limit, more signals; may be repeated
    delivered: list[Delivered] = []
    forget: list[int] = []  # ended, and the server needs nothing more of them
    calls: list[Call] = []  # each given once, and only to a node that has Ability.TUNNELS

    def __bool__(self) -> bool:
        return bool(self.starts or self.changes or self.delivered or self.forget or self.calls)


class CannotRun(ClusterError):
    """Why a container cannot be started, and what that counts as."""

    def __init__(self, message: str, ending: Ending) -> None:
        super().__init__(message)
        self.ending = ending


def cause_of(error: Exception) -> str:
    """For a report. Whatever goes wrong with one container must end only that container."""
    if isinstance(error, ClusterError | OSError):
        return str(error).encode(errors="replace").decode()
    logger.error("A job could not be handled.", exc_info=error)
    return f"the agent could not handle it ({error!r})"


def failed_start(container: int, error: Exception) -> Report:
    ending = error.ending if isinstance(error, CannotRun) else Ending.CANNOT_START
    return Report(container, ending=ending, message=cause_of(error))


class Executor(Protocol):
    """Runs containers, and tells its listener what becomes of them.

    Each start leads in time to one report with an ending, given with or after the container's
    last output. The executor remembers that report, across restarts, until told to forget it.
    A standby starts only in the slot that a sibling frees, else it ends as NEVER_STARTED.
    """

    def open(self, listener: Listener) -> None:
        """Before returning, report every container that an earlier agent left, ended or not."""

    def facts(self) -> NodeFacts:
        """Called with `status`, on a thread of its own, so either may take its time."""

    def status(self) -> NodeStatus: ...

    def apply(self, orders: Orders) -> None:
        """Called on the agent's main thread, so it must not wait for anything slow."""

    def close(self) -> None:
        """Let go, and leave running containers running."""
