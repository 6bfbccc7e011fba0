"""Many jobs in one small answer, for programs that poll. Times are in epoch seconds.

A row is an array, since names would be most of it. New fields go at the end.
"""

from typing import Any, Literal

from msgspec import Struct

MAX_ROWS = 200_000
MAX_NAMED = 300  # job clusters, owners, names or array indexes in one request
# As a job cluster's first sweep variable, this numbers its jobs, and is as public as their ids.
ARRAY_INDEX = "array_index"

# What costs more to read, and is null unless asked for.
Part = Literal["attempts", "specs"]


class BriefDependency(Struct):
    """One that is not yet met."""

    cluster: int
    first: int | None
    last: int | None
    until: str
    stuck: bool  # a job that should have succeeded has failed or was removed


class BriefGroup(Struct, array_like=True, gc=False):
    """What some or all of a job cluster's jobs share."""

    id: int
    cluster: int
    name: str
    owner: str
    application_type: str
    is_array: bool  # it has several jobs, or array indexes
    max_running: int | None
    submitted_at: int
    queue: str
    label: str | None  # unless it is what its queue gives by default
    priority: int
    nodes: int
    cpus: int
    memory_mib: int
    gpus: int
    gpu_model: str | None
    time_limit_seconds: int | None
    requeue: bool
    # These three are null for all but the owner and administrators.
    reason_code: str | None
    expected_start: int | None
    spec: dict[str, Any] | None  # its command, folder, streams, attributes, host and `uses`
    dependencies: list[BriefDependency] | None


class BriefJob(Struct, array_like=True, gc=False):
    """One job, or all of a group's that wait alike. The rest is about its latest attempt."""

    group: int
    index: int
    array_index: int  # its index, if it has no other
    alike: tuple[list[int], list[int]] | None  # several jobs' indexes and array indexes, ascending
    state: str
    hold_code: int | None
    not_before: int | None
    attempt_count: int
    ended_at: int | None
    run_seconds: int
    ending: str
    exit_code: int | None
    signal: int | None
    peak_memory_mib: int | None
    # Of a job that has ended, these four need the part "attempts".
    started_at: int | None
    stopping: bool | None
    nodes: list[str] | None
    cpu_seconds: float | None


class Brief(Struct):
    groups: list[BriefGroup]
    jobs: list[BriefJob]
