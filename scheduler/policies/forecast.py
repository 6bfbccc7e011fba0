"""When a node will have room, going by the time limits of what runs there."""

import math
from collections.abc import Callable, Iterable
from itertools import chain, islice

from scheduler.policies.balances import Claim
from scheduler.policies.node_index import NodeIndex
from scheduler.policies.node_sets import NodeSet, members
from scheduler.policies.sites import Site
from scheduler.policies.snapshot import ContainerView, Vector
from scheduler.policies.vectors import GPUS, RESOURCES, add, vector

# How many nodes of each sort are compared. On a large cluster, one of these is nearly the best.
SAMPLE = 16


def room_at(site: Site, claim: Claim, now: float) -> float:
    """The time by which the node has room for the claim. Infinite if no time limit says."""
    shape, free = claim.shape, list(site.free)

    def fits(staying: Iterable[ContainerView]) -> bool:
        return site.would_hold(shape.amounts, shape.gpus, free, staying)

    def end_of(container: ContainerView) -> float:
        return now if container.stopping else container.ends_by or math.inf

    if fits(site.containers):
        return now
    by_end = sorted(site.containers, key=end_of)
    for ended, container in enumerate(by_end, 1):
        if end_of(container) == math.inf:
            break
        add(free, vector(container.booked))
        if fits(islice(by_end, ended, None)):
            return max(end_of(container), now)
    return math.inf


def free_at(site: Site, time: float) -> Vector:
    free, staying = list(site.free), []
    for container in site.containers:
        if container.stopping or (container.ends_by or math.inf) <= time:
            add(free, vector(container.booked))
        else:
            staying.append(container)
    free[GPUS] = site.free_gpus(staying)
    return list(map(min, free, site.attainable))


def soonest(
    index: NodeIndex,
    claim: Claim,
    among: NodeSet,
    now: float,
    favoured: NodeSet = 0,
    suits: Callable[[Site], bool] = bool,
) -> list[tuple[float, int]]:
    """The nodes on which a job could start first, with their times; empty if too few.

    Where no time is known, the best node is the one that lacks least.
    """
    wanted = claim.shape.needs.nodes
    amounts = claim.shape.amounts
    sorts = (
        favoured & among,
        index.free.fitting(amounts, among),
        index.free.fitting([-(-amount // 2) for amount in amounts], among),
        index.free.fitting((1, 0, 0), among),
        index.timed & among,
        among,
    )
    sample = set(chain.from_iterable(islice(members(nodes), wanted + SAMPLE) for nodes in sorts))

    def cost(node: int) -> tuple[float, float, bool, int]:
        site = index.sites[node]
        lacking = max(1 - site.free[r] / amounts[r] for r in RESOURCES if amounts[r])
        return room_at(site, claim, now), max(0, lacking), not favoured >> node & 1, node

    best = sorted(cost(node) for node in sample if suits(index.sites[node]))[:wanted]
    return [(time, node) for time, _, _, node in best] if len(best) == wanted else []
