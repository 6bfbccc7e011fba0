"""How much memory a job that ran out of it can be given."""

from bisect import bisect_left

from django.db.models import Max
from msgspec.structs import replace

from clustermgr.core.errors import ClusterError, Refused
from clustermgr.core.specs import JobSpec, Policy
from clustermgr.core.units import format_size
from jobs.models import JobGroup
from scheduler import registered_nodes
from scheduler.admission import Admission

AUTO_FACTOR = 2


def doubled(admission: Admission, group: JobGroup) -> int:
    """For `retry --memory auto`."""
    mib = _most_allowed(admission, group, AUTO_FACTOR * group.memory_mib)
    if mib <= group.memory_mib:
        raise Refused(
            f"Jobs of job cluster {group.cluster_id} had {format_size(group.memory_mib)}, the most "
            f"that the nodes and queue {group.queue} allow.",
            field="memory_mib",
        )
    return mib


def with_ceiling(spec: JobSpec, admission: Admission, groups: list[JobGroup]) -> JobSpec:
    """A verdict cannot ask admission, so how far its jobs may grow is settled at submission."""
    policy = spec.policy or Policy()
    ceiling = policy.retry_memory_mib or _largest_node()
    if not ceiling:
        raise Refused(
            "No node has joined, so it is not known how far these jobs could grow.",
            field="retry_memory_factor",
        )
    for group in groups:
        ceiling = min(ceiling, _most_allowed(admission, group, ceiling))
    return replace(spec, policy=replace(policy, retry_memory_mib=ceiling))


def _largest_node() -> int:
    return registered_nodes.registered().aggregate(mib=Max("memory_mib", default=0))["mib"]


def _most_allowed(admission: Admission, group: JobGroup, wanted_mib: int) -> int:
    """Admission knows every limit of queues, users and nodes, so it is asked and not copied."""

    def is_refused(mib: int) -> bool:
        try:
            admission.readmit(group.queue, group.priority, replace(group.needs, memory_mib=mib))
        except ClusterError:
            return True
        return False

    if not is_refused(wanted_mib):
        return wanted_mib
    more = range(group.memory_mib + 1, wanted_mib)
    return group.memory_mib + bisect_left(more, True, key=is_refused)
