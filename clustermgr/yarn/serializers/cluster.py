from collections.abc import Iterable

from django.db.models import Count, FloatField, QuerySet, Sum
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from clustermgr.core.states import NodeState, State
from clustermgr.core.version import VERSION
from clustermgr.yarn.documents import Fields
from clustermgr.yarn.serializers.values import NO_RESOURCE, resource
from jobs.models import JobCluster
from nodes.models import Installation, Node
from scheduler.policies.config import DEFAULT_PARTITION
from scheduler.queue_report import Report

# The release whose replies ours follow. Clients choose what to parse by it.
HADOOP_VERSION = "3.4.3"


def cluster_info(installation: Installation) -> Fields:
    build = f"{HADOOP_VERSION} as spoken by clustermgr {VERSION}"
    built_on = f"{installation.listening_since:%Y-%m-%dT%H:%MZ}"
    return {
        "id": installation.stamp,
        "startedOn": installation.stamp,
        "state": "STARTED",
        "haState": "ACTIVE",
        "rmStateStoreName": "PostgreSQL",
        "resourceManagerVersion": HADOOP_VERSION,
        "resourceManagerBuildVersion": build,
        "resourceManagerVersionBuiltOn": built_on,
        "hadoopVersion": HADOOP_VERSION,
        "hadoopBuildVersion": build,
        "hadoopVersionBuiltOn": built_on,
        "haZooKeeperConnectionState": "ZooKeeper is not used.",
    }


def job_counts(clusters: QuerySet[JobCluster]) -> dict[str, int]:
    sums = {state.value: Sum(f"{state.lower()}_count", default=0) for state in State}
    return clusters.aggregate(**sums)


def stat_items(counts: dict[str, int], states: Iterable[str], kind: str) -> list[Fields]:
    return [{"state": state, "type": kind, "count": counts.get(state, 0)} for state in states]


def cluster_metrics(report: Report) -> Fields:
    """Memory, cores and containers are those of the unlabelled nodes, but for the last few."""
    jobs = job_counts(JobCluster.objects.all())
    by_state = dict(Node.objects.values_list("state").annotate(Count("pk")))
    nodes = {state: by_state.get(state, 0) for state in NodeState}
    measured = Node.objects.active().aggregate(
        **{
            name: Sum(Cast(KT(f"status_json__{name}"), FloatField()), default=0.0)
            for name in ("cpus_used", "memory_used_mib")
        }
    )
    total, use = report.totals[DEFAULT_PARTITION], report.root.use_in(DEFAULT_PARTITION)
    everything = report.total
    return {
        "appsSubmitted": sum(jobs.values()),
        "appsCompleted": jobs[State.FINISHED],
        "appsPending": jobs[State.SUBMITTED] + jobs[State.ACCEPTED],
        "appsRunning": jobs[State.RUNNING],
        "appsFailed": jobs[State.FAILED],
        "appsKilled": jobs[State.KILLED],
        "reservedMB": 0,
        "availableMB": total.memory_mib - use.used.memory_mib,
        "allocatedMB": use.used.memory_mib,
        "pendingMB": use.pending.memory_mib,
        "reservedVirtualCores": 0,
        "availableVirtualCores": total.cpus - use.used.cpus,
        "allocatedVirtualCores": use.used.cpus,
        "pendingVirtualCores": use.pending.cpus,
        "containersAllocated": use.containers,
        "containersReserved": 0,
        "containersPending": use.pending_containers,
        "totalMB": total.memory_mib,
        "utilizedMB": round(measured["memory_used_mib"]),
        "totalVirtualCores": total.cpus,
        "utilizedVirtualCores": round(measured["cpus_used"]),
        "utilizedMBPercent": _percent(measured["memory_used_mib"], everything.memory_mib),
        "utilizedVirtualCoresPercent": _percent(measured["cpus_used"], everything.cpus),
        "rmSchedulerBusyPercent": -1,  # as YARN says when it does not measure this
        "totalNodes": sum(nodes.values()),
        "lostNodes": nodes[NodeState.LOST],
        "unhealthyNodes": nodes[NodeState.UNHEALTHY],
        "decommissioningNodes": nodes[NodeState.DECOMMISSIONING],
        "decommissionedNodes": nodes[NodeState.DECOMMISSIONED],
        "rebootedNodes": nodes[NodeState.REBOOTED],
        "activeNodes": nodes[NodeState.RUNNING] + nodes[NodeState.NEW],
        "shutdownNodes": nodes[NodeState.SHUTDOWN],
        "containerAssignedPerSecond": 0,
        "totalUsedResourcesAcrossPartition": resource(report.root.used),
        "totalClusterResourcesAcrossPartition": resource(everything),
        "totalReservedResourcesAcrossPartition": NO_RESOURCE,
        "totalAllocatedContainersAcrossPartition": report.root.containers,
        "crossPartitionMetricsAvailable": True,
        "rmEventQueueSize": 0,
        "schedulerEventQueueSize": 0,
    }


def _percent(part: float, whole: int) -> int:
    return round(100 * part / whole) if whole else 0
