"""Nodes' GPUs one by one: who holds how much of each, and whether it takes work."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from clustermgr.control.membership import ABSENT_STATES
from clustermgr.core.ids import job_id
from clustermgr.core.messages import Gpu, OutsideUse
from jobs.models import GpuLease
from nodes.models import Node

_JOB = "container__attempt__application"


class CardHolder(Struct):
    job: str
    owner: str
    share_mib: int | None  # None: the whole card


class Card(Struct, kw_only=True):
    """A GPU. A figure that is not known is null."""

    index: int
    uuid: str
    model: str
    memory_mib: int | None
    health: Literal["ok", "faulty", "drained", "unknown"]  # unknown: no driver has just read it
    problem: str
    drain_reason: str | None  # None unless it is drained, which a faulty one may also be
    percent: int | None
    memory_used_mib: int | None
    shared_mib: int  # booked as shares
    jobs: list[CardHolder]
    outside: list[OutsideUse]


def cards_of(nodes: Iterable[Node]) -> dict[Node, list[Card]]:
    """Only of those that list any: a pool hands out its own."""
    listing = {node: node.facts.gpus for node in nodes if node.gpus and node.facts}
    holders = defaultdict(list)
    leases = GpuLease.objects.filter(node__in=listing).order_by("pk")
    for node_id, index, cluster, number, owner, share_mib in leases.values_list(
        *("node", "index", f"{_JOB}__cluster", f"{_JOB}__index"),
        *(f"{_JOB}__cluster__owner__username", "share_mib"),
    ):
        holders[node_id, index].append(CardHolder(job_id(cluster, number), owner, share_mib))
    return {
        node: [_card(node, gpu, holders[node.pk, gpu.index]) for gpu in gpus]
        for node, gpus in listing.items()
        if gpus
    }


def _card(node: Node, gpu: Gpu, jobs: list[CardHolder]) -> Card:
    use = next((use for use in node.status.gpus if use.index == gpu.index), None)
    problem, drain_reason = use.problem if use else "", node.drained_gpus.get(gpu.index)
    card = Card(
        index=gpu.index,
        uuid=gpu.uuid,
        model=gpu.model,
        memory_mib=gpu.memory_mib or None,
        health="faulty" if problem else "unknown" if drain_reason is None else "drained",
        problem=problem,
        drain_reason=drain_reason,
        percent=None,
        memory_used_mib=None,
        shared_mib=sum(job.share_mib or 0 for job in jobs),
        jobs=jobs,
        outside=[use for use in node.status.outside if gpu.index in use.gpus],
    )
    if use and not (problem or node.silent_since or node.state in ABSENT_STATES):
        card.health = "ok" if drain_reason is None else "drained"
        card.percent = use.percent if use.gives_percent else None
        card.memory_used_mib = use.memory_used_mib if use.gives_memory else None
    return card
