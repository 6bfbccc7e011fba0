"""The decisions that a plan is made of."""

from enum import StrEnum

from msgspec import Struct


class Placement(Struct, frozen=True, gc=False):
    """Start one of a group's waiting jobs."""

    group: int
    nodes: tuple[int, ...]  # by rank; all different
    gpus: tuple[tuple[int, ...], ...]  # the device indexes on each of them; none on a pool


class Preemption(Struct, frozen=True):
    """An attempt that must make room for another group's job."""

    attempt: int
    group: int  # the victim's
    at: float  # when its notice runs out
    reason: str  # for its owner


class Code(StrEnum):
    """Why a group waits."""

    NO_SCHEDULER = "no_scheduler"
    NO_NODES = "no_nodes"  # none has joined, or none has the label
    NO_MATCH = "no_match"  # no node could hold it, even if empty
    NODES_UNAVAILABLE = "nodes_unavailable"  # those that could are draining, lost...
    NO_ROOM = "no_room"
    OUTSIDE_USE = "outside_use"  # the room is there, but someone holds it outside clustermgr
    KEPT_FOR_GPUS = "kept_for_gpus"  # the room is there, but kept beside free GPUs
    RESERVED = "reserved"  # the room is there, but kept for another job
    RESERVING = "reserving"  # room is being kept for this job
    PREEMPTING = "preempting"
    QUEUE_MAXIMUM = "queue_maximum"
    USER_LIMIT = "user_limit"
    QUEUE_MAX_RUNNING = "queue_max_running"
    USER_MAX_RUNNING = "user_max_running"
    CLUSTER_MAX_RUNNING = "cluster_max_running"
    USER_CAP = "user_cap"
    SHARED_LIMIT = "shared_limit"
    IDLE_ROOM = "idle_room"  # it is preemptible, and no room is idle
    SET_ASIDE = "set_aside"  # a pass failed on its job cluster
    IN_TURN = "in_turn"  # there is room, but the plan was full


class Reason(Struct, frozen=True):
    code: Code
    text: str  # a clause with no full stop: "queue root.ml is at its maximum of 16 GPUs"
    expected_start: float | None = None  # of the group's next job
