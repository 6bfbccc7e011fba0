"""What draining or resuming a node comes to, in the same words on every surface."""

from collections import Counter

from django.db.models import Count

from clustermgr.control.membership import live_on
from clustermgr.core.needs import Needs
from clustermgr.core.states import NodeState
from clustermgr.core.units import plural
from jobs.models import JobGroup
from nodes.models import Node


def at_the_deadline(node: Node) -> list[str]:
    """What becomes of the jobs that run there now, if they still do then."""
    running = live_on(node).given_room().values_list("attempt__application__group")
    counts = dict(running.annotate(Count("attempt", distinct=True)))
    fates: Counter[str] = Counter()
    for group in JobGroup.objects.filter(pk__in=counts).order_by("pk"):
        fates[_fate(group.needs)] += counts[group.pk]
    return [f"{plural(jobs, 'job')} {fate}." for fate, jobs in fates.items()]


def _fate(needs: Needs) -> str:
    if not needs.requeue:
        return "submitted with `--no-requeue` would fail, and not run again"
    if needs.host:
        return "submitted with `--on` would wait until this node is resumed"
    return "would start again on another node that suits, and use no retry"


def about_drain(node: Node) -> str:
    """For a node that has been drained."""
    fates = at_the_deadline(node)
    if not fates:
        return "It gets no new work until it is resumed."
    if node.drain_deadline is None:
        return "It gets no new work until it is resumed. Its jobs may finish."
    return " ".join(["It gets no new work, and its jobs are stopped at the deadline.", *fates])


def about_resume(node: Node) -> str:
    """True both before and after the resume, which cannot bring an agent back."""
    if node.state == NodeState.SHUTDOWN:
        return "It takes no work until `clustermgr agent` is started on it."
    if node.state == NodeState.LOST or node.silent_since:
        condition = "lost" if node.state == NodeState.LOST else "silent"
        return f"It is {condition}, so it takes no work until its agent is heard again."
    if node.state in (NodeState.NEW, NodeState.REBOOTED):
        return "It takes work once its agent has reported."
    if node.status.problem:
        return f"It takes no work while it is unhealthy: {node.status.problem}"
    if node.state == NodeState.DECOMMISSIONED:  # nobody times a drained node
        return "It takes work again, if its agent still runs."
    return "It takes work again."


def about_gpu_drain(node: Node, index: int) -> str:
    running = node.gpu_leases.filter(index=index).count()
    jobs = f" The {plural(running, 'job')} on it may finish." if running else ""
    return f"It gets no new work until it is resumed.{jobs}"


def about_gpu_resume(node: Node, index: int) -> str:
    for use in node.status.gpus:
        if use.index == index and use.problem:
            return f"It takes no work while it is faulty: {use.problem}"
    if node.state != NodeState.RUNNING or node.silent_since:
        return "It takes work again when its node does."
    return "It takes work again."
