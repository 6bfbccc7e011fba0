"""The nodes, arranged so that finding room does not depend on how many there are."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from itertools import islice
from typing import Any

from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from nodes.conditions import condition
from scheduler.policies.matching import Probe, largest_container
from scheduler.policies.node_sets import Levels, NodeSet, Rooms, members
from scheduler.policies.snapshot import ContainerView, NodeView, Vector
from scheduler.policies.vectors import GPUS, NOTHING, add, plus, total_of, vector
from scheduler.policies.wording import NAMES_SHOWN, some

_ANY_DISK_MIB = 2**40


class Site:
    """A node, with what this pass has placed on it.

    Preemptible jobs are kept apart, and their room counts as free. Other jobs are therefore
    scheduled just as they would be without them.
    """

    __slots__ = ("attainable", "containers", "free", "view", "yielding")

    def __init__(self, view: NodeView) -> None:
        self.view = view
        self.containers = view.containers
        self.yielding = [each for each in view.containers if each.yields]
        # What would be free once every container had ended.
        self.attainable: list[float] = list(vector(view.capacity))
        # Below 0 if the node has shrunk, or if someone outside took what jobs had booked.
        self.free: list[float] = list(vector(view.capacity - view.booked))
        if self.yielding:
            self.containers = [each for each in view.containers if not each.yields]
            add(self.free, booked_by(self.yielding))
        if view.outside:
            memory = sum(use.memory_mib for use in view.outside)
            held = {device for use in view.outside for device in use.gpus}
            ours = {device for container in view.containers for device in container.gpus}
            add(self.attainable, (0, memory, len(held)), -1)
            add(self.free, (0, memory, len(held - ours)), -1)
        if self.free[GPUS] > 0:
            self.free[GPUS] = min(self.free[GPUS], self.count_gpus(0, self.containers))

    @property
    def idle(self) -> Vector:
        """What is free, and not lent to a preemptible job either."""
        return plus(self.free, booked_by(self.yielding), -1)

    def count_gpus(self, memory_mib: int, beside: Iterable[ContainerView]) -> float:
        """How many with this much memory those containers leave. Infinite if we cannot know."""
        devices = self._devices(memory_mib, beside)
        return math.inf if devices is None else len(devices)

    def choose_gpus(self, count: int, memory_mib: int) -> tuple[int, ...]:
        """The smallest free ones that will do; then those being given back; then lent ones."""
        devices = self._devices(memory_mib, self.containers) or []
        if self.yielding:
            cost = {device: 2 - each.stopping for each in self.yielding for device in each.gpus}
            devices.sort(key=lambda device: cost.get(device, 0))
        return tuple(sorted(devices[:count]))

    def _devices(self, memory_mib: int, beside: Iterable[ContainerView]) -> list[int] | None:
        """Smallest first. None if the node hands out its GPUs itself."""
        view = self.view
        if view.facts.picks_gpus:
            return None
        sizes = {gpu.index: gpu.memory_mib for gpu in view.facts.gpus}
        sizes = sizes or dict.fromkeys(range(view.capacity.gpus), 0)
        taken = {device for use in view.outside for device in use.gpus}
        taken.update(device for container in beside for device in container.gpus)
        fit = (device for device in sizes if sizes[device] >= memory_mib and device not in taken)
        return sorted(fit, key=lambda device: (sizes[device], device))


def booked_by(containers: Iterable[ContainerView]) -> Vector:
    return total_of(vector(container.booked) for container in containers)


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
        self.disk = Levels()
        self.in_outside_use: NodeSet = 0
        self.overbooked: NodeSet = 0
        self.timed: NodeSet = 0  # a container there has a time limit
        self._answers: dict[Probe, dict[Any, NodeSet]] = {}
        self._device_answers: dict[tuple[int, int], tuple[NodeSet, NodeSet]] = {}
        self._booked_on: set[int] = set()

    def update(self, nodes: Mapping[int, NodeView], changed: Collection[int] | None) -> None:
        sites = self.sites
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

    def with_devices(self, count: int, memory_mib: int, among: NodeSet) -> NodeSet:
        """Includes those of the nodes that have so many free GPUs with this much memory."""
        seen, found = self._device_answers.get((count, memory_mib), (0, 0))
        for node in members(among & ~seen):
            site = self.sites[node]
            found = _with(found, node, site.count_gpus(memory_mib, site.containers) >= count)
        self._device_answers[count, memory_mib] = seen | among, found
        return found

    def with_idle_room(self, request: Vector, gpu_memory_mib: int, among: NodeSet) -> NodeSet:
        """Those of the nodes, which all have room, where no preemptible job would have to go."""
        lending = self._idle.fitting(request, among & self.lending)
        for node in members(lending) if gpu_memory_mib else ():
            site = self.sites[node]
            if site.count_gpus(gpu_memory_mib, [*site.containers, *site.yielding]) < request[GPUS]:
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
        self.free.set(node, site.free)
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
        site = Site(new) if new else None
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
        timed = bool(site and any(each.ends_by is not None for each in site.containers))
        self.timed = _with(self.timed, node, timed)
        self.overbooked = _with(self.overbooked, node, bool(site and min(site.free) < 0))
        self.in_outside_use = _with(self.in_outside_use, node, bool(new and new.outside))
        if new and new.outside:
            self.unbooked.set(node, vector(new.capacity - new.booked))

    def _forget_devices(self, node: int) -> None:
        for key, (seen, found) in self._device_answers.items():
            self._device_answers[key] = _with(seen, node, False), found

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
