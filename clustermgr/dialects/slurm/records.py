"""Our jobs as Slurm would speak of them: ids, partitions, states and reasons."""

import getpass
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from typing import Any

import msgspec

from clustermgr.client.connection import Connection, segment
from clustermgr.core.briefs import MAX_NAMED, BriefGroup, BriefJob, Part
from clustermgr.core.errors import BadInput, Forbidden, NotFound
from clustermgr.core.ids import JobRange, runs
from clustermgr.core.states import Ending
from clustermgr.dialects.slurm import hostlists, ids, stored

# Seconds for which `squeue` still knows a job that has ended.
MIN_JOB_AGE = 300
SHORT_STATES = dict(
    pair.split("=")
    for pair in """PENDING=PD RUNNING=R SUSPENDED=S COMPLETED=CD CANCELLED=CA FAILED=F TIMEOUT=TO
        NODE_FAIL=NF PREEMPTED=PR BOOT_FAIL=BF DEADLINE=DL OUT_OF_MEMORY=OOM COMPLETING=CG
        CONFIGURING=CF RESIZING=RS RESV_DEL_HOLD=RD REQUEUED=RQ REQUEUE_FED=RF REQUEUE_HOLD=RH
        REVOKED=RV SIGNALING=SI SPECIAL_EXIT=SE STAGE_OUT=SO STOPPED=ST""".split()  # noqa: SIM905
)
FAILURES: dict[str, str] = {
    Ending.OUT_OF_TIME: "TIMEOUT",
    **dict.fromkeys((Ending.OUT_OF_MEMORY, Ending.OUT_OF_GPU_MEMORY), "OUT_OF_MEMORY"),
    **dict.fromkeys((Ending.LOST, Ending.NODE_FAULT), "NODE_FAIL"),
    **dict.fromkeys((Ending.STOPPED, Ending.EVICTED), "PREEMPTED"),
}
_STATES = {"SUBMITTED": "PENDING", "ACCEPTED": "PENDING", "RUNNING": "RUNNING"}
_STATES |= {"FINISHED": "COMPLETED", "KILLED": "CANCELLED"}
_ENDED_BECAUSE = {"TIMEOUT": "TimeLimit", "OUT_OF_MEMORY": "OutOfMemory", "NODE_FAIL": "NodeDown"}
# By the scheduler's code. Any other is a wait for room.
_WAITS_FOR = {
    "no_scheduler": "PartitionDown",
    "no_nodes": "PartitionConfig",
    "no_match": "BadConstraints",
    "nodes_unavailable": "ReqNodeNotAvail",
    "queue_maximum": "QOSResourceLimit",
    "queue_max_running": "QOSJobLimit",
    "user_max_running": "QOSMaxJobsPerUserLimit",
    "cluster_max_running": "JobArrayTaskLimit",
    "shared_limit": "Licenses",
    "set_aside": "JobHeldAdmin",
    **dict.fromkeys(("user_limit", "user_cap"), "AssociationResourceLimit"),
    **dict.fromkeys(("reserved", "in_turn"), "Priority"),
}
_HELD_BY_USER, _HELD_BY_POLICY = (1, 15), 3
_DEPENDENCIES = {"success": "afterok", "end": "afterany", "failure": "afternotok"}
_LOWEST_PRIORITY = -1_000_000


class Group(BriefGroup, gc=False):
    @property
    def partition(self) -> str:
        return self.label or self.queue.removeprefix("root.")

    def is_in(self, partitions: Iterable[str]) -> bool:
        return any(
            name == self.label or f".{self.queue}".endswith(f".{name}") for name in partitions
        )

    def attribute(self, name: str) -> str:
        """Empty unless the part "specs" was read, and the job is the caller's to see."""
        if not (text := self.spec and self.spec.get("attributes", {}).get(name)):
            return ""
        with suppress(ValueError):
            text = str(json.loads(text))
        return printable(text)

    def given(self, field: str) -> Any:
        return self.spec.get(field) if self.spec else None

    @property
    def tasks(self) -> str:
        return self.attribute(stored.TASKS) or str(self.nodes)

    @property
    def dependency(self) -> str:
        return ",".join(
            f"{_DEPENDENCIES.get(each.until, 'aftercorr')}:{each.cluster}"
            f"({'failed' if each.stuck else 'unfulfilled'})"
            for each in self.dependencies or ()
        )


class Job(BriefJob, gc=False):
    """`read` puts Slurm's word in `state`."""

    of: Any = None  # its Group
    is_part: bool = False  # ids chose it out of more that wait alike
    is_gated: bool = False  # it is pending, and not for want of room

    @property
    def id(self) -> str:
        if not self.of.is_array:
            return str(self.of.cluster)
        return f"{self.of.cluster}_{f'[{self.tasks}]' if self.alike else self.array_index}"

    @property
    def number(self) -> int:
        """As in SLURM_JOB_ID."""
        if self.alike or not self.of.is_array:
            return self.of.cluster
        return self.of.cluster * 10**stored.SUFFIX_DIGITS + self.index

    @property
    def tasks(self) -> str:
        if not self.alike:
            return str(self.array_index)
        throttle = f"%{self.of.max_running}" if self.of.max_running and not self.is_part else ""
        return ids.task_list(sorted(self.alike[1])) + throttle

    @property
    def all_cpus(self) -> int:
        return self.of.cpus * self.of.nodes

    @property
    def indexes(self) -> list[int]:
        return self.alike[0] if self.alike else [self.index]

    @property
    def live_state(self) -> str:
        """As `squeue` has it. To `sacct` a job runs until it has ended."""
        return "COMPLETING" if self.stopping and self.state == "RUNNING" else self.state

    @property
    def reason(self) -> str:
        if self.state == "FAILED":
            return "NonZeroExitCode" if self.ending == Ending.EXITED else "JobLaunchFailure"
        if self.state != "PENDING":
            return _ENDED_BECAUSE.get(self.state, "None")
        if self.hold_code in _HELD_BY_USER:
            return "JobHeldUser"
        if unmet := self.is_gated and self.of.dependencies:
            is_stuck = self.hold_code == _HELD_BY_POLICY or any(each.stuck for each in unmet)
            return "DependencyNeverSatisfied" if is_stuck else "Dependency"
        if self.hold_code is not None:
            return "JobHeldAdmin"
        if self.is_gated:
            return "BeginTime" if self.not_before else "Dependency"
        return _WAITS_FOR.get(code, "Resources") if (code := self.of.reason_code) else "None"

    @property
    def priority(self) -> int:
        """Slurm's are positive, but for a held job's."""
        return 0 if self.hold_code is not None else self.of.priority - _LOWEST_PRIORITY + 1

    @property
    def node_list(self) -> str:
        nodes = self.nodes or [""]
        return nodes[0] if len(nodes) == 1 else hostlists.compress(nodes)

    @property
    def start(self) -> int | None:
        """Past, or expected."""
        if self.state != "PENDING":
            return self.started_at
        return self.not_before if self.is_gated else self.of.expected_start

    @property
    def end(self) -> int | None:
        """Past, or at the latest."""
        limit = self.of.time_limit_seconds
        return self.ended_at or (self.start + limit if self.start and limit else None)

    @property
    def eligible(self) -> int | None:
        return self.not_before if self.is_gated else self.of.submitted_at

    @property
    def restarts(self) -> int:
        return max(self.attempt_count - (self.state != "PENDING"), 0)

    @property
    def exit(self) -> tuple[int, int]:
        """Its exit code and signal. As in Slurm, a job that was stopped has neither."""
        if self.state == "OUT_OF_MEMORY":
            return 0, 125
        if self.state == "FAILED":
            return (0, self.signal) if self.signal else (self.exit_code or 1, 0)
        return (self.exit_code or 0, 0) if self.state == "COMPLETED" else (0, 0)

    def each(self) -> Iterator["Job"]:
        if not self.alike:
            yield self
            return
        for index, task in zip(*self.alike, strict=True):
            yield msgspec.structs.replace(self, index=index, array_index=task, alike=None)

    def among(self, named: Sequence[ids.Id]) -> "Job | None":
        """What these ids, which are of its job cluster, name of it."""
        if any(each.is_whole for each in named):
            return self
        indexes = {each.number for each in named}
        tasks = frozenset().union(*(each.tasks or () for each in named if self.of.is_array))
        pairs = zip(*self.alike, strict=True) if self.alike else [(self.index, self.array_index)]
        if not (kept := [pair for pair in pairs if pair[0] in indexes or pair[1] in tasks]):
            return None
        part = copy(self)
        (part.index, part.array_index), part.is_part = kept[0], True
        part.alike = ([i for i, _ in kept], [task for _, task in kept]) if kept[1:] else None
        return part


class _Answer(msgspec.Struct):
    groups: list[Group]
    jobs: list[Job]


def read(
    connection: Connection,
    named: Sequence[ids.Id] = (),
    *,
    users: Collection[str] = (),
    names: Collection[str] = (),
    since: float | None = None,
    parts: Collection[Part] = (),
) -> list[Job]:
    """Live jobs that fit all that is given, and those that have ended since then. In order."""
    by_cluster = defaultdict(list)
    for each in named:
        by_cluster[each.cluster].append(each)
    query = {"owner": [*map(our_user, users)], "name": [*names], "part": [*parts]}
    if named and all(each.tasks for each in named):
        tasks = frozenset().union(*(each.tasks or () for each in named))
        query["array_index"] = [*map(str, tasks)] if len(tasks) <= MAX_NAMED else []
    clusters, start = sorted(by_cluster), None if since is None else max(int(since), 0)
    jobs = [
        job
        for at in range(0, len(clusters) or 1, MAX_NAMED)
        for job in _ask(connection, cluster=clusters[at : at + MAX_NAMED], since=start, **query)
    ]
    if not all(each.is_whole for each in named):
        jobs = [part for job in jobs if (part := job.among(by_cluster[job.of.cluster]))]
    return sorted(jobs, key=lambda job: (job.of.cluster, bool(job.alike), job.index))


def _ask(connection: Connection, **query: Any) -> list[Job]:
    try:
        with connection.stream("GET", "applications/brief/", query=query) as (_, chunks):
            answer = msgspec.json.decode(b"".join(chunks), type=_Answer)
    except (BadInput, NotFound):
        connection.require_current("Slurm's commands")
        raise
    groups = {group.id: group for group in answer.groups}
    for group in answer.groups:
        group.name = printable(group.name)
    for job in answer.jobs:
        job.of, job.is_gated = groups.get(job.group), job.state == "SUBMITTED"
        job.state = _STATES.get(job.state) or FAILURES.get(job.ending, "FAILED")
    return [job for job in answer.jobs if job.of]  # else retention has just taken it


def resolve(connection: Connection, text: str) -> list[str]:
    """Our ids for one of Slurm's: a job cluster, or ranges of its jobs. None if it is unknown."""
    [named] = ids.parse(text)
    if named.is_whole:
        with suppress(NotFound):
            return [str(connection.get(f"job-clusters/{named.cluster}/")["id"])]
        return []
    return [*map(str, ranges(read(connection, [named], since=0)))]


def ranges(jobs: Iterable[Job]) -> list[JobRange]:
    indexes = defaultdict[int, list[int]](list)
    for job in jobs:
        indexes[job.of.cluster] += job.indexes
    return [
        JobRange(cluster, *run) for cluster, own in indexes.items() for run in runs(sorted(own))
    ]


def state_named(word: str) -> str | None:
    return next(
        (name for name, short in SHORT_STATES.items() if word.upper() in (name, short)), None
    )


def our_user(name: str) -> str:
    """Scripts say $USER for whoever runs them, whatever that user is called in the cluster."""
    return "me" if name in (getpass.getuser(), str(os.getuid())) else name


def unknown_user(connection: Connection, names: Iterable[str]) -> str | None:
    for name in names:
        try:
            with suppress(Forbidden):  # a job's own token cannot tell
                connection.get(f"users/{segment(our_user(name))}/")
        except (BadInput, NotFound):
            return name
    return None


def printable(text: str) -> str:
    """Other people's text must not forge a line, or steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
