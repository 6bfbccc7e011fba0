"""Telling owners of what their jobs wish for, and some node will not do."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from clustermgr.core.abilities import TERMS, Ability, deeds, used_by
from clustermgr.core.specs import JobSpec
from clustermgr.web.queries import Compiled
from jobs.models import Application, Container, JobGroup
from nodes.models import Node
from scheduler import registered_nodes
from scheduler.queues.tree import Tree, listed

NODES_NAMED = 5
NODES_READ = 100
GROUPS_CHECKED = 10  # a job cluster's are mostly alike


def of(specs: Iterable[JobSpec]) -> tuple[Ability, ...]:
    return tuple(sorted({a for spec in specs for a in used_by(spec) if not TERMS[a].required}))


def warnings(wished: tuple[Ability, ...], groups: Iterable[JobGroup], tree: Tree) -> list[str]:
    """For a submission: which of the nodes that it may run on lack something."""
    for group in islice(groups, GROUPS_CHECKED if wished else 0):
        needs = group.needs
        partitions = tree.partitions_for(needs.label)
        lacking = _lacking(wished, partitions, needs.host, needs.cpus, group.memory_mib, needs.gpus)
        if nodes := [node for node in lacking.all() if _could_run(node, group)]:
            return [f"{_sentence(nodes, wished)} These jobs may run there all the same."]
    return []


def notes(job: Application) -> list[str]:
    """For `why`: what the nodes that it runs on lack."""
    if not (wished := of([job.spec])):
        return []
    live = Container.objects.filter(attempt__application=job, ended_at=None).select_related("node")
    nodes = [each.node for each in live.order_by("rank") if _missing(each.node, wished)]
    return [_sentence(nodes, wished)] if nodes else []


@lru_cache
def _lacking(
    wished: tuple[Ability, ...], partitions: frozenset[str], host: str | None, *size: int
) -> Compiled[Any]:
    """People submit the same needs again and again."""
    large_enough = dict(zip(("cpus__gte", "memory_mib__gte", "gpus__gte"), size, strict=True))
    nodes = registered_nodes.in_partitions(partitions).filter(**large_enough)
    if host:
        nodes = nodes.filter(name__iexact=host.removesuffix(":0"))
    nodes = nodes.exclude(facts_json__contains={"abilities": wished})
    return Compiled(nodes.only("name", "facts_json").order_by("name")[:NODES_READ])


def _could_run(node: Node, group: JobGroup) -> bool:
    needs = group.needs
    if node.facts is None or _missing(node, needs.abilities):
        return False
    return not needs.folder or node.facts.sharing.sees(needs.folder, needs.origin)


def _missing(node: Node, abilities: Iterable[str]) -> list[Ability]:
    has = node.facts.abilities if node.facts else ()
    return [Ability(ability) for ability in abilities if ability not in has]


def _sentence(nodes: Sequence[Node], wished: Iterable[Ability]) -> str:
    missing = sorted({ability for node in nodes for ability in _missing(node, wished)})
    names = [node.name for node in nodes[:NODES_NAMED]] + ["others"] * (len(nodes) > NODES_NAMED)
    gains = {ability for node in nodes if node.facts for ability in node.facts.gains_by_upgrade}
    since = max((TERMS[ability].since for ability in missing if ability in gains), default=None)
    remedy = f" Agents and keepers of version {since} can." if since else ""
    return (
        f"{'Nodes' if len(nodes) > 1 else 'Node'} {listed(names)} cannot {deeds(missing)}.{remedy}"
    )
