from urllib.parse import quote

from clustermgr.core.ids import YarnId
from clustermgr.yarn.documents import Fields
from clustermgr.yarn.serializers.values import Reader, amounts_map, millis
from jobs.models import Application, Attempt, Container


def tracking_url(reader: Reader, job_id: int) -> str:
    return f"{reader.server}/cluster/app/{YarnId(reader.stamp, job_id)}"


def logs_url(reader: Reader, container_id: YarnId, user: str) -> str:
    """In the form of a NodeManager's, from which some clients cut the container's id."""
    return f"{reader.server}/node/containerlogs/{container_id}/{quote(user)}"


def listed_attempt(job: Application, attempt: Attempt, host: str, reader: Reader) -> Fields:
    attempt_id = YarnId(reader.stamp, job.pk, attempt.number)
    first_container = attempt_id._replace(container=1)
    return {
        "id": attempt.number,
        "startTime": millis(attempt.placed_at),
        "finishedTime": millis(attempt.ended_at),
        "containerId": str(first_container),
        "nodeHttpAddress": f"{host}:0",
        "nodeId": f"{host}:0",
        "logsLink": logs_url(reader, first_container, job.cluster.owner.username),
        "blacklistedNodes": "",
        "nodesBlacklistedBySystem": "",
        "appAttemptId": str(attempt_id),
        "exportPorts": "null",
        "appAttemptState": attempt.state,
    }


def attempt_info(job: Application, attempt: Attempt, host: str, reader: Reader) -> Fields:
    """An attempt asked for by itself has other fields than in a list."""
    attempt_id = YarnId(reader.stamp, job.pk, attempt.number)
    is_private = reader.may_see_private(job.cluster.owner_id)
    return {
        "appAttemptId": str(attempt_id),
        "host": host if attempt.started_at else "N/A",
        "rpcPort": -1,
        "trackingUrl": tracking_url(reader, job.pk),
        "originalTrackingUrl": tracking_url(reader, job.pk),
        "diagnosticsInfo": (attempt.diagnostics or attempt.stop_reason) if is_private else "",
        "appAttemptState": attempt.state,
        "amContainerId": str(attempt_id._replace(container=1)),
        "startedTime": millis(attempt.placed_at),
        "finishedTime": millis(attempt.ended_at),
    }


def container_info(
    job: Application, attempt: Attempt, container: Container, reader: Reader
) -> Fields:
    container_id = YarnId(reader.stamp, job.pk, attempt.number, container.rank + 1)
    started = millis(container.started_at or attempt.placed_at)
    ran_until = container.ended_at or container.node.silent_since or reader.now
    is_private = reader.may_see_private(job.cluster.owner_id)
    return {
        "containerId": str(container_id),
        "allocatedMB": container.memory_mib,
        "allocatedVCores": container.cpus,
        "assignedNodeId": container.node.yarn_id,
        "priority": 0,
        "startedTime": started,
        "finishedTime": millis(container.ended_at),
        "elapsedTime": max(0, millis(ran_until) - started),
        "diagnosticsInfo": (is_private and container.message) or None,
        "logUrl": logs_url(reader, container_id, job.cluster.owner.username),
        "containerExitStatus": container.exit_status if container.ended_at else 0,
        "containerState": container.state,
        "nodeHttpAddress": f"http://{container.node.yarn_id}",
        "nodeId": container.node.yarn_id,
        "allocatedResources": amounts_map(container.memory_mib, container.cpus, container.gpus),
        "exposedPorts": "",
    }
