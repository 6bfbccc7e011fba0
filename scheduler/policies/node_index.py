"""The nodes, arranged so that finding room does not depend on how many there are."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from itertools import islice
from typing import Any

from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from nodes.conditions import condition
from scheduler.policies.cards import GpuWish
from scheduler.policies.matching import Probe, largest_container
from scheduler.policies.node_sets import Levels, NodeSet, Rooms, lowest, members
from scheduler.policies.sites import Site
from scheduler.policies.snapshot import ContainerView, NodeView, Vector
from scheduler.policies.vectors import GPUS, NOTHING, add, vector
from scheduler.policies.wording import NAMES_SHOWN, some

_ANY_DISK_MIB = 2**40


def unavailability(node: NodeView) -> str:
    if node.state == NodeState.RUNNING:
        return node.paused
    return condition(node.state)


def _partition(node: NodeView) -> str:
    return node.partition


UNAVAILABILITY = Probe(unavailability)
PARTITION = Probe(_partition)


class NodeIndex:
    """Lives from pass to pass. Whatever a pass books is undone by the next `update`."""

    def __init__(self) -> None:
        self.sites: dict[int, Site] = {}
        self.all: NodeSet = 0
        self.totals: dict[str, Resources] = {}
        self.version = 0  # counts changes to what nodes are, as against what they hold
        self.largest, self.attainable, self.free = Rooms(), Rooms(), Rooms()
        self.unbooked = Rooms()  # kept only for nodes in outside use
        self.lending: NodeSet = 0  # they run preemptible jobs
        self._idle = Rooms()  # kept only for those
        self.keep_per_gpu: Vector | None = None
        self._keeping: NodeSet = 0  # they keep room beside their free GPUs
        self._unkept = Rooms()  # kept only for those
        self.with_closed_gpus: NodeSet = 0
        self.disk = Levels()
        self.in_outside_use: NodeSet = 0
        self.overbooked: NodeSet = 0  # or jobs without GPUs are in the room that is kept
        self.timed: NodeSet = 0  # a container there has a time limit
        self._answers: dict[Probe, dict[Any, NodeSet]] = {}
        self._device_answers: dict[GpuWish, list[NodeSet]] = {}
        self._booked_on: set[int] = set()

    def update(
        self, nodes: Mapping[int, NodeView], changed: Collection[int] | None, keep: Resources
    ) -> None:
        sites = self.sites
        if (keep_per_gpu := vector(keep) if keep else None) != self.keep_per_gpu:
            self.keep_per_gpu = keep_per_gpu
            self._booked_on.update(sites)
        if changed is None or not sites:
            changed = [
                n for n, view in nodes.items() if n not in sites or sites[n].view is not view
            ]
            changed += sites.keys() - nodes.keys()
        for node in self._booked_on.union(changed):
            old = sites[node].view if node in sites else None
            self._replace(node, old, nodes.get(node))
        self._booked_on.clear()

    def answers(self, probe: Probe) -> Mapping[Any, NodeSet]:
        """The nodes, by what the probe says of them."""
        if probe not in self._answers:
            found: dict[Any, NodeSet] = defaultdict(int)
            if probe.reads:  # each new user would cost 20 ms on 10,000 nodes
                for alike in self.answers(Probe(probe.reads)).values():
                    found[probe(self.sites[lowest(alike)].view)] |= alike
            else:
                for node, site in self.sites.items():
                    found[probe(site.view)] |= 1 << node
            self._answers[probe] = dict(found)
        return self._answers[probe]

    def where(self, probe: Probe, answer: Hashable = True) -> NodeSet:
        return self.answers(probe).get(answer, 0)

    @property
    def probes_kept(self) -> int:
        return len(self._answers)

    def names(self, nodes: NodeSet) -> str:
        shown = [self.sites[node].view.name for node in islice(members(nodes), NAMES_SHOWN)]
        return some(shown, nodes.bit_count())

    def forget_all_but(self, probes: Collection[Probe]) -> None:
        self._answers = {probe: self._answers[probe] for probe in self._answers.keys() & probes}
        self._device_answers.clear()

    def with_gpus(self, wish: GpuWish, among: NodeSet) -> tuple[NodeSet, NodeSet]:
        """Those of the nodes whose GPUs have room, and those where a shared one has."""
        answer = self._device_answers.setdefault(wish, [0, 0, 0])
        seen, found, shared = answer
        for node in members(among & ~seen):
            site = self.sites[node]
            if wish.share_mib and site.cards:
                offers = site.cards.offers(wish, site.containers)
                found = _with(found, node, bool(offers))
                shared = _with(shared, node, bool(offers) and not min(offers)[0])
            else:
                found = _with(found, node, site.has_gpus(wish, site.containers))
        answer[:] = seen | among, found, shared
        return found & among, shared & among

    def with_unkept_room(self, request: Vector, among: NodeSet) -> NodeSet:
        """Those of the nodes, which all have room, where it is not kept for free GPUs."""
        keeping = among & self._keeping
        return among ^ keeping | self._unkept.fitting(request, keeping) if keeping else among

    def with_idle_room(self, request: Vector, wish: GpuWish | None, among: NodeSet) -> NodeSet:
        """Those of the nodes, which all have room, where no preemptible job would have to go."""
        lending = self._idle.fitting(request, among & self.lending)
        if wish and wish.is_particular:
            for node in members(lending):
                site = self.sites[node]
                if not site.has_gpus(wish, [*site.containers, *site.yielding]):
                    lending ^= 1 << node
        return among & ~self.lending | lending

    def lend(self, node: int, container: ContainerView) -> None:
        """Only once nothing more is to be booked."""
        site = self.sites[node]
        site.yielding.append(container)
        self._booked_on.add(node)
        self.lending |= 1 << node
        self._idle.set(node, site.idle)

    def book(self, node: int, request: Vector, container: ContainerView) -> None:
        site = self.sites[node]
        if node in self._booked_on and isinstance(site.containers, list):
            site.containers.append(container)
        else:
            site.containers = [*site.containers, container]
            self._booked_on.add(node)
        add(site.free, request, -1)
        if container.share_mib:
            site.free[GPUS] = site.free_gpus(site.containers)
        self.free.set(node, site.free)
        if site.keep:
            self._unkept.set(node, site.unkept)
        if site.yielding:
            self._idle.set(node, site.idle)
        if container.gpus:
            self._forget_devices(node)
        if container.ends_by is not None:
            self.timed |= 1 << node
        if site.view.outside:
            booked = sum((each.booked for each in site.containers), Resources())
            self.unbooked.set(node, vector(site.view.capacity - booked))

    def _replace(self, node: int, old: NodeView | None, new: NodeView | None) -> None:
        same_kind = _kind(old) == _kind(new)
        if not same_kind:
            self._reclassify(node, new)
        if not same_kind or (new and new.state != NodeState.RUNNING):
            self._count(old, -1)
            self._count(new, 1)
        self._forget_devices(node)
        site = Site(new, self.keep_per_gpu) if new else None
        if site:
            self.sites[node] = site
        else:
            self.sites.pop(node, None)
        self.free.set(node, site.free if site else NOTHING)
        self.attainable.set(node, site.attainable if site else NOTHING)
        disk = new.disk_free_mib if new else 0
        self.disk.set(node, _ANY_DISK_MIB if disk is None else disk)
        self.lending = _with(self.lending, node, bool(site and site.yielding))
        if site and site.yielding:
            self._idle.set(node, site.idle)
        self._keeping = _with(self._keeping, node, bool(site and site.keep))
        if site and site.keep:
            self._unkept.set(node, site.unkept)
        self.with_closed_gpus = _with(self.with_closed_gpus, node, bool(new and new.closed_gpus))
        timed = bool(site and any(each.ends_by is not None for each in site.containers))
        self.timed = _with(self.timed, node, timed)
        self.overbooked = _with(self.overbooked, node, bool(site and min(site.unkept) < 0))
        self.in_outside_use = _with(self.in_outside_use, node, bool(new and new.outside))
        if new and new.outside:
            self.unbooked.set(node, vector(new.capacity - new.booked))

    def _forget_devices(self, node: int) -> None:
        for answer in self._device_answers.values():
            answer[0] = _with(answer[0], node, False)

    def _reclassify(self, node: int, new: NodeView | None) -> None:
        self.version += 1
        bit, known = 1 << node, node in self.sites
        self.all = _with(self.all, node, new is not None)
        self.largest.set(node, vector(largest_container(new)) if new else NOTHING)
        for probe, answers in self._answers.items():
            if known:
                answer = next(answer for answer, nodes in answers.items() if nodes & bit)
                answers[answer] ^= bit
                if not answers[answer]:
                    del answers[answer]
            if new:
                answer = probe(new)
                answers[answer] = answers.get(answer, 0) | bit

    def _count(self, node: NodeView | None, times: int) -> None:
        """A node that takes no work counts only for what still runs on it."""
        if node:
            size = node.capacity if node.state == NodeState.RUNNING else node.booked
            total = self.totals.get(node.partition, Resources())
            self.totals[node.partition] = total + size * times


def _kind(node: NodeView | None) -> object:
    return node and (node.name, node.partition, node.state, node.paused, node.capacity, node.facts)


def _with(nodes: NodeSet, node: int, member: bool) -> NodeSet:
    bit = 1 << node
    return nodes if bool(nodes & bit) == member else nodes ^ bit
