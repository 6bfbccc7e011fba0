"""What a DAG's runner and the server say to each other. Nodes go by their place in the DAG."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from clustermgr.core.specs import ClusterIds, Name, PathText, Strict

MAX_NODES = 200_000
MAX_LINKED = 2_000_000  # parents and children, over all links
MAX_QUEUED = 1000  # nodes whose jobs are queued or running
WAIT_SECONDS = 30  # a runner speaks at least this often
# DAGMan's values for a node whose jobs gave no exit code.
NOT_SUBMITTED, REMOVED = -1001, -1002

Number = Annotated[int, Meta(ge=0, lt=MAX_NODES)]
Value = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
Text = Annotated[str, Meta(max_length=2000)]
ClusterId = Annotated[int, Meta(ge=1, lt=10**18)]
# Every child waits for every parent.
Link = tuple[list[Number], list[Number]]


class Step(StrEnum):
    """Where a node is."""

    WAITING = "WAITING"  # for its parents, or for its turn
    PRE = "PRE"
    READY = "READY"  # its PRE script has succeeded, and it waits for its turn
    SUBMITTING = "SUBMITTING"  # its job cluster has an id, and may or may not exist yet
    RUNNING = "RUNNING"  # its jobs are queued or running
    POST = "POST"
    DONE = "DONE"
    FAILED = "FAILED"


class NewDag(Strict):
    name: Name
    folder: PathText
    host: Name  # where its runner is
    nodes: Annotated[list[Name], Meta(min_length=1, max_length=MAX_NODES)]
    links: Annotated[list[Link], Meta(max_length=MAX_LINKED)] = []
    done: Annotated[list[Number], Meta(max_length=MAX_NODES)] = []
    final: Number | None = None
    id: ClusterId | None = None  # from `job-clusters/new-id/`
    queue: Name | None = None
    after: ClusterIds = []
    after_any: ClusterIds = []
    notify: Annotated[list[Literal["start", "fail", "end"]], Meta(max_length=3)] | None = None
    tags: Annotated[list[Name], Meta(max_length=10)] = []


class NodeProgress(Struct, kw_only=True, omit_defaults=True):
    """How far one node has come."""

    number: Number
    state: Step = Step.WAITING
    retries_used: Annotated[int, Meta(ge=0, le=1_000_000)] = 0
    # Its latest. The server gives a SUBMITTING node that has none a new id.
    job_cluster: ClusterId | None = None
    value: Value | None = None  # what its jobs returned
    reason: Text = ""  # why it last failed, or cannot be submitted


class DagResult(Strict):
    exit_code: Annotated[int, Meta(ge=0, le=255)]
    reason: Text = ""
    notes: Annotated[list[Text], Meta(max_length=20)] = []


class DagReport(Strict):
    nodes: Annotated[list[NodeProgress], Meta(max_length=MAX_NODES)] = []
    abort: DagResult | None = None  # by ABORT-DAG-ON: the jobs of its nodes are to be removed
    result: DagResult | None = None  # it has ended
    # As the runner last heard them, so that a change is news.
    paused: bool = False
    removed: bool = False


class NodeEnded(Struct):
    """A RUNNING node's job cluster has ended."""

    number: int
    value: int
    reason: str = ""
    size: int = 1
    has_results: bool = False


class DagNews(Struct, kw_only=True):
    paused: bool = False  # it is held, or waits for another job cluster
    removed: bool = False
    over: bool = False  # it has its result
    abort: DagResult | None = None
    job_clusters: dict[int, int] = {}  # the ids of the nodes reported as SUBMITTING
    ended: list[NodeEnded] = []
