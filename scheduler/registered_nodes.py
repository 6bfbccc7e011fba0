"""What admission asks about the registered nodes, without reading ten thousand of them."""

from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from django.core.cache import cache
from django.db.models import Count, Q, QuerySet, Sum, TextField
from django.db.models.functions import Cast

from clustermgr.core.messages import NodeFacts
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.sharing import Origin, signs_of_sharing
from clustermgr.web.queries import Compiled
from nodes.models import Node
from scheduler.policies.config import DEFAULT_PARTITION
from scheduler.policies.snapshot import NodeView

# Counts over this many nodes take milliseconds and change little, so they are kept for a while.
MANY_NODES = 500
KEPT_SECONDS = 10
SAMPLE_SIZE = 8

T = TypeVar("T")


def registered() -> QuerySet[Node]:
    """The nodes that have said what they have. One that is lost or draining may come back."""
    return Node.objects.filter(retired=False, facts_json__isnull=False)


def in_partitions(partitions: Collection[str]) -> QuerySet[Node]:
    labelled = Q(label__name__in=set(partitions) - {DEFAULT_PARTITION})
    return registered().filter(
        labelled | Q(label=None) if DEFAULT_PARTITION in partitions else labelled
    )


def every_node(partitions: Collection[str]) -> list[NodeView]:
    return _views(_rows(in_partitions(partitions)))


def likely_holders(partitions: Collection[str], needs: Needs, request: Resources) -> list[NodeView]:
    """A few nodes that are large enough. Nearly always they show that the job can run."""
    return _views(_sample(frozenset(partitions), needs, request).all())


@lru_cache
def _sample(partitions: frozenset[str], needs: Needs, request: Resources) -> Compiled[Any]:
    """People submit the same needs again and again."""
    nodes = _candidates(partitions, needs.host, request)
    if needs.folder and needs.origin:
        nodes = nodes.filter(_sees(needs.folder, needs.origin))
    return Compiled(_rows(nodes[: needs.nodes + SAMPLE_SIZE]))


def _rows(nodes: QuerySet[Node]) -> QuerySet[Node, Any]:
    # As text, since msgspec reads it several times faster than the database driver would.
    facts = Cast("facts_json", TextField())
    return nodes.values_list("pk", "name", facts, "cpus", "memory_mib", "gpus")


def _views(rows: Iterable[Any]) -> list[NodeView]:
    read = msgspec.json.Decoder(NodeFacts).decode
    return [
        NodeView(id=pk, name=name, facts=read(facts), capacity=Resources(*size))
        for pk, name, facts, *size in rows
    ]


def count_sharing(partitions: frozenset[str], needs: Needs, request: Resources) -> tuple[int, int]:
    """Of the nodes that the job may use: how many see its folder, and how many there are."""

    def count() -> tuple[tuple[int, int], int]:
        seeing, every = _sharing(partitions, needs, request).first() or (0, 0)
        return (seeing, every), every

    return _kept_if_many(f"sharing-{hash((partitions, needs, request))}", count)


@lru_cache
def _sharing(partitions: frozenset[str], needs: Needs, request: Resources) -> Compiled[Any]:
    sees = _sees(needs.folder, needs.origin) if needs.folder and needs.origin else None
    as_one = _candidates(partitions, needs.host, request).values("retired")  # none of them is
    return Compiled(
        as_one.annotate(seeing=Count("pk", filter=sees), every=Count("pk")).values_list(
            "seeing", "every"
        )
    )


def partition_sizes() -> dict[str, Resources]:
    def add_up() -> tuple[dict[str, Resources], int]:
        rows = registered().values_list("label__name")
        sums = rows.annotate(Count("pk"), Sum("cpus"), Sum("memory_mib"), Sum("gpus"))
        sizes = {label or DEFAULT_PARTITION: Resources(*size) for label, _, *size in sums}
        return sizes, sum(count for _, count, *_ in sums)

    return _kept_if_many("partition-sizes", add_up)


def _candidates(
    partitions: Collection[str], host: str | None, request: Resources
) -> QuerySet[Node]:
    nodes = in_partitions(partitions).filter(
        cpus__gte=request.cpus, memory_mib__gte=request.memory_mib, gpus__gte=request.gpus
    )
    return nodes.filter(name__iexact=host.removesuffix(":0")) if host else nodes


def _sees(folder: str, origin: Origin) -> Q:
    signs = signs_of_sharing(folder, origin).items()
    # In jsonb, a string "has" itself as a key, and a list has each of its strings.
    holds = [
        (f"facts_json__sharing__{field}__has_any_keys", sorted(any_of)) for field, any_of in signs
    ]
    return Q(*holds, _connector=Q.OR)


def _kept_if_many(key: str, compute: Callable[[], tuple[T, int]]) -> T:
    value = cache.get(key)
    if value is None:
        value, node_count = compute()
        if node_count >= MANY_NODES:
            cache.set(key, value, KEPT_SECONDS)
    return value
