"""The leader's part in notifications: watching for troubles, and sending what is stored."""

from django.conf import settings
from django.urls import reverse

from clustermgr.control import gpu_outsiders
from clustermgr.control.chores import Chore
from clustermgr.core.states import NodeState
from clustermgr.core.units import plural
from clustermgr.notifications import outbox, sending, services
from clustermgr.notifications.outbox import Trouble
from clustermgr.quotas import room
from jobs import summary
from jobs.models import JobCluster
from nodes.models import Node

SEND_SECONDS = 2
LOOK_SECONDS = 15
PRUNE_SECONDS = 3600
CAUSES_TOLD = 5
# Administrators hear while there is still time: at twice the floor, or at this if there is none.
LITTLE_DISK_BYTES = 2**30


def chores() -> list[Chore]:
    """For a thread of their own, since a mail server may keep them waiting."""
    if not services.allowed():
        return []
    return [(SEND_SECONDS, send), (LOOK_SECONDS, look_for_troubles), (PRUNE_SECONDS, sending.prune)]


def send() -> None:
    sending.send_due(_failures)


def look_for_troubles() -> None:
    troubles = _faulty_gpus() | _outsiders_on_gpus()
    ailing = Node.objects.filter(retired=False, state__in=[NodeState.LOST, NodeState.UNHEALTHY])
    for name, state in ailing.values_list("name", "state"):
        body = _why_no_jobs(name)
        troubles[f"{state} {name}"] = Trouble(f"The node {name} is {state.lower()}", body)
    disk = room.disk()
    if disk.free_bytes < (2 * disk.floor_bytes or LITTLE_DISK_BYTES):
        body = f"{disk}. `clustermgr doctor` there says who keeps the most."
        troubles["disk"] = Trouble("The head's disk is filling up", body)
    outbox.tell_administrators_once(troubles)


def _faulty_gpus() -> dict[str, Trouble]:
    nodes = Node.objects.active().filter(status_json__gpus__icontains='"problem"')
    return {
        f"faulty {node.pk} {use.index}": Trouble(
            f"GPU {use.index} of the node {node} is set aside", _why_no_jobs(node.name)
        )
        for node in nodes
        for use in node.status.gpus
        if use.problem
    }


def _outsiders_on_gpus() -> dict[str, Trouble]:
    return {
        each.key: Trouble(
            f"The account {each.use.account} computes on the GPU of job {each.job.job_id}",
            f"It does so outside clustermgr, which may slow the job or take its memory.\n"
            f"{_link('application', each.job.job_id)}",
            each.job.cluster.owner_id,
        )
        for each in gpu_outsiders.everywhere()
    }


def _why_no_jobs(node: str) -> str:
    return f"It takes no jobs. `clustermgr nodes` says why.\n{_link('node', node)}"


def _link(page: str, name: str) -> str:
    return settings.SERVER_URL + reverse(page, args=[name])


def _failures(cluster_id: int) -> str:
    """By the key of each cause: its full wording can hold a command or a path."""
    cluster = JobCluster.objects.filter(pk=cluster_id).first()
    failures = summary.failures(cluster) if cluster else []
    lines = [
        f"{plural(failure.jobs, 'job')} failed ({failure.key}). {failure.advice}"
        for failure in failures[:CAUSES_TOLD]
    ]
    if failures[CAUSES_TOLD:]:
        lines.append(f"`clustermgr show {cluster_id}` has the other causes.")
    return "\n".join(lines)
