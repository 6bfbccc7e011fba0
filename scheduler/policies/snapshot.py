"""What a policy reads. Times are seconds since the epoch."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from clustermgr.core.messages import NodeFacts, OutsideUse
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from scheduler.policies.config import DEFAULT_PARTITION, Configuration

# CPUs, memory in MiB and GPUs, where whole numbers will not do.
Vector = Sequence[float]


class ContainerView(Struct, frozen=True, kw_only=True, gc=False):
    """A container that books room. A standby is none until it starts."""

    attempt: int  # the containers of a multi-node job share it
    group: int
    booked: Resources
    started_at: float  # or when it was placed
    gpus: tuple[int, ...] = ()
    share_mib: int = 0  # of its one GPU, which is then no part of `booked`
    fraction: float = 0  # of that GPU
    ends_by: float | None = None  # from its time limit
    stopping: bool = False  # it has been asked to stop, for any cause
    preemptable: bool = True  # False for a job that must not be requeued
    yields: bool = False  # a preemptible job's: it has only been lent idle room


class NodeView(Struct, frozen=True, kw_only=True):
    """A node that has said what it has and has not been removed, in any state."""

    id: int  # a small number: sets of nodes are bit masks
    name: str
    capacity: Resources
    facts: NodeFacts
    partition: str = DEFAULT_PARTITION
    state: NodeState = NodeState.RUNNING
    paused: str = ""  # why a RUNNING node gets no work, to follow "2 nodes are": "set aside"
    booked: Resources = Resources()
    containers: Sequence[ContainerView] = ()
    outside: Sequence[OutsideUse] = ()
    closed_gpus: Mapping[int, str] = {}  # by index, why it takes no work: "drained: its fan"
    disk_free_mib: int | None = None


class GroupView(Struct, frozen=True, kw_only=True):
    """A job group that has waiting or running jobs."""

    id: int
    cluster: int  # a lower id is an older job cluster
    queue: str  # the full path
    user: str
    needs: Needs  # `label` is the partition it asks for, with the queue's default filled in
    request: Resources  # what each container books
    account: str | None = None  # the owner's Unix account
    priority: int = 0
    waiting: int = 0  # jobs that may be placed: not those on standby
    running: int = 0  # jobs, not containers
    # What they book, by the partition of their nodes. A share of a GPU counts as its fraction.
    used: Mapping[str, Vector] = {}
    max_running: int | None = None  # the job cluster's limit on running jobs
    wants_standbys: bool = False  # its jobs are short, so the plan should say where it may
    # Rather than go back to `needs.failed_on` when only those have room.
    waits_for_another_node: bool = False


class Snapshot(Struct, frozen=True, kw_only=True):
    now: float
    configuration: Configuration  # keep the same object while it is unchanged
    nodes: Mapping[int, NodeView]
    groups: Sequence[GroupView]
    # The nodes added, replaced or removed since the last plan. None: look at each to find out.
    changed_nodes: Collection[int] | None = None
    # By (queue path, user): CPU-, MiB- and GPU-seconds used, decayed by the half-life up to now.
    past_usage: Mapping[tuple[str, str], Vector] = {}
