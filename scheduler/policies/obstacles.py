"""What stands in a job's way on nodes that could hold it, in words to follow "3 nodes"."""

import math
from itertools import islice
from typing import Any

from msgspec.structs import replace

from clustermgr.core.messages import OutsideUse
from clustermgr.core.units import format_size
from scheduler.policies.cards import Cards
from scheduler.policies.node_index import NodeIndex
from scheduler.policies.node_sets import NodeSet, lowest, members, set_of
from scheduler.policies.plans import Reason
from scheduler.policies.shapes import Shape
from scheduler.policies.vectors import CPUS, GPUS, MEMORY, NOTHING
from scheduler.policies.wording import NAMES_SHOWN, RESOURCE_NAMES, amount_text, listed, some

# So many nodes with stranded GPUs are looked at for jobs that need none.
NODES_SAMPLED = 16
Count = tuple[str, int]


def in_outside_use(index: NodeIndex, shape: Shape, among: NodeSet) -> NodeSet:
    """Those of the nodes that would have room but for someone outside clustermgr."""
    if not (nodes := among & index.in_outside_use):
        return 0
    return _with_gpus_if(index, shape, index.unbooked.fitting(shape.amounts, nodes), outside=())


def with_closed_gpus(index: NodeIndex, shape: Shape, among: NodeSet) -> NodeSet:
    """Those that lack only the GPUs that are out of service there, now or for good."""
    if not (shape.gpus and (nodes := among & index.with_closed_gpus)):
        return 0
    with_room = index.free.fitting((*shape.amounts[:GPUS], 0), nodes)
    never = set_of(n for n in members(nodes) if not index.sites[n].has_gpus(shape.gpus, ()))
    return never | _with_gpus_if(index, shape, with_room, closed_gpus={})


def outside_text(index: NodeIndex, nodes: NodeSet) -> Count:
    if not nodes:
        return "", 0
    view = index.sites[lowest(nodes)].view
    uses = sorted(view.outside, key=lambda use: (-len(use.gpus), -use.memory_mib))
    holders = some([_holder(use) for use in uses[:NAMES_SHOWN]], len(uses))
    return f"are in use outside clustermgr (on {view.name}: {holders})", nodes.bit_count()


def closed_text(index: NodeIndex, nodes: NodeSet) -> Count:
    if not nodes:
        return "", 0
    view = index.sites[lowest(nodes)].view
    cards = [f"GPU {at} is {why}" for at, why in sorted(view.closed_gpus.items())]
    named = some(cards[:NAMES_SHOWN], len(cards))
    return f"have GPUs out of service (on {view.name}: {named})", nodes.bit_count()


def kept_text(index: NodeIndex, nodes: NodeSet) -> Count:
    if not (nodes and index.keep_per_gpu):
        return "", 0
    kept = listed([amount_text(r, amount) for r, amount in enumerate(index.keep_per_gpu) if amount])
    text = f"have room only for GPU jobs and preemptible ones ({kept} kept for each free GPU)"
    return text, nodes.bit_count()


def full_text(index: NodeIndex, shape: Shape, nodes: NodeSet) -> str:
    lacking, wish = index.free.short_of(shape.amounts, nodes), shape.gpus
    names = [RESOURCE_NAMES[r] for r in lacking if r != GPUS or not shape.is_particular]
    if wish and shape.is_particular and index.with_gpus(wish, nodes)[0] != nodes:
        kind = "GPUs of that model" if wish.model else "GPUs of that size"
        names.append("GPU memory" if wish.share_mib else kind)
    return f"are full (not enough free {listed(names, 'or')})"


def with_advice(reason: Reason, index: NodeIndex, shape: Shape, among: NodeSet) -> Reason:
    """Name the remedy, if its GPUs are free and jobs that need none have the room beside them."""
    if not (wish := shape.gpus):
        return reason
    keep = index.keep_per_gpu or NOTHING
    cpus, memory = (max(keep[r], math.ceil(shape.amounts[r] / wish.cards)) for r in (CPUS, MEMORY))
    if (cpus, memory) == keep[:GPUS]:
        return reason
    if shape.is_particular:
        with_gpus = index.with_gpus(wish, among)[0]
    else:
        with_gpus = index.free.fitting((0, 0, wish.cards), among)
    stranded = with_gpus & ~index.free.fitting(shape.amounts, with_gpus)
    sites = (index.sites[node] for node in islice(members(stranded), NODES_SAMPLED))
    containers = (c for site in sites if not site.view.facts.picks_gpus for c in site.containers)
    if all(container.gpus for container in containers):
        return reason
    setting = f"--keep-per-gpu cpus={cpus},memory={math.ceil(memory / 1024)}G"
    advice = (
        "GPUs are free but jobs that need none fill their nodes, which an administrator can "
        f"prevent with `clustermgr queues settings {setting}`"
    )
    return replace(reason, text=f"{reason.text}; {advice}")


def _with_gpus_if(index: NodeIndex, shape: Shape, nodes: NodeSet, **changes: Any) -> NodeSet:
    """Those whose GPUs would have room for the job if the node were changed so."""
    if not (wish := shape.gpus):
        return nodes
    sites = (index.sites[node] for node in members(nodes))
    return set_of(
        site.view.id
        for site in sites
        if Cards(replace(site.view, **changes)).fit(wish, site.containers)
    )


def _holder(use: OutsideUse) -> str:
    held = []
    if use.gpus:
        held.append(f"GPU{'s' * (len(use.gpus) > 1)} {' and '.join(map(str, use.gpus))}")
    if use.memory_mib:
        held.append(format_size(use.memory_mib))
    who = f"{use.account}'s {use.program}" if use.program else use.account
    return f"{who} holds {' and '.join(held)}"
