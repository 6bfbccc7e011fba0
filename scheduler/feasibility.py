"""Refusing a job that could never start: too large for its queue, or for every node."""

from functools import cached_property

from django.contrib.auth.models import User
from msgspec.structs import replace

from clustermgr.accounts.users import account_of
from clustermgr.core.abilities import TERMS, Ability, deeds
from clustermgr.core.errors import BadInput, NotFound, Refused
from clustermgr.core.expressions import check_requirements
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from scheduler import registered_nodes
from scheduler.models import Queue
from scheduler.policies.config import DEFAULT_PARTITION, Kind
from scheduler.policies.matching import obstacle, why_never
from scheduler.policies.shares import queue_shares
from scheduler.policies.snapshot import NodeView, Vector
from scheduler.policies.vectors import GPUS, RESOURCES, vector
from scheduler.policies.wording import NAMES_SHOWN, amount_text, listed, some, upgrade_text
from scheduler.queues.limits import largest_container
from scheduler.queues.resolving import resolve
from scheduler.queues.tree import Tree

Partitions = frozenset[str]


class Feasibility:
    """Keeps what it has read, as one submission may hold thousands of different requests."""

    def __init__(self, owner: User) -> None:
        self._owner = owner
        self._samples: dict[Partitions, list[NodeView]] = {}
        self._nodes: dict[Partitions, list[NodeView]] = {}
        self._maximums: dict[tuple[str, Partitions], Vector | None] = {}

    def check(self, tree: Tree, queue: Queue, needs: Needs, request: Resources) -> str | None:
        """Raise if the job could never start. Return a notice if it must wait for a node."""
        _check_cost(needs)
        largest = vector(largest_container(tree, queue))
        _check_within(largest, request, f"Queue {queue} allows containers of up to")
        partitions, notice = tree.partitions_for(needs.label), None
        if not self._sample_holds(partitions, needs, request):
            if needs.host and self._sizes:
                _check_host(needs.host, partitions)
            if not self._nodes[partitions]:
                return self._without_nodes(needs.label)
            self._check_every_node(tree, queue, partitions, needs, request)
            notice = self._upgrade_needed(self._nodes[partitions], needs, request)
        if not needs.preemptible and (maximum := self._maximum(tree, queue, partitions)):
            _check_within(maximum, request * needs.nodes, f"Queue {queue} has a maximum of")
            if needs.gpu_share_mib and not maximum[GPUS]:
                raise Refused(f"Queue {queue} may use no GPU, not even a share. Name another.")
        return notice

    def _hold(self, nodes: list[NodeView], needs: Needs, request: Resources) -> bool:
        return bool(nodes) and why_never(needs, request, account_of(self._owner), nodes) is None

    def _sample_holds(self, partitions: Partitions, needs: Needs, request: Resources) -> bool:
        """Try a few nodes. Only if they will not do are all the partitions' nodes read."""
        if self._hold(self._samples.get(partitions, []), needs, request):
            return True
        if partitions not in self._nodes:
            self._samples[partitions] = registered_nodes.likely_holders(partitions, needs, request)
            if self._hold(self._samples[partitions], needs, request):
                return True
            self._nodes[partitions] = registered_nodes.every_node(partitions)
        return False

    def _without_nodes(self, label: str | None) -> str:
        if label:
            return f'No node has the label "{label}" yet. The jobs wait for one.'
        if self._sizes:
            labels = listed(sorted(self._sizes), "or")
            raise Refused(f"Every node is kept for a label. Ask for {labels}.", field="label")
        return "No node has joined yet. The jobs wait for one."

    def _check_every_node(
        self, tree: Tree, queue: Queue, partitions: Partitions, needs: Needs, request: Resources
    ) -> None:
        nodes = self._nodes[partitions]
        if needs.nodes > len(nodes) and any(node.facts.runs_multi_node for node in nodes):
            raise Refused(
                f"This job needs {needs.nodes:,} nodes at once, but the cluster has only "
                f"{len(nodes):,} that it may use. Ask for fewer, or add machines.",
                field="nodes",
            )
        # Nodes get upgraded, so what they cannot do yet is no reason to refuse.
        upgraded = map(_upgraded, nodes) if needs.abilities else nodes
        why = why_never(needs, request, account_of(self._owner), upgraded)
        if why is None:
            return
        better = [
            label
            for label in sorted(self._sizes.keys() - partitions - {DEFAULT_PARTITION})
            if tree.may_use_label(queue, label)
            and self._hold(registered_nodes.likely_holders([label], needs, request), needs, request)
        ]
        among = f' with the label "{needs.label}"' if needs.label else ""
        advice = (
            f'Nodes with the label "{better[0]}" could: ask for that label.'
            if better
            else self._remedy(nodes)
        )
        raise Refused(f"No node{among} could ever run this job: it {why}. {advice}")

    def _upgrade_needed(
        self, nodes: list[NodeView], needs: Needs, request: Resources
    ) -> str | None:
        if not needs.abilities or self._hold(nodes, needs, request):
            return None
        account = account_of(self._owner)
        lacking = {
            node.name: missing
            for node in nodes
            if (missing := set(needs.abilities).difference(node.facts.abilities))
            and obstacle(needs, request, account, _upgraded(node)) is None
        }
        abilities = sorted(set().union(*lacking.values()))
        since = max(TERMS[Ability(ability)].since for ability in abilities)
        upgrade = upgrade_text(some(sorted(lacking)[:NAMES_SHOWN], len(lacking)), since)
        subject = "No node that could run this job" if needs.nodes == 1 else "Too few nodes"
        return f"{subject} can {deeds(abilities)}. It waits: ask an administrator to {upgrade}."

    def _remedy(self, nodes: list[NodeView]) -> str:
        """Asking for less is no help if the nodes take none of this user's jobs."""
        if self._hold(nodes, Needs(), Resources(0, 0, 0)):
            return "Change the request. `clustermgr nodes` shows what there is."
        if account_of(self._owner) is None:
            command = f"clustermgr users edit {self._owner.username} --unix ACCOUNT"
            return f"Ask an administrator to run `{command}`."
        return "Ask an administrator to start the agents as root, or with --shared-account."

    def _maximum(self, tree: Tree, queue: Queue, partitions: Partitions) -> Vector | None:
        """The most that the queue may use in any one of the partitions."""
        lineage = list(tree.lineage(queue))
        if tree.settings.kind not in (Kind.CAPACITY, Kind.FAIR) or not any(
            ancestor.maximum or ancestor.label_maximums for ancestor in lineage
        ):
            return None
        if (queue.path, partitions) not in self._maximums:
            configuration = resolve(tree, {ancestor.path for ancestor in lineage})
            limits = [
                queue_shares(configuration, self._sizes, partition)[queue.path].limit
                for partition in partitions & self._sizes.keys()
            ]
            self._maximums[queue.path, partitions] = list(map(max, zip(*limits, strict=True)))
        return self._maximums[queue.path, partitions]

    @cached_property
    def _sizes(self) -> dict[str, Resources]:
        return registered_nodes.partition_sizes()


def _upgraded(node: NodeView) -> NodeView:
    abilities = [*node.facts.abilities, *node.facts.gains_by_upgrade]
    return replace(node, facts=replace(node.facts, abilities=abilities))


def _check_cost(needs: Needs) -> None:
    """Here, because a job's requirements and its attributes may come from different changes."""
    if needs.requirements and needs.attributes:
        try:
            check_requirements(needs.requirements, dict(needs.attributes))
        except BadInput as error:
            raise BadInput(f"requirements: {error}", field="requirements") from None


def _check_host(host: str, partitions: Partitions) -> None:
    node = registered_nodes.registered().filter(name__iexact=host.removesuffix(":0")).first()
    if node is None:
        raise NotFound(f'There is no node "{host}". `clustermgr nodes` lists them.', field="host")
    if (node.label.name if node.label else DEFAULT_PARTITION) not in partitions:
        wanted = f'the label "{node.label}"' if node.label else "no label"
        raise Refused(f"Node {node} runs only jobs that ask for {wanted}.", field="host")


def _check_within(limit: Vector, request: Resources, subject: str) -> None:
    for resource, most, asked in zip(RESOURCES, limit, vector(request), strict=True):
        if asked > most:
            raise Refused(
                f"{subject} {amount_text(resource, most)}, but this job needs "
                f"{amount_text(resource, asked)}. Ask for less, or name another queue."
            )
