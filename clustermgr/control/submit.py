"""A submission's way in: checked, admitted to its queues, and stored in one transaction."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import msgspec
from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.db.models import BooleanField, Func
from django.utils import timezone

from clustermgr.control import growing, new_dependencies, wishes
from clustermgr.core import specs
from clustermgr.core.checks import check_spec, check_submission, check_terms
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.needs import GROUP_FIELDS, Needs, needs_of
from clustermgr.core.placeholders import fill
from clustermgr.core.specs import JobSpec, Submission, Transfer
from clustermgr.core.units import format_duration, plural
from clustermgr.quotas import room
from clustermgr.samples import advice
from clustermgr.web.queries import Argument, Compiled
from jobs import files, sql
from jobs.lifecycle.creation import Segment, create
from jobs.models import Application, Dependency, JobCluster, JobGroup
from jobs.notices import asked_for
from scheduler.admission import Admission
from scheduler.models import Queue

MAX_GROUPS = 10_000
MAX_KEY_LENGTH = 255
SHORTEST_WINDOW_SECONDS = 10  # a job needs some to be let go and placed
_NOT_KEPT_PER_JOB = {*GROUP_FIELDS, "queue", "priority", "hold", "begin_at"}
# The index's condition, with no parameter: else a kept plan reads all of the owner's job clusters.
_HAS_KEY = Func("idempotency_key", template="%(expressions)s <> ''", output_field=BooleanField())
_BY_KEY = Compiled(
    JobCluster.objects.filter(_HAS_KEY, owner=Argument("owner"), idempotency_key=Argument("key"))
)


class Submitted(NamedTuple):
    cluster: JobCluster
    created: bool
    notices: list[str]


def submit(
    submission: Submission,
    owner: User,
    *,
    idempotency_key: str = "",
    application_id: int | None = None,
    followed: bool = False,
    is_dag: bool = False,
) -> Submitted:
    """Store a job cluster, or return the one that the same key or application id already made."""
    if len(idempotency_key) > MAX_KEY_LENGTH or "\0" in idempotency_key:
        raise BadInput(f"An Idempotency-Key is text of {MAX_KEY_LENGTH} characters at most.")
    digest = hashlib.sha256(msgspec.json.encode(submission)).hexdigest() if idempotency_key else ""
    cluster = JobCluster(
        pk=submission.id, owner=owner, idempotency_key=idempotency_key, request_digest=digest
    )
    cluster.followed, cluster.is_dag = followed, is_dag
    if earlier := _earlier(cluster, application_id):
        return Submitted(earlier, False, [])
    _check_id(submission.id)
    try:
        notices = _store(cluster, submission, application_id)
    except IntegrityError:
        # The first of two equal requests committed while this one was being admitted.
        if earlier := _earlier(cluster, application_id):
            return Submitted(earlier, False, [])
        _check_id(submission.id)
        raise
    return Submitted(cluster, True, [*notices, *_quota_notices(owner.pk)])


def reserve_application_id() -> int:
    """An id for YARN's two-step submission. Nothing is stored until it is used."""
    return sql.run(sql.RESERVE_JOB_ID)[0][0]


def reserve_cluster_id() -> int:
    """An id for a submit file that computes with $(Cluster). Likewise."""
    return sql.run(sql.RESERVE_CLUSTER_ID)[0][0]


def _check_id(cluster_id: int | None) -> None:
    if cluster_id is None:
        return
    if not any(cluster_id <= last for (last,) in sql.run(sql.LAST_CLUSTER_ID)):
        raise BadInput("That job cluster id was never handed out. Ask for a new one.", field="id")
    if JobCluster.objects.filter(pk=cluster_id).exists():
        raise Refused("That job cluster id is in use. Ask for a new one.", field="id")


def _earlier(new: JobCluster, application_id: int | None) -> JobCluster | None:
    if application_id is not None:
        if job := Application.objects.filter(pk=application_id).first():
            if job.cluster.owner_id != new.owner_id:
                raise Refused("That application id is in use. Ask for a new one.")
            return job.cluster
        # An id from the future would later collide with one that the sequence hands out.
        if not any(1 <= application_id <= last for (last,) in sql.run(sql.LAST_JOB_ID)):
            raise BadInput("That application id was never handed out. Ask for a new one.")
    if not new.idempotency_key:
        return None
    earlier = _BY_KEY.first(owner=new.owner_id, key=new.idempotency_key)
    if earlier and earlier.request_digest != new.request_digest:
        raise Refused(
            f"This Idempotency-Key made job cluster {earlier.pk}, from a different request. "
            "Use a new key for new work."
        )
    return earlier


@transaction.atomic
def _store(cluster: JobCluster, submission: Submission, application_id: int | None) -> list[str]:
    check_submission(submission)
    check_spec(submission.shared)
    cluster.name = submission.name or _default_name(submission)
    admission = Admission(cluster.owner, cluster.name, needs_node=not cluster.is_dag)
    shared, notices = _settle_transfer(submission, admission)
    parts = list(_parts(submission, shared))
    for spec in {id(part.spec): part.spec for part in parts}.values():
        check_terms(spec)
    segments = _segments(parts, admission)
    groups = list({id(segment.group): segment.group for segment in segments}.values())
    if shared.retry_memory_factor:
        shared = growing.with_ceiling(shared, admission, groups)
    digests = _files(submission, parts, cluster.owner)
    if cluster.is_dag and any(after.until == "each" for after in submission.waits_for):
        raise BadInput("A DAG is one job. Use --after.", field="waits_for")
    waits = new_dependencies.plan(submission, shared, cluster.owner_id)

    cluster.queue = segments[0].group.queue
    cluster.spec_json = msgspec.to_builtins(shared)
    cluster.size = submission.size
    cluster.variables = submission.variables
    cluster.max_running = submission.max_running
    cluster.application_type = submission.application_type
    cluster.tags = [tag.lower() for tag in submission.tags]
    cluster.blocked, cluster.after_each = waits.blocked, waits.after_each
    cluster.sources = waits.sources
    cluster.has_periodic_policy = any(
        policy.periodic_hold or policy.periodic_release or policy.periodic_remove
        for part in parts
        if (policy := part.spec.policy)
    )
    cluster.notify, about_telling = asked_for(submission, cluster.owner)
    create(cluster, segments, submission.items, application_id)
    if digests:
        sql.insert_rows(
            JobCluster.files.through,
            [{"jobcluster_id": cluster.pk, "storedfile_id": digest} for digest in digests],
        )
    for dependency in waits.dependencies:
        dependency.cluster = cluster
    Dependency.objects.bulk_create(waits.dependencies)

    wished = wishes.of({id(part.spec): part.spec for part in parts}.values())
    notices += wishes.warnings(wished, groups, admission.tree)
    if hint := advice.notice(cluster.owner_id, shared):
        notices.append(hint)
    if shared.begin_at and (left := round(shared.begin_at - cluster.submitted_at.timestamp())) > 0:
        notices.append(f"It begins in {format_duration(left)}.")
    return [*admission.notices, *notices, *waits.notices, *about_telling]


def _quota_notices(owner_id: int) -> Iterator[str]:
    for allowance in room.allowances(owner_id):
        if allowance.is_nearly_full:
            then = "output is cut" if allowance.what == "output" else "uploads are refused"
            yield f"You keep {allowance} on the head. Past that, {then}."


def _default_name(submission: Submission) -> str:
    values = dict(zip(submission.variables, next(iter(submission.items), ()), strict=True))
    program = fill(submission.command[0], cluster=0, index=0, values=values)
    return PurePosixPath(program).name[:255] or "job"


def _settle_transfer(submission: Submission, admission: Admission) -> tuple[JobSpec, list[str]]:
    """Decide whether AUTO means the submitter's folder or a scratch folder, and say so."""
    spec = submission.shared
    if spec.transfer is not Transfer.AUTO:
        return spec, []
    transfer, notices = Transfer.ALWAYS, []
    if spec.folder:
        sharing, nodes = admission.count_sharing(spec)
        folder = fill(spec.folder, cluster=0, index=0, values={})
        if spec.interactive and not sharing:
            return _at_home(spec, submission.kept_at_home), [
                f"No node shares {folder}, so it starts in your home there, "
                "with that account's own environment."
            ]
        if not nodes:
            transfer = Transfer.IF_NEEDED
        elif not sharing:
            notices = [
                f"No node shares {folder}, so jobs start in a scratch folder. "
                "Bring files along with --send."
            ]
        else:
            transfer = Transfer.NEVER
            if sharing < nodes:
                notices = [
                    f"Only {sharing:,} of {plural(nodes, 'node')} can see {folder}, so jobs run "
                    "only there. With --send they can run anywhere."
                ]
    return msgspec.structs.replace(spec, transfer=transfer), notices


def _at_home(spec: JobSpec, kept: list[str]) -> JobSpec:
    env = {name: spec.env[name] for name in kept if name in spec.env}
    return msgspec.structs.replace(
        spec, transfer=Transfer.NEVER, folder=None, origin=None, at_home=True, env=env
    )


class _Part(NamedTuple):
    first: int
    last: int
    spec: JobSpec
    changes: dict[str, Any]


def _parts(submission: Submission, shared: JobSpec) -> Iterator[_Part]:
    """Every job, in ranges that share a spec."""
    checked: dict[bytes, JobSpec] = {}
    position = 0
    for change in submission.changes:
        if position < change.first:
            yield _Part(position, change.first - 1, shared, {})
        key = msgspec.json.encode(change.fields)
        if key not in checked:
            try:
                checked[key] = specs.changed(shared, change.fields)
            except msgspec.ValidationError as error:
                raise BadInput(f"Job {change.first}: {error}", field="changes") from None
            if checked[key].transfer is Transfer.AUTO:
                raise BadInput('A change cannot set "transfer" to "auto".', field="changes")
            check_spec(specs.changed(JobSpec(command=["-"]), change.fields))
        yield _Part(change.first, change.last, checked[key], change.fields)
        position = change.last + 1
    if position < submission.size:
        yield _Part(position, submission.size - 1, shared, {})


def _segments(parts: list[_Part], admission: Admission) -> list[Segment]:
    # A folder per job would make a group per job. A node that sees their parent sees them all.
    folders = {part.spec.folder for part in parts if (part.spec.folder or "").startswith("/")}
    common_folder = os.path.commonpath(filter(None, folders)) if len(folders) > 1 else None
    groups: dict[tuple[int, int, Needs], JobGroup] = {}
    segments = []
    now = timezone.now()
    for first, last, spec, changes in parts:
        needs = needs_of(spec)
        if needs.folder and common_folder:
            needs = msgspec.structs.replace(needs, folder=common_folder)
        admitted = admission.admit(spec.queue, spec.priority, needs)
        if spec.policy and (more := spec.policy.retry_memory_mib) and not spec.retry_memory_factor:
            larger = msgspec.structs.replace(needs, memory_mib=more)
            admission.readmit(admitted.queue, admitted.priority, larger)
        if not admitted.needs.time_limit_seconds and spec.requeue_on_timeout:
            raise BadInput(
                "To be requeued on time-out, a job needs a time limit.", field="requeue_on_timeout"
            )
        key = (admitted.queue.pk, admitted.priority, admitted.needs)
        if key not in groups:
            groups[key] = JobGroup(
                queue=admitted.queue,
                priority=admitted.priority,
                needs_json=msgspec.to_builtins(admitted.needs),
                memory_mib=admitted.memory_mib,
            )
        if len(groups) > MAX_GROUPS:
            raise BadInput(
                f"These jobs have more than {MAX_GROUPS:,} different combinations of queue, "
                "priority and resources. Round the requests, or submit them in parts."
            )
        lifetime = admitted.lifetime_seconds
        if lifetime and (spec.begin_at or 0) >= now.timestamp() + lifetime:
            raise Refused(
                f"Queue {admitted.queue} removes jobs {format_duration(lifetime)} after they are "
                "submitted, which is before this one would begin.",
                field="begin_at",
            )
        own = {name: value for name, value in changes.items() if name not in _NOT_KEPT_PER_JOB}
        expires_at = now + timedelta(seconds=lifetime) if lifetime else None
        segments.append(
            Segment(first, last, groups[key], own, spec.hold, expires_at, *_window(spec))
        )
    for queue in {group.queue for group in groups.values()}:
        admission.check_room(queue)
    arriving: Counter[Queue] = Counter()
    for segment in segments:
        if not segment.group.needs.preemptible:
            arriving[segment.group.queue] += segment.last - segment.first + 1
    admission.check_waiting(arriving)
    return segments


def _window(spec: JobSpec) -> tuple[datetime | None, datetime | None]:
    """When a job may begin, and by when it must have."""
    if spec.begin_at is None:
        return None, None
    begin = datetime.fromtimestamp(spec.begin_at, UTC)
    if spec.begin_window_seconds is None:
        return begin, None
    return begin, begin + timedelta(seconds=max(spec.begin_window_seconds, SHORTEST_WINDOW_SECONDS))


def _files(submission: Submission, parts: list[_Part], owner: User) -> set[str]:
    """The stored files that the jobs' nodes may fetch: only ones that the owner has uploaded."""
    digests = set(submission.files)
    for inputs in {id(part.spec.inputs): part.spec.inputs for part in parts}.values():
        digests.update(each.digest for each in inputs if each.digest and "{" not in each.digest)
    if digests and (missing := files.missing(digests, owner)):
        raise BadInput(f"The input file {missing[0]} has not been uploaded.", field="inputs")
    return digests
