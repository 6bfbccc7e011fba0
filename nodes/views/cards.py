"""A node's GPUs one by one: who holds how much of each, and whether it takes work."""

from collections import defaultdict
from typing import Any, NamedTuple

from clustermgr.core.messages import Gpu, GpuUse, OutsideUse
from nodes.models import Node


class Card(NamedTuple):
    device: Gpu
    use: GpuUse | None
    leases: list[Any]  # GpuLease, of the app above
    outside: list[OutsideUse]
    drain_reason: str | None  # None unless it is drained

    @property
    def shared_mib(self) -> int:
        return sum(lease.share_mib or 0 for lease in self.leases)


def cards(node: Node) -> list[Card]:
    leases = defaultdict(list)
    holders = node.gpu_leases.select_related("container__attempt__application__cluster__owner")
    for lease in holders.defer("container__attempt__application__cluster__spec_json").order_by(
        "pk"
    ):
        leases[lease.index].append(lease)
    uses = {use.index: use for use in node.status.gpus}
    return [
        Card(
            gpu,
            uses.get(gpu.index),
            leases[gpu.index],
            [use for use in node.status.outside if gpu.index in use.gpus],
            node.withheld_gpus.get(gpu.key),
        )
        for gpu in (node.facts.gpus if node.facts else ())
    ]
