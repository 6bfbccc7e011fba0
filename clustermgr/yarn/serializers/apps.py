from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from django.db.models import F, QuerySet

from clustermgr.core.ids import YarnId
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.states import ENDED_STATES, Ending, State, final_status_of
from clustermgr.yarn.documents import Fields, present
from clustermgr.yarn.serializers.attempts import logs_url, tracking_url
from clustermgr.yarn.serializers.values import Reader, amounts_map, millis, percent, resource, usage
from jobs import run_times
from jobs.models import Application, Container, JobGroup, Stop
from scheduler.policies.config import Kind
from scheduler.queue_loads import NOTHING, Use
from scheduler.queue_report import Report, report
from scheduler.queues import current_tree


@dataclass(slots=True)
class History:
    """What a job's containers add up to."""

    held: Resources = NOTHING
    running: int = 0
    memory_seconds: float = 0
    core_seconds: float = 0
    preempted: Resources = NOTHING
    preempted_masters: int = 0
    preempted_others: int = 0
    preempted_memory_seconds: float = 0
    preempted_core_seconds: float = 0
    master: Any = None  # the first container of its last attempt


def app_rows(jobs: QuerySet[Application]) -> QuerySet[Application, Any]:
    of_cluster = ("name", "owner_id", "application_type", "tags", "submitted_at")
    return jobs.annotate(
        user=F("cluster__owner__username"), **{name: F(f"cluster__{name}") for name in of_cluster}
    ).values_list(
        *("pk", "group_id", "state", "diagnostics", "attempt_count", "started_at", "ended_at"),
        *("expires_at", "user", *of_cluster),
        named=True,
    )


def app_infos(rows: list[Any], reader: Reader, deselected: Collection[str]) -> Iterator[Fields]:
    histories = _histories([job.pk for job in rows if job.attempt_count], reader.now)
    groups = JobGroup.objects.select_related("queue").in_bulk({job.group_id for job in rows})
    shares = report() if any(history.running for history in histories.values()) else None
    with_usage = current_tree().settings.kind == Kind.CAPACITY
    # Of jobs that have never run, most of what is said holds for a whole group.
    alike: dict[tuple[int, str, int | None], Fields] = {}
    for job in rows:
        group, history = groups.get(job.group_id), histories.get(job.pk)
        if group is None:
            continue  # pruned since it was listed
        key = group.pk, job.state, job.pk if history else None
        if key not in alike:
            history = history or History()
            alike[key] = {
                **_master(job, history, reader),
                **_allocation(job, history),
                **_percentages(group, history, shares),
                **_totals(history),
                **present(_requests(job, group, history, with_usage=with_usage)),
            }
        info = {
            **present(_identity(job, group, reader)),
            **alike[key],
            "timeouts": {"timeout": [timeout_info(job.expires_at, job.ended_at, reader.now)]},
        }
        for name in deselected:
            info.pop(name, None)
        yield info


def timeout_info(expires_at: datetime | None, ended_at: datetime | None, now: datetime) -> Fields:
    if expires_at is None:
        return {"type": "LIFETIME", "expiryTime": "UNLIMITED", "remainingTimeInSeconds": -1}
    stamp = expires_at.astimezone(UTC).isoformat(timespec="milliseconds")
    return {
        "type": "LIFETIME",
        "expiryTime": stamp.replace("+00:00", "+0000"),
        "remainingTimeInSeconds": 0
        if ended_at
        else max(0, int((expires_at - now).total_seconds())),
    }


def _histories(job_ids: list[int], now: datetime) -> dict[int, History]:
    containers = (
        Container.objects.given_room()
        .filter(attempt__application__in=job_ids)
        .exclude(ending=Ending.NEVER_STARTED)
        .annotate(job=F("attempt__application"), host=F("node__name"))
        .annotate(ran_until=run_times.ran_until(now))
        .annotate(**{name: F(f"attempt__{name}") for name in ("number", "stop")})
        .values_list(
            *("job", "number", "stop", "rank", "host", "started_at", "ended_at", "ending"),
            *("ran_until", "cpus", "memory_mib", "gpus"),
            named=True,
        )
    )
    histories: dict[int, History] = defaultdict(History)
    for container in containers:
        history = histories[container.job]
        booked = Resources(container.cpus, container.memory_mib, container.gpus)
        end = container.ran_until
        seconds = max(0, (end - (container.started_at or end)).total_seconds())
        history.memory_seconds += booked.memory_mib * seconds
        history.core_seconds += booked.cpus * seconds
        if container.ended_at is None:
            history.held += booked
            history.running += 1
        elif container.stop == Stop.PREEMPT and container.ending == Ending.STOPPED:
            history.preempted += booked
            history.preempted_masters += container.rank == 0
            history.preempted_others += container.rank > 0
            history.preempted_memory_seconds += booked.memory_mib * seconds
            history.preempted_core_seconds += booked.cpus * seconds
        if container.rank == 0 and (not history.master or history.master.number < container.number):
            history.master = container
    return histories


def _identity(job: Any, group: JobGroup, reader: Reader) -> Fields:
    app_id, has_ended = str(YarnId(reader.stamp, job.pk)), job.state in ENDED_STATES
    is_assigned = has_ended or job.state == State.RUNNING
    diagnostics = job.diagnostics
    if job.state == State.ACCEPTED and group.reason:
        diagnostics = f"{diagnostics} Waiting: {group.reason}.".lstrip()
    started = millis(job.submitted_at)
    return {
        "id": app_id,
        "user": job.user,
        "name": job.name,
        "queue": group.queue.path,
        "state": job.state,
        "finalStatus": final_status_of(job.state),
        "progress": 100.0 if has_ended else 0.0,
        "trackingUI": ("History" if has_ended else "ApplicationMaster")
        if is_assigned
        else "UNASSIGNED",
        "trackingUrl": tracking_url(reader, job.pk) if is_assigned else None,
        "diagnostics": diagnostics if reader.may_see_private(job.owner_id) else "",
        "clusterId": reader.stamp,
        "applicationType": job.application_type,
        "applicationTags": ",".join(job.tags),
        "priority": group.priority,
        "startedTime": started,
        "launchTime": millis(job.started_at),
        "finishedTime": millis(job.ended_at),
        "elapsedTime": max(0, millis(job.ended_at or reader.now) - started),
    }


def _master(job: Any, history: History, reader: Reader) -> Fields:
    if history.master is None or job.state in (State.SUBMITTED, State.ACCEPTED):
        return {"masterNodeId": ""}
    container_id = YarnId(reader.stamp, job.pk, history.master.number, 1)
    return {
        "amContainerLogs": logs_url(reader, container_id, job.user),
        **dict.fromkeys(
            ("amHostHttpAddress", "amRPCAddress", "masterNodeId"), f"{history.master.host}:0"
        ),
    }


def _allocation(job: Any, history: History) -> Fields:
    current = {
        "allocatedMB": history.held.memory_mib,
        "allocatedVCores": history.held.cpus,
        "reservedMB": 0,
        "reservedVCores": 0,
        "runningContainers": history.running,
    }
    return {
        **(dict.fromkeys(current, -1) if job.state in ENDED_STATES else current),
        "memorySeconds": int(history.memory_seconds),
        "vcoreSeconds": int(history.core_seconds),
    }


def _percentages(group: JobGroup, history: History, shares: Report | None) -> Fields:
    queue = shares.queues.get(group.queue.path) if shares and history.running else None
    return {
        "queueUsagePercentage": percent(history.held, queue.entitled) if queue else 0.0,
        "clusterUsagePercentage": percent(history.held, shares.total) if shares and queue else 0.0,
    }


def _totals(history: History) -> Fields:
    lost = int(history.preempted_memory_seconds), int(history.preempted_core_seconds)
    return {
        "resourceSecondsMap": amounts_map(int(history.memory_seconds), int(history.core_seconds)),
        "preemptedResourceMB": history.preempted.memory_mib,
        "preemptedResourceVCores": history.preempted.cpus,
        "numNonAMContainerPreempted": history.preempted_others,
        "numAMContainerPreempted": history.preempted_masters,
        "preemptedMemorySeconds": lost[0],
        "preemptedVcoreSeconds": lost[1],
        "preemptedResourceSecondsMap": amounts_map(*lost) if history.preempted else {},
    }


def _requests(job: Any, group: JobGroup, history: History, *, with_usage: bool) -> Fields:
    needs, has_ended = group.needs, job.state in ENDED_STATES
    is_waiting, label = job.state == State.ACCEPTED, needs.label or ""
    use = Use(used=history.held, pending=group.request * needs.nodes if is_waiting else NOTHING)
    return {
        "resourceRequests": [_request(needs, group.request)] if is_waiting else None,
        "logAggregationStatus": ("SUCCEEDED" if has_ended else "RUNNING")
        if history.master
        else "NOT_START",
        "unmanagedApplication": False,
        "appNodeLabelExpression": needs.label,
        "amNodeLabelExpression": label,
        "resourceInfo": {"resourceUsagesByPartition": [usage(label, use)]}
        if with_usage and not has_ended
        else None,
    }


def _request(needs: Needs, each: Resources) -> Fields:
    return {
        "priority": 0,
        "allocationRequestId": -1,
        "resourceName": needs.host or "*",
        "capability": resource(each),
        "numContainers": needs.nodes,
        "relaxLocality": needs.host is None,
        "nodeLabelExpression": needs.label or "",
        "executionTypeRequest": {"executionType": "GUARANTEED", "enforceExecutionType": False},
    }
