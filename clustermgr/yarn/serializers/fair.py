"""The fair scheduler's queues, and the FIFO scheduler's one."""

from clustermgr.core.resources import Resources
from clustermgr.yarn.documents import Fields, JavaType, present
from clustermgr.yarn.serializers.values import (
    JAVA_INT_MAX,
    NO_RESOURCE,
    largest_node,
    least,
    resource,
)
from nodes.models import Node
from nodes.totals import WORKING_STATES
from scheduler.queue_loads import NOTHING
from scheduler.queue_report import QueueReport, Report
from scheduler.queues.limits import largest_container


def fair_scheduler(report: Report) -> Fields:
    return {"type": JavaType.FAIR, "rootQueue": _queue(report, report.root, largest_node())}


def _queue(report: Report, queue: QueueReport, largest: Resources) -> Fields:
    children = [_queue(report, child, largest) for child in queue.children]
    most = queue.config.max_running
    return present(
        {
            "type": JavaType.FAIR_LEAF if queue.is_leaf else None,
            "maxApps": JAVA_INT_MAX if most is None else most,
            "minResources": resource(queue.config.minimum),
            "maxResources": resource(queue.maximum),
            "usedResources": resource(queue.used),
            "amUsedResources": NO_RESOURCE,
            "amMaxResources": NO_RESOURCE,
            "demandResources": resource(queue.used + queue.pending),
            "steadyFairResources": resource(queue.steady_fair_share or NOTHING),
            "fairResources": resource(queue.fair_share or NOTHING),
            "clusterResources": resource(report.total),
            "reservedResources": NO_RESOURCE,
            "maxContainerAllocation": resource(
                least(largest, largest_container(report.tree, queue.queue))
            ),
            "pendingContainers": queue.pending_containers,
            "allocatedContainers": queue.containers,
            "reservedContainers": 0,
            "queueName": queue.path,
            "schedulingPolicy": queue.config.ordering.replace("drf", "DRF").replace("fifo", "FIFO"),
            "preemptable": queue.config.preemptable,
            "childQueues": {"queue": children} if children else None,
            "numPendingApps": queue.waiting if queue.is_leaf else None,
            "numActiveApps": queue.running if queue.is_leaf else None,
        }
    )


def fifo_scheduler(report: Report) -> Fields:
    total, used = report.total.memory_mib, report.root.used.memory_mib
    working = Node.objects.filter(state__in=WORKING_STATES)
    return {
        "type": JavaType.FIFO,
        "capacity": 1.0,
        "usedCapacity": used / total if total else 0.0,
        "qstate": report.root.state,
        "minQueueMemoryCapacity": 1,
        "maxQueueMemoryCapacity": largest_node().memory_mib,
        "numNodes": working.count(),
        "usedNodeCapacity": used,
        "availNodeCapacity": max(0, total - used),
        "totalNodeCapacity": total,
        "numContainers": report.root.containers,
    }
