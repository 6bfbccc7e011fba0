"""The limits that a queue puts on what is submitted to it."""

from functools import lru_cache, reduce
from typing import NamedTuple

from clustermgr.core.resources import Resources
from scheduler import registered_nodes
from scheduler.models import Queue
from scheduler.policies.amounts import Amount
from scheduler.policies.config import DEFAULT_PARTITION, Kind
from scheduler.policies.shares import queue_shares
from scheduler.policies.wording import amount_text
from scheduler.queues.notation import absolute, parse_amount
from scheduler.queues.resolving import resolve
from scheduler.queues.tree import Tree

NO_LIMIT = 2**31 - 1


class ApplicationLimits(NamedTuple):
    """How many unfinished job clusters a leaf may hold. None is no limit."""

    total: int | None
    per_user: int | None


def largest_container(tree: Tree, queue: Queue) -> Resources:
    return absolute(_largest_container(tree, queue), NO_LIMIT)


def largest_container_text(tree: Tree, queue: Queue) -> str:
    """Only the resources that are limited: "8 CPUs, 64 GiB"."""
    parts = enumerate(_largest_container(tree, queue).parts)
    return ", ".join(amount_text(resource, part.value) for resource, part in parts if part)


def _largest_container(tree: Tree, queue: Queue) -> Amount:
    """Each resource is inherited by itself."""
    stated = (parse_amount(ancestor.largest_container) for ancestor in tree.lineage(queue))
    return reduce(Amount.filled_from, stated)


def application_limits(
    tree: Tree, queue: Queue, sizes: dict[str, Resources] | None = None
) -> ApplicationLimits:
    limit, cluster_limit = queue.max_applications, tree.settings.max_applications
    if tree.settings.kind != Kind.CAPACITY:
        return ApplicationLimits(cluster_limit if limit is None else limit, None)
    if limit is None and cluster_limit is not None:
        sizes = registered_nodes.partition_sizes() if sizes is None else sizes
        fraction = _fractions(tree, frozenset(sizes.items())).get(queue.path)
        # A queue with no guarantee lives on spare room, which is no reason to refuse its jobs.
        limit = max(1, int(cluster_limit * fraction + 1e-6)) if fraction else cluster_limit
    if limit is None or queue.user_limit_factor is None:
        return ApplicationLimits(limit, None)
    part = queue.minimum_user_limit_percent / 100 * queue.user_limit_factor
    return ApplicationLimits(limit, min(limit, max(1, int(limit * part + 1e-6))))


@lru_cache(maxsize=1)
def _fractions(tree: Tree, sizes: frozenset[tuple[str, Resources]]) -> dict[str, float]:
    """Each queue's guarantee as a fraction of the partition that gives it most."""
    paths = {queue.path for queue in tree.in_use()}
    configuration = resolve(tree, paths)
    partitions = [
        queue_shares(configuration, dict(sizes), partition)
        for partition in (DEFAULT_PARTITION, *tree.labels)
    ]
    return {path: max(shares[path].fraction for shares in partitions) for path in paths}
