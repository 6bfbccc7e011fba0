"""Where jobs with the same needs could run, worked out once and kept while the nodes stay."""

from collections.abc import Iterator, Sequence

from clustermgr.core.errors import BadInput
from scheduler.policies import matching
from scheduler.policies.cards import GpuWish, exact, wish_of
from scheduler.policies.config import DEFAULT_PARTITION
from scheduler.policies.matching import TOO_SMALL, Check, Probe
from scheduler.policies.node_index import PARTITION, UNAVAILABILITY, NodeIndex
from scheduler.policies.node_sets import NodeSet, set_of
from scheduler.policies.plans import Reason
from scheduler.policies.snapshot import GroupView, NodeView, Vector
from scheduler.policies.vectors import GPUS, vector
from scheduler.policies.wording import upgrade_text

# Requirements that read the time, or draw lots, are looked at again this often.
CLOCK_STEP_SECONDS = 60


def _last_resort(node: NodeView) -> tuple[bool, bool]:
    """A pool is slow to start a job, and a node with GPUs is best left to jobs that need them."""
    return node.facts.picks_machines, bool(node.capacity.gpus)


def _smallest_card(node: NodeView, wish: GpuWish) -> int:
    return min((gpu.memory_mib for gpu in node.facts.gpus if wish.suits(gpu)), default=0)


_LAST_RESORT = Probe(_last_resort)
_NEVER = Probe(lambda node: False)


class Shape:
    """What the groups with equal needs, request and Unix account have in common."""

    def __init__(self, group: GroupView, now: float) -> None:
        self.needs, self.request = group.needs, group.request
        self.amounts = vector(group.request)
        self.home = group.needs.label or DEFAULT_PARTITION
        # What a whole job, on all its nodes, counts as against limits before it has started.
        self.charge: Vector = vector(group.request * group.needs.nodes)
        self.gpus = wish = wish_of(group.needs)
        self.is_particular = bool(wish and wish.is_particular)
        self.leaves_kept_room = not (wish or group.needs.preemptible)
        self._card_size: Probe | None = None
        if wish and wish.share_mib:
            self._card_size = Probe(_smallest_card, (wish,), matching.cards_of)
        self.expires: float | None = None
        now -= now % CLOCK_STEP_SECONDS
        try:
            if matching.is_unsteady(group.needs):
                self.expires = now + CLOCK_STEP_SECONDS
            self.checks = matching.checks(group.needs, group.request, group.account, now)
            self.rank = matching.rank_probe(group.needs, group.request, now)
        except BadInput as error:  # one group's expression must not stop everyone's pass
            self.checks, self.rank = [Check(_NEVER, f"cannot be matched ({error})")], None
        self.version = -1
        self.matching: NodeSet = 0  # could hold it, if empty and available
        self.usable: dict[str, NodeSet] = {}  # those that are available, by partition, home first
        self.complaints: list[tuple[str, int]] = []  # about all the other nodes
        self.tiers: list[NodeSet] = []  # the usable nodes, best first
        self.likeness = object()  # the same for shapes whose accounts make no difference
        self.last_reason: tuple[object, Reason] | None = None

    def refresh(self, index: NodeIndex, shared_labels: frozenset[str]) -> None:
        self.version, self.last_reason, self.complaints = index.version, None, []
        partitions = [self.home] if self.home else [self.home, *sorted(shared_labels)]
        in_partition = {name: index.where(PARTITION, name) for name in partitions}
        left = index.all
        for complaint, passing, since in self._filters(index, sum(in_partition.values())):
            failing = left & ~passing
            remedy = f" ({upgrade_text(index.names(failing), since)})" if since else ""
            self.complaints.append((complaint + remedy, failing.bit_count()))
            left &= passing
        self.matching = left
        for word, nodes in sorted(index.answers(UNAVAILABILITY).items()):
            if word:
                self.complaints.append((f"are {word}", (left & nodes).bit_count()))
                left &= ~nodes
        self.usable = {name: left & nodes for name, nodes in in_partition.items() if left & nodes}
        self.tiers = self._tiers(index, left)
        if self._card_size and self.gpus:
            # Its card is not known yet, and on the smallest it is the largest fraction.
            sizes = [size for size, nodes in index.answers(self._card_size).items() if nodes & left]
            fraction = exact(self.gpus.share_mib / min(sizes, default=self.gpus.memory_mib))
            self.charge = *self.charge[:GPUS], fraction * self.needs.nodes

    def with_disk(self, index: NodeIndex, nodes: NodeSet) -> NodeSet:
        """Free disk changes too often to be kept here."""
        return nodes & index.disk.at_least(self.needs.disk_mib) if self.needs.disk_mib else nodes

    def to_avoid(self, index: NodeIndex) -> NodeSet:
        """The nodes on which its jobs failed, latest first, while enough others are left."""
        able = [
            index.attainable.fitting(self.amounts, self.with_disk(index, nodes))
            for nodes in self.usable.values()
        ]
        avoided = 0
        for node in reversed(self.needs.failed_on):
            wider = avoided | 1 << node
            if any((nodes & ~wider).bit_count() >= self.needs.nodes for nodes in able):
                avoided = wider
        return avoided

    def probes(self) -> list[Probe]:
        return [
            *(check.passes for check in self.checks),
            *filter(None, [self.rank, self._card_size]),
        ]

    def _filters(self, index: NodeIndex, partitions: NodeSet) -> Iterator[tuple[str, NodeSet, str]]:
        def passing(checks: Sequence[Check]) -> list[tuple[str, NodeSet, str]]:
            return [(check.complaint, index.where(check.passes), check.since) for check in checks]

        by_name = 1 if self.needs.host else 0
        yield from passing(self.checks[:by_name])
        if self.home:
            yield f"do not have the label {self.home}", partitions, ""
        else:
            yield "are kept for jobs that ask for a label", partitions, ""
        yield TOO_SMALL, index.largest.fitting(self.amounts, index.all), ""
        yield from passing(self.checks[by_name:])

    def _tiers(self, index: NodeIndex, usable: NodeSet) -> list[NodeSet]:
        resorts = index.answers(_LAST_RESORT)
        ranks = index.answers(self.rank) if self.rank else {0: usable}
        untried = usable & ~set_of(self.needs.failed_on)
        tiers = [
            ranks[rank] & resorts[resort] & untried
            for rank in sorted(ranks, reverse=True)
            for resort in sorted(resorts)
        ]
        tiers += [usable & 1 << node for node in self.needs.failed_on]
        return list(filter(None, tiers))


class Shapes:
    """The shapes of the waiting groups, kept from pass to pass."""

    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self._known: dict[object, Shape] = {}
        self._likenesses: dict[object, object] = {}
        self._shared_labels: frozenset[str] = frozenset()

    def of(
        self, groups: Sequence[GroupView], shared_labels: frozenset[str], now: float
    ) -> list[Shape]:
        if shared_labels != self._shared_labels:
            self._known, self._shared_labels = {}, shared_labels
        shapes: list[Shape] = []
        for group in groups:
            key = group.needs, group.request, group.account
            shape = self._known.get(key)
            if shape is None or (shape.expires is not None and shape.expires <= now):
                shape = self._known[key] = Shape(group, now)
            if shape.version != self._index.version:
                shape.refresh(self._index, shared_labels)
                made = (complaint for complaint in shape.complaints if complaint[1])
                outcome = group.needs, group.request, *made, *shape.usable.items()
                shape.likeness = self._likenesses.setdefault(outcome, object())
            shapes.append(shape)
        self._forget_unused(shapes)
        return shapes

    def _forget_unused(self, in_use: list[Shape]) -> None:
        """Keep a good many spares: the next submission is often like an earlier one."""
        if (
            max(len(self._known), len(self._likenesses), self._index.probes_kept)
            > 8 * len(in_use) + 200
        ):
            wanted, self._likenesses = set(in_use), {}
            self._known = {key: shape for key, shape in self._known.items() if shape in wanted}
            probes = {probe for shape in wanted for probe in shape.probes()}
            self._index.forget_all_but(probes | {PARTITION, UNAVAILABILITY, _LAST_RESORT})
