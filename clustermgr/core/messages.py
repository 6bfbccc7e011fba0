"""What an agent and the server say to each other, as JSON.

    POST /agent/join            a join token buys the node's own token
    POST /agent/sync            facts go up, the node's desired containers come down
    GET, PUT /agent/files/SHA   inputs come down, results go up
    GET /agent/tunnels/ID       a WebSocket: see `core.frames`

Messages state facts, never commands, so any of them may be lost, repeated or late.
"""

from typing import Any

from msgspec import Struct

from clustermgr.core.abilities import TERMS, Ability, missing_from
from clustermgr.core.frames import Purpose
from clustermgr.core.resources import Resources
from clustermgr.core.samples import Sample
from clustermgr.core.sharing import Sharing
from clustermgr.core.specs import JobSpec
from clustermgr.core.states import Ending, Stream

PROTOCOL = 1
# The server keeps this much of the start of each stream, and as much of its end.
OUTPUT_KEPT_BYTES = 4 * 2**20
MAX_NOTES = 10


class Message(Struct, kw_only=True, omit_defaults=True):
    """Unknown fields are ignored, so that either side can be upgraded first."""


class JoinRequest(Message):
    name: str
    instance: str  # drawn once per agent state folder; tells two hosts of one name apart


class JoinReply(Message):
    name: str
    token: str


class Gpu(Message):
    index: int
    uuid: str = ""
    model: str = ""
    memory_mib: int = 0  # 0: not known

    @property
    def key(self) -> str:
        """What it is remembered by, since a card that drops out can renumber the others."""
        return self.uuid or str(self.index)

    @property
    def keys(self) -> tuple[str, str]:
        """All that it may have been remembered by: a card that is faulty gives no UUID."""
        return self.key, str(self.index)


class NodeFacts(Message, kw_only=True):
    """What a node is. Sent at start, on change, and when the server asks."""

    agent_version: str
    boot_id: str  # empty for a pool, whose jobs outlive the agent's machine
    capacity: Resources
    address: str = ""  # where the other containers of a multi-node job reach it
    largest: Resources | None = None  # the largest container, if less than the capacity
    gpus: list[Gpu] = []  # empty for a pool, which hands out devices itself
    attributes: dict[str, str | int | float | bool] = {}  # what `requirements` is matched against
    sharing: Sharing = Sharing()
    # The one Unix account that jobs run as here; None if the agent can switch to each owner's.
    account: str | None = None
    shared_account: bool = False  # `account` runs everyone's jobs
    runs_images: bool = False
    enforcement: str = ""  # how limits are held: "cgroup v2", "cgroup v1", "process tree"...
    pool: bool = False  # ask one of the properties below, which say what follows from it
    label: str | None = None  # given to the node when it first registers
    isolates_gpus: bool = False  # a job can open only the GPUs that it was given
    docker_users: str = ""  # who can reach Docker there, which escapes that
    keeper_version: str = ""  # of the keeper that starts new jobs; empty for a pool, and in 1.0.0
    abilities: list[str] = []  # of agent and keeper together: see `core.abilities`

    @property
    def gains_by_upgrade(self) -> list[Ability]:
        """What it lacks only because its agent or keeper is older than this code."""
        lacking = missing_from(self.abilities)
        return [ability for ability in lacking if TERMS[ability].on_pool or not self.pool]

    @property
    def kind(self) -> str:
        """For people. Empty for an ordinary machine."""
        return "HTCondor pool" if self.pool else ""

    @property
    def picks_machines(self) -> bool:
        """It stands for many machines, and says which of them each container went to."""
        return self.pool

    @property
    def picks_gpus(self) -> bool:
        return self.pool

    @property
    def matches_requirements(self) -> bool:
        return self.pool

    @property
    def runs_multi_node(self) -> bool:
        return not self.pool

    @property
    def outlives_agent(self) -> bool:
        """Its jobs go on while its agent is silent, so they are not requeued."""
        return self.pool


class GpuUse(Message):
    index: int
    percent: int = 0
    memory_used_mib: int = 0
    problem: str = ""  # why this card alone is set aside
    # A MIG instance does not say how busy it is, nor a GB10 how full.
    gives_percent: bool = True
    gives_memory: bool = True


class OutsideUse(Message):
    """Memory or GPUs that someone holds outside clustermgr, and that are not handed out."""

    account: str
    program: str = ""
    memory_mib: int = 0
    gpus: list[int] = []


class PoolMachine(Message):
    name: str
    state: str
    capacity: Resources


class NodeStatus(Message):
    """How a node is doing. Sent about once per heartbeat, and when its health changes."""

    problem: str = ""  # anything here makes the node UNHEALTHY
    cpus_used: float = 0
    memory_used_mib: int = 0
    disk_free_mib: int | None = None
    gpus: list[GpuUse] = []
    outside: list[OutsideUse] = []
    machines: list[PoolMachine] = []
    samples: list[Sample] = []  # of its containers. They are not stored with the status


class ResultFile(Message):
    """A file that the agent has uploaded, for the client to bring home."""

    path: str  # where it belongs: relative to the job's folder, or a path that the spec names
    digest: str | None = None  # None: an empty folder
    executable: bool = False
    checkpoint: bool = False  # for the next attempt, under its name there. It never goes home


class Report(Message):
    """All that the agent knows of one container. A later report replaces an earlier one."""

    container: int
    started_at: float | None = None  # epoch seconds on the agent's clock
    ended_at: float | None = None
    ending: Ending | None = None  # sent only once its processes are gone and its output is sent
    exit_code: int | None = None
    signal: int | None = None
    cpu_seconds: float = 0
    peak_memory_mib: int = 0
    peak_gpu_memory_mib: int = 0
    message: str = ""  # why it ended; before that, what it is waiting for
    machine: str = ""  # the machine that a pool chose
    results: list[ResultFile] = []
    notes: list[str] = []  # what its owner should know even if it succeeded, a sentence each


class OutputPiece(Message):
    """Part of a stream. Offsets may jump over the middle, which the server would not keep."""

    container: int
    stream: Stream
    offset: int
    data: bytes


class SyncRequest(Message, kw_only=True):
    protocol: int
    instance: str
    sent_at: float  # the agent's clock, so that the server can correct the times in reports
    epoch: str = ""  # of the newest reply that the agent has applied; empty at start
    version: int = 0  # likewise
    holding: list[int] = []  # every container it knows of, ended or not, at that version
    facts: NodeFacts | None = None
    status: NodeStatus | None = None
    # A standby's start travels no later than the end of the container whose slot it took.
    reports: list[Report] = []
    output: list[OutputPiece] = []
    # With no reports or output: answer only once the version has moved on, or after one
    # heartbeat interval. A wait that times out is answered 204, with no body.
    wait: bool = False
    leaving: bool = False  # a clean exit: the node gets no new work until it is back
    resends: bool = False  # it acts on a reply's `unrecorded`; one that does not is answered 503


class ClusterSpec(Message):
    """What the launches of one job cluster share."""

    spec: JobSpec
    variables: list[str]
    owner: str
    account: str | None  # the owner's Unix account


class Launch(Message, kw_only=True):
    """How to start a container: `specs.filled(specs.changed(cluster's spec, changes), ...)`."""

    container: int
    name: str  # YARN's container id
    cluster: int
    index: int
    attempt: int
    group: int  # containers of one job group are identical siblings
    booked: Resources
    values: list[str] = []
    changes: dict[str, Any] = {}
    gpus: list[int] = []
    standby: bool = False  # start only in the slot that a sibling frees, else expire
    rank: int = 0
    peers: list[str] = []  # the address of every rank, for a multi-node job
    port: int = 0  # where rank 0 listens
    saved: list[ResultFile] = []  # what an evicted attempt left, to put back first
    ran_before: bool = False  # an earlier attempt of this job started
    token: str = ""  # with which the job may call clustermgr as its owner


class Desired(Message):
    """A container that the server counts as live on this node."""

    container: int
    stop: bool = False
    time_limit_seconds: int | None = None  # as it stands now: it can be extended
    signals: list[int] = []  # every signal asked for so far; deliver the ones not yet delivered
    stdout_bytes: int = 0  # how far the server has each stream
    stderr_bytes: int = 0
    idle_seconds: int | None = None  # of an interactive job, as it stands now
    stop_kind: str = ""  # with `stop`: "remove", "hold" or "preempt", or empty for any other
    stop_in_seconds: float | None = None  # until the deadline of its node's drain


class Call(Message, kw_only=True):
    """A client waits for a tunnel into a container. Answer each id once."""

    id: str
    container: int
    purpose: Purpose
    port: int | None = None
    # The server where it waits, in case the agent's own address leads to another.
    url: str
    pin: str | None = None


class SyncReply(Message, kw_only=True):
    """The node's desired containers. Within an epoch, ignore a reply older than the last one.

    A container that is not desired has had its end recorded, or is stale: kill it if it
    lives, then forget it. One that is desired, unknown and has no launch must not be started.
    """

    epoch: str
    version: int
    heartbeat_seconds: float
    desired: list[Desired] = []
    launches: list[Launch] = []
    clusters: dict[int, ClusterSpec] = {}
    send_facts: bool = False
    calls: list[Call] = []
    unrecorded: list[int] = []  # containers whose job cluster is busy: report them again shortly
