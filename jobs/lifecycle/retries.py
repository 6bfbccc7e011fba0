"""Remembering where a job failed, so that its next attempt can prefer another node.

The job moves to a group whose needs name the node. Jobs that never fail pay nothing for it.
"""

from msgspec.structs import replace

from clustermgr.core.states import Ending
from jobs.lifecycle import requests
from jobs.lifecycle.stages import Stage
from jobs.lifecycle.verdict import Verdict
from jobs.models import Container, JobGroup
from nodes.models import Node

NODES_REMEMBERED = 4
# A job cluster that fails in more places than this is not failing because of its nodes.
MAX_GROUPS = 200
# These go by what the job asked for, or by what someone else did, on any node.
_NOT_THE_NODES_DOING = frozenset(
    {Ending.OUT_OF_MEMORY, Ending.STOPPED, Ending.LOST, Ending.EVICTED, Ending.NEVER_STARTED}
)


class FailedNodes:
    """Serves one batch of a node's reports, under their job clusters' locks."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._groups: dict[tuple[int, int], JobGroup] = {}

    def group_after(
        self, old: JobGroup, attempt_id: int, ending: Ending, verdict: Verdict
    ) -> JobGroup:
        """The group that a job belongs in now that this attempt has ended: mostly `old`."""
        failed = verdict.uses_retry or verdict.stage is Stage.FAILED or ending is Ending.NODE_FAULT
        if not failed or ending in _NOT_THE_NODES_DOING or old.needs.host:
            return old
        if self._node.facts and self._node.facts.picks_machines:
            return old
        node_id = self._first_to_fail(attempt_id) if old.needs.nodes > 1 else self._node.pk
        if (old.pk, node_id) not in self._groups:
            self._groups[old.pk, node_id] = _avoiding(old, node_id)
        return self._groups[old.pk, node_id]

    def _first_to_fail(self, attempt_id: int) -> int:
        """The others crashed because of it. This node's own ending is not stored yet."""
        ended = Container.objects.filter(attempt=attempt_id, ended_at__isnull=False)
        failed = ended.exclude(ending=Ending.EXITED, exit_code=0).order_by("ended_at")
        return failed.values_list("node", flat=True).first() or self._node.pk


def _avoiding(old: JobGroup, node_id: int) -> JobGroup:
    earlier = [each for each in old.needs.failed_on if each != node_id]
    failed_on = (*earlier, node_id)[-NODES_REMEMBERED:]
    made = JobGroup.objects.filter(cluster=old.cluster_id, needs_json__has_key="failed_on")
    if failed_on == old.needs.failed_on or made.count() >= MAX_GROUPS:
        return old
    needs = replace(old.needs, failed_on=failed_on)
    return requests.group_for(old.cluster_id, old.queue_id, old.priority, needs, old.memory_mib)
