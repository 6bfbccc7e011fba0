"""The reply to a sync: a node's live containers, and how to start those that are new to it."""

from collections.abc import Iterator

import msgspec

from clustermgr.control import job_tokens, sql
from clustermgr.core.abilities import Ability, unknown_fields
from clustermgr.core.ids import YarnId
from clustermgr.core.messages import (
    Call,
    ClusterSpec,
    Desired,
    Launch,
    ResultFile,
    SyncReply,
    SyncRequest,
)
from clustermgr.core.needs import GROUP_FIELDS, Needs
from clustermgr.core.resources import Resources
from clustermgr.core.specs import DEFAULT_SPEC, JobSpec, ReturnOutputs, changed
from jobs import sql as jobs_sql
from jobs.models import Container, Result, Stop
from nodes.models import Installation, Node

# Rank 0 of a multi-node job listens on one of these: below Linux's ephemeral range.
RENDEZVOUS_PORTS = range(20_000, 30_000)
_STOP_KINDS: dict[int, str] = {Stop.REMOVE: "remove", Stop.HOLD: "hold", Stop.PREEMPT: "preempt"}


class Placed(msgspec.Struct, array_like=True):
    """A live container: one element of `sql.NODE_WORK`."""

    id: int
    node_version: int
    started: bool
    stop: int
    signals: list[int] | None
    stdout_bytes: int
    stderr_bytes: int
    cpus: int
    memory_mib: int
    gpus: int
    gpu_indexes: list[int]
    standby: bool
    rank: int
    attempt_id: int
    attempt_number: int
    job_id: int
    cluster_id: int
    index: int
    group_id: int
    values: list[str] | None
    changes: dict[str, object] | None
    ran_before: bool
    unreported_seconds: float | None  # of listening since it was placed, while nothing is known


class Work(msgspec.Struct):
    version: int
    drain_seconds: float | None  # until the deadline
    containers: list[Placed]
    needs: dict[int, Needs]
    calls: list[Call]


_WORK = msgspec.json.Decoder(Work)


def read(node: Node) -> Work:
    return _WORK.decode(jobs_sql.run(sql.NODE_WORK, node=node.pk)[0][0])


def reply(node: Node, work: Work, request: SyncRequest, installation: Installation) -> SyncReply:
    holding = set(request.holding)
    new = [each for each in work.containers if not each.started and each.id not in holding]
    clusters = _cluster_specs({each.cluster_id for each in new})
    launches = list(_launches(new, work, clusters, installation.stamp))
    if launches and (fields := unknown_fields(node.facts.abilities if node.facts else ())):
        _leave_out(fields, launches, clusters)
    # Where everyone's jobs have one account, each could read the others' tokens.
    facts = node.facts
    if launches and facts and Ability.TUNNELS in facts.abilities and not facts.shared_account:
        for launch, each in zip(launches, new, strict=True):
            launch.token = job_tokens.secret_for(each.attempt_id, installation)
    return SyncReply(
        epoch=installation.epoch,
        version=work.version,
        heartbeat_seconds=installation.heartbeat_seconds,
        desired=[
            Desired(
                each.id,
                each.stop > Stop.NONE,
                work.needs[each.group_id].time_limit_seconds,
                each.signals or [],
                each.stdout_bytes,
                each.stderr_bytes,
                work.needs[each.group_id].idle_seconds,
                _STOP_KINDS.get(each.stop, ""),
                work.drain_seconds and max(work.drain_seconds, 0),
            )
            for each in work.containers
        ],
        launches=launches,
        clusters=clusters,
        calls=work.calls,
    )


def _leave_out(fields: list[str], launches: list[Launch], clusters: dict[int, ClusterSpec]) -> None:
    """One field that an older agent does not know would make it refuse the whole reply."""
    defaults = {name: getattr(DEFAULT_SPEC, name) for name in fields}
    for cluster in clusters.values():
        cluster.spec = msgspec.structs.replace(cluster.spec, **defaults)
    for launch in launches:
        launch.changes = {name: new for name, new in launch.changes.items() if name not in fields}


def _cluster_specs(ids: set[int]) -> dict[int, ClusterSpec]:
    rows = jobs_sql.run(sql.CLUSTER_SPECS, ids=jobs_sql.as_array(ids)) if ids else []
    return {
        pk: ClusterSpec(msgspec.json.decode(spec, type=JobSpec), variables, owner, account)
        for pk, spec, variables, owner, account in rows
    }


def _launches(
    new: list[Placed], work: Work, clusters: dict[int, ClusterSpec], stamp: int
) -> Iterator[Launch]:
    departures = {
        group_id: _departures(work.needs[group_id], clusters[cluster_id].spec)
        for group_id, cluster_id in {(each.group_id, each.cluster_id) for each in new}
    }
    for each in new:
        changes = (each.changes or {}) | departures[each.group_id]
        launch = Launch(
            container=each.id,
            name=str(YarnId(stamp, each.job_id, each.attempt_number, each.rank + 1)),
            cluster=each.cluster_id,
            index=each.index,
            attempt=each.attempt_number,
            group=each.group_id,
            booked=Resources(each.cpus, each.memory_mib, each.gpus),
            values=each.values or [],
            changes=changes,
            gpus=each.gpu_indexes,
            standby=each.standby,
            rank=each.rank,
            ran_before=each.ran_before,
        )
        if work.needs[each.group_id].nodes > 1:
            launch.peers = _peers(each.attempt_id)
            launch.port = RENDEZVOUS_PORTS[each.attempt_id % len(RENDEZVOUS_PORTS)]
        if each.attempt_number > 1:
            launch.saved = _saved(each, changed(clusters[each.cluster_id].spec, changes))
        yield launch


def _departures(needs: Needs, spec: JobSpec) -> dict[str, object]:
    """Where a group's terms differ from the job cluster's spec."""
    pairs = ((name, getattr(needs, name)) for name in GROUP_FIELDS)
    return {name: value for name, value in pairs if value != getattr(spec, name)}


def _peers(attempt_id: int) -> list[str]:
    containers = Container.objects.filter(attempt=attempt_id).select_related("node")
    nodes = (container.node for container in containers.order_by("rank"))
    return [(node.facts and node.facts.address) or node.name for node in nodes]


def _saved(container: Placed, spec: JobSpec) -> list[ResultFile]:
    """The job's checkpoint, over what its latest attempt with any results left behind."""
    results = Result.objects.filter(
        container__attempt__application=container.job_id, container__rank=container.rank
    )
    kinds = [False] if spec.return_outputs is ReturnOutputs.ON_EXIT_OR_EVICT else []
    kinds += [True] if spec.checkpoint or spec.checkpoint_exit_code is not None else []
    saved = []
    for is_checkpoint in kinds:
        of_kind = results.filter(checkpoint=is_checkpoint)
        latest = of_kind.filter(container=of_kind.order_by("-container").values("container")[:1])
        rows = latest.order_by("pk").values_list("path", "file", "executable", "checkpoint")
        saved += [ResultFile(*row) for row in rows]
    return saved
