from collections.abc import Iterator

from django.db.models import FloatField, QuerySet
from django.db.models.fields.json import KT
from django.db.models.functions import Cast

from clustermgr.core.states import ACTIVE_NODE_STATES
from clustermgr.yarn.documents import Fields
from clustermgr.yarn.serializers.values import millis, resource_of
from nodes.models import Node, NodeLabel

_ACTIVE = frozenset(ACTIVE_NODE_STATES)


def node_infos(nodes: QuerySet[Node]) -> Iterator[Fields]:
    rows = nodes.values_list(
        *("name", "state", "heard_at", "silent_since", "health_report", "label__name"),
        "container_count",
        *("cpus", "memory_mib", "gpus", "booked_cpus", "booked_memory_mib", "booked_gpus"),
        KT("facts_json__agent_version"),
        Cast(KT("status_json__cpus_used"), FloatField()),
        Cast(KT("status_json__memory_used_mib"), FloatField()),
    )
    for name, state, heard_at, silent_since, health_report, label, containers, *figures in rows:
        cpus, memory, gpus, used_cpus, used_memory, used_gpus, version, load, resident = figures
        free_cpus, free_memory = max(0, cpus - used_cpus), max(0, memory - used_memory)
        is_active, node_id = state in _ACTIVE, f"{name}:0"
        load, resident = (load or 0.0, int(resident or 0)) if is_active else (0.0, 0)
        if not is_active:  # the scheduler has dropped it
            containers = used_cpus = used_memory = free_cpus = free_memory = 0
        elif silent_since:  # YARN has no state for it
            health_report = f"Silent since {silent_since:%Y-%m-%d %H:%M:%S} UTC. {health_report}"
        info = {
            "rack": "/default-rack",
            "state": state,
            "id": node_id,
            "nodeHostName": name,
            "nodeHTTPAddress": node_id if is_active else "",
            "lastHealthUpdate": millis(heard_at),
            "version": version or "",
            "healthReport": health_report.strip(),
            "numContainers": containers,
            "usedMemoryMB": used_memory,
            "availMemoryMB": free_memory,
            "usedVirtualCores": used_cpus,
            "availableVirtualCores": free_cpus,
            "memUtilization": 100 * resident / memory if memory else 0.0,
            "cpuUtilization": 100 * load / cpus if cpus else 0.0,
            "numRunningOpportContainers": 0,
            "usedMemoryOpportGB": 0,
            "usedVirtualCoresOpport": 0,
            "numQueuedContainers": 0,
            "nodeLabels": [label],
            "allocationTags": {},
            "resourceUtilization": {
                "nodePhysicalMemoryMB": resident,
                "nodeVirtualMemoryMB": 0,
                "nodeCPUUsage": load,
                "aggregatedContainersPhysicalMemoryMB": 0,
                "aggregatedContainersVirtualMemoryMB": 0,
                "containersCPUUsage": 0.0,
            },
            "usedResource": resource_of(used_cpus, used_memory, used_gpus),
            "availableResource": resource_of(free_cpus, free_memory, max(0, gpus - used_gpus)),
            "nodeAttributesInfo": {},
            "totalResource": resource_of(cpus, memory, gpus),
        }
        if not label:
            del info["nodeLabels"]
        if not is_active:
            del info["usedResource"], info["availableResource"]
        yield info


def label_info(label: NodeLabel) -> Fields:
    return {"name": label.name, "exclusivity": label.exclusive}
