"""A cluster with no database and no processes, which applies plans and checks every one."""

import copy
import itertools
import math
from dataclasses import dataclass, field

from msgspec.structs import replace

from clustermgr.core.messages import Gpu, NodeFacts
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from scheduler.policies import matching
from scheduler.policies.amounts import Amount
from scheduler.policies.cards import exact
from scheduler.policies.config import Configuration, Kind, QueueConfig, Settings
from scheduler.policies.memory import Memory
from scheduler.policies.planner import plan
from scheduler.policies.snapshot import ContainerView, GroupView, NodeView, Snapshot
from scheduler.policies.vectors import NOTHING, plus, vector

GIB = 1024
START = 1_000_000.0


def queue(name, percent=None, *children, most=None, **fields):
    """Paths are filled in by `configured`."""
    if percent is not None:
        fields["capacity"] = {"": Amount.percent(percent)} | fields.get("capacity", {})
    if most is not None:
        fields["maximum"] = {"": most if isinstance(most, Amount) else Amount.percent(most)}
    return QueueConfig(path=name, children=children, **fields)


def configured(*queues, kind=Kind.CAPACITY, root=None, shared_labels=(), **settings):
    def with_paths(config, path):
        children = tuple(with_paths(child, f"{path}.{child.path}") for child in config.children)
        return replace(config, path=path, children=children)

    top = queue("root", None, *(queues or [queue("default", 100)]), **(root or {}))
    return Configuration(
        root=with_paths(top, "root"),
        settings=Settings(kind=kind, **settings),
        shared_labels=frozenset(shared_labels),
    )


def node_view(number, cpus=4, memory_mib=None, gpus=(), facts=None, **fields):
    """`gpus` are the memory sizes of its devices, or pairs of a size and a model."""
    capacity = Resources(cpus, memory_mib or cpus * 4 * GIB, len(gpus))
    cards = [gpu if isinstance(gpu, tuple) else (gpu, "") for gpu in gpus]
    devices = [Gpu(at, model=model, memory_mib=size) for at, (size, model) in enumerate(cards)]
    stated = {"agent_version": "1", "boot_id": "b", "capacity": capacity, "gpus": devices}
    facts = NodeFacts(**stated | (facts or {}))
    return NodeView(id=number, name=f"n{number}", capacity=capacity, facts=facts, **fields)


@dataclass(eq=False)
class Group:
    view: GroupView
    waiting: int
    seconds: float  # how long each job really runs
    runs: list = field(default_factory=list)
    started: int = 0
    preempted: int = 0

    @property
    def id(self):
        return self.view.id

    @property
    def running(self):
        return len(self.runs)

    @property
    def nodes(self):
        return sorted(node for run in self.runs for node in run.nodes)


@dataclass(eq=False)
class Run:
    attempt: int
    group: Group
    nodes: tuple
    gpus: tuple
    started_at: float
    stops_at: float = math.inf


class Model:
    def __init__(self, *queues, **settings):
        self.configuration = configured(*queues, **settings)
        self.now, self.grace_seconds = START, 0
        self.nodes, self.groups, self.past_usage = {}, {}, {}
        self.memory = self.plan = None
        self.make_plan = plan
        self._changed = set()
        self._attempts, self._groups = itertools.count(1), itertools.count(1)

    def add_nodes(self, count, *size, **fields):
        return [self.add_node(*size, **fields) for _ in range(count)]

    def add_node(self, *size, **fields):
        number = max(self.nodes, default=0) + 1
        self.nodes[number] = node_view(number, *size, **fields)
        self._changed.add(number)
        return number

    def change_node(self, number, **fields):
        self.nodes[number] = replace(self.nodes[number], **fields)
        self._changed.add(number)

    def remove_node(self, number):
        for run in self.runs:
            if number in run.nodes:
                self.end(run, requeue=True)
        del self.nodes[number]
        self._changed.add(number)

    def submit(self, jobs=1, queue="default", user="ann", *, seconds=math.inf, **fields):
        needs = Needs(**{k: fields.pop(k) for k in Needs.__struct_fields__ if k in fields})
        number = next(self._groups)
        view = GroupView(
            **{"id": number, "cluster": number, "account": user} | fields,
            queue=f"root.{queue}",
            user=user,
            needs=needs,
            request=Resources(needs.cpus, needs.memory_mib or GIB, needs.gpus),
        )
        self.groups[number] = Group(view, jobs, seconds)
        return self.groups[number]

    @property
    def runs(self):
        return [run for group in self.groups.values() for run in group.runs]

    def snapshot(self):
        groups = [
            replace(group.view, waiting=group.waiting, running=group.running, used=self.used(group))
            for group in self.groups.values()
            if group.waiting or group.runs
        ]
        return Snapshot(
            now=self.now,
            configuration=self.configuration,
            nodes=dict(self.nodes),
            groups=groups,
            changed_nodes=set(self._changed),
            past_usage=self.past_usage,
        )

    def used(self, group):
        used = {}
        for run in group.runs:
            for number, devices in zip(run.nodes, run.gpus, strict=True):
                node = self.nodes[number]
                cpus, memory, gpus = vector(group.view.request)
                amounts = cpus, memory, gpus + _fraction(group.view, node, devices)
                used[node.partition] = plus(used.get(node.partition, NOTHING), amounts)
        return used

    def schedule(self, **options):
        self.plan = self.make_plan(self.snapshot(), self.memory, **options)
        self.memory = self.plan.memory
        self._changed.clear()
        for placement in self.plan.placements:
            self.start(self.groups[placement.group], placement.nodes, placement.gpus)
        assert set(self.plan.reasons) == {g.id for g in self.groups.values() if g.waiting}
        by_attempt = {run.attempt: run for run in self.runs}
        for preemption in self.plan.preemptions:
            run = by_attempt[preemption.attempt]
            run.group.preempted += 1
            self.stop(run)
        return self.plan

    def stop(self, run):
        assert run.stops_at == math.inf
        if not self.grace_seconds:
            self.end(run, requeue=True)
            return
        run.stops_at = self.now + self.grace_seconds
        for number in run.nodes:
            containers = [
                replace(each, stopping=True) if each.attempt == run.attempt else each
                for each in self.nodes[number].containers
            ]
            self.change_node(number, containers=tuple(containers))

    def without_preemptible_jobs(self):
        twin = copy.copy(self)
        twin.nodes, twin.groups, twin._changed = dict(self.nodes), copy.deepcopy(self.groups), set()
        twin.memory = self.memory and Memory(self.memory.reservations)
        for group in list(twin.groups.values()):
            if group.view.needs.preemptible:
                for run in list(group.runs):
                    twin.end(run)
                del twin.groups[group.id]
        return twin

    def why(self, group):
        return self.plan.reasons[group.id]

    def start(self, group, nodes, gpus=None):
        view = group.view
        gpus = gpus or ((),) * len(nodes)
        assert group.waiting > 0
        assert len(set(nodes)) == len(nodes) == view.needs.nodes
        run = Run(next(self._attempts), group, nodes, gpus, self.now)
        limit = view.needs.time_limit_seconds
        for number, devices in zip(nodes, gpus, strict=True):
            node = self.nodes[number]
            self._check_room(view, node, devices)
            container = ContainerView(
                attempt=run.attempt,
                group=group.id,
                booked=view.request,
                started_at=self.now,
                gpus=devices,
                share_mib=view.needs.gpu_share_mib or 0,
                fraction=_fraction(view, node, devices),
                ends_by=limit and self.now + limit,
                yields=view.needs.preemptible,
            )
            containers = (*node.containers, container)
            self.change_node(number, booked=node.booked + view.request, containers=containers)
        group.runs.append(run)
        group.waiting -= 1
        group.started += 1
        return run

    def end(self, run, requeue=False):
        run.group.runs.remove(run)
        run.group.waiting += requeue
        for number in run.nodes:
            node = self.nodes[number]
            containers = tuple(each for each in node.containers if each.attempt != run.attempt)
            booked = node.booked - run.group.view.request
            self.change_node(number, booked=booked, containers=containers)

    def advance(self, seconds=1):
        self.now += seconds
        for run in self.runs:
            if run.started_at + run.group.seconds <= self.now:
                self.end(run)
            elif run.stops_at <= self.now:
                self.end(run, requeue=True)
        return self.schedule()

    def run_for(self, seconds, step=1):
        for _ in range(int(seconds / step)):
            self.advance(step)

    def may_use(self, view, node):
        label = view.needs.label or ""
        shared = not label and node.partition in self.configuration.shared_labels
        return (
            (node.partition == label or shared)
            and node.state == NodeState.RUNNING
            and not node.paused
            and matching.obstacle(view.needs, view.request, view.account, node) is None
        )

    def has_room(self, view, node):
        outside = Resources(0, sum(use.memory_mib for use in node.outside), 0)
        left = node.capacity - node.booked - outside
        if node.facts.pool:
            return view.request.fits_in(left)
        if not (_cards_wanted(view) or view.needs.preemptible):
            held = {gpu for each in node.containers if not each.yields for gpu in each.gpus}
            for each in self.memory.awaited if self.memory else ():
                held.update(dict(zip(each.nodes, each.gpus, strict=True)).get(node.id, ()))
            lent = sum((each.booked for each in node.containers if each.yields), Resources())
            kept = self.configuration.settings.keep_per_gpu * len(_open_cards(node) - held)
            if not view.request.fits_in(left + lent - kept):
                return False
        return view.request.fits_in(left) and len(_cards_for(view, node)) >= _cards_wanted(view)

    def _check_room(self, view, node, devices):
        assert self.may_use(view, node)
        assert self.has_room(view, node), f"{node.name} is overbooked"
        assert len(set(devices)) == (0 if node.facts.pool else _cards_wanted(view))
        assert set(devices) <= _cards_for(view, node), f"a GPU of {node.name} is overbooked"


def _cards_wanted(view):
    return 1 if view.needs.gpu_share_mib else view.request.gpus


def _open_cards(node):
    outside = {gpu for use in node.outside for gpu in use.gpus}
    return {gpu.index for gpu in node.facts.gpus} - outside - set(node.closed_gpus)


def _cards_for(view, node):
    needs, found = view.needs, set()
    for gpu in node.facts.gpus:
        shares = [each.share_mib for each in node.containers if gpu.index in each.gpus]
        if needs.gpu_share_mib:
            is_open = all(shares) and sum(shares) + needs.gpu_share_mib <= gpu.memory_mib
        else:
            is_open = not shares
        is_model = (needs.gpu_model or "").lower() in gpu.model.lower()
        if is_open and is_model and gpu.memory_mib >= (needs.gpu_memory_mib or 0):
            found.add(gpu.index)
    return found & _open_cards(node)


def _fraction(view, node, devices):
    share = view.needs.gpu_share_mib
    return exact(share / node.facts.gpus[devices[0]].memory_mib) if share else 0
