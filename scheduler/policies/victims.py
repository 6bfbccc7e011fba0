"""Choosing, node by node, the jobs whose end would let a waiting one start."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from scheduler.policies.balance_sheet import BalanceSheet
from scheduler.policies.balances import Claim, Holding
from scheduler.policies.board import Board, charge_of
from scheduler.policies.entitlements import Entitlements
from scheduler.policies.node_sets import NodeSet, members, set_of
from scheduler.policies.plans import Code
from scheduler.policies.snapshot import ContainerView, Vector
from scheduler.policies.vectors import plus, vector

# The cheapest of this many nodes that would do is taken.
NODES_COMPARED = 8


@dataclass(eq=False, slots=True)
class Victim:
    """A running job that might have to go."""

    container: ContainerView  # any of its containers
    holding: Holding
    borrows: bool  # it did not ask for its node's label
    nodes: list[int]
    fraction: float = 0  # of a GPU: its shares, added up

    @property
    def amounts(self) -> Vector:
        return plus((0, 0, self.fraction), vector(self.container.booked), len(self.nodes))


Permit = Callable[[Victim], bool]


class Clearing:
    """A partition as it would be once the doomed jobs had gone and their room was handed on.

    It charges the pass's own balances, so nothing may be placed after it.
    """

    def __init__(
        self, board: Board, sheet: BalanceSheet, owed: Entitlements, noticed: Mapping[int, float]
    ) -> None:
        self._board, self._sheet, self._noticed = board, sheet, noticed
        self._sites = board.index.sites
        self._doomed: set[int] = set()  # attempts
        self._freed: dict[int, Vector] = defaultdict(lambda: (0, 0, 0))  # by node, less promises
        self._promised: dict[int, list[ContainerView]] = defaultdict(list)  # by node
        self._on_node: dict[int, list[Victim]] = {}
        self._donors = {
            number
            for number, holding in sheet.holdings.items()
            if holding.group.running
            and holding.queues[0].config.preemptable
            and (self._borrows(holding) or owed.has_surplus(holding))
        }
        self.has_borrowers = any(self._borrows(sheet.holdings[each]) for each in self._donors)
        self.nodes: NodeSet = 0  # with something to take, or with something on its way out

    @property
    def has_donors(self) -> bool:
        return bool(self._donors)

    def survey(self) -> None:
        """The one walk over containers in a pass. It is made only if someone may preempt."""
        victims: dict[int, Victim] = {}
        holdings, donors = self._sheet.holdings, self._donors
        for node in members(self._sheet.nodes):
            for container in self._sites[node].view.containers:
                if container.group not in holdings or not (
                    container.stopping or (container.preemptable and container.group in donors)
                ):
                    continue
                if (victim := victims.get(container.attempt)) is None:
                    holding = holdings[container.group]
                    victim = Victim(container, holding, self._borrows(holding), [])
                    victims[container.attempt] = victim
                victim.nodes.append(node)
                victim.fraction += container.fraction
                self._on_node.setdefault(node, []).append(victim)
        self.nodes = set_of(self._on_node)
        for on_node in self._on_node.values():
            on_node.sort(key=self._order)
        for victim in victims.values():
            if victim.container.stopping:
                self._doom(victim)

    def clear(
        self, claim: Claim, nodes: Iterable[int], permit: Permit, useless: set[int]
    ) -> tuple[list[int], list[Victim]] | None:
        """Find nodes and victims for one job and book it there, or change nothing.

        `useless` collects the nodes that will not do, so that the next search can skip them.
        """
        wanted = claim.shape.needs.nodes
        options = []
        for node in nodes:
            if node in useless:
                continue
            victims = self._try(claim, node, permit)
            if victims is None:
                useless.add(node)
                continue
            self._spare(victims)
            options.append((self._cost(victims), node))
            if len(options) >= wanted + NODES_COMPARED - 1 or (wanted == 1 and not victims):
                break
        chosen: list[int] = []
        doomed: list[Victim] = []
        for _, node in sorted(options):
            # What was taken for the job's other nodes may have used up what a queue can spare.
            if len(chosen) < wanted and (victims := self._try(claim, node, permit)) is not None:
                chosen.append(node)
                doomed += victims
        if len(chosen) < wanted:
            self._spare(doomed)
            return None
        containers = [self._board.container(claim, n, list(self._staying(n))) for n in chosen]
        for node, container in zip(chosen, containers, strict=True):
            self._freed[node] = plus(self._freed[node], claim.shape.amounts, -1)
            self._promised[node].append(container)
        self._board.limits.count(claim.holding, charge_of(claim, containers))
        return sorted(chosen), doomed

    def likeliest_first(self, among: NodeSet) -> list[int]:
        """Nodes by their cheapest victim, then those with none, which a large job may also need."""
        with_victims = [node for node in self._on_node if among >> node & 1]
        with_victims.sort(key=lambda node: self._order(self._on_node[node][0]))
        return with_victims + list(members(among & ~self.nodes))

    def _try(self, claim: Claim, node: int, permit: Permit) -> list[Victim] | None:
        """Doom as few as will do on one node, or none if no number will."""
        victims: list[Victim] = []
        lacking = self._lacking(claim, node)
        for victim in self._by_card(node) if claim.shape.gpus else self._on_node.get(node, ()):
            if not lacking:
                break
            if victim.container.attempt not in self._doomed and permit(victim):
                self._doom(victim)
                victims.append(victim)
                lacking = self._lacking(claim, node)
        if lacking:
            self._spare(victims)
            return None
        for victim in victims[-2::-1]:  # a later, larger one may have made it needless
            self._spare([victim])
            if self._lacking(claim, node):
                self._doom(victim)
            else:
                victims.remove(victim)
        return victims

    def _by_card(self, node: int) -> Sequence[Victim]:
        """Those who share a card go together, or what their queue can spare would free none."""
        victims, staying = self._on_node.get(node, ()), list(self._staying(node))
        if not any(each.share_mib for each in staying):
            return victims
        takeable = {victim.container.attempt for victim in victims}
        holders = Counter(index for each in staying for index in each.gpus)
        stuck = {index for each in staying if each.attempt not in takeable for index in each.gpus}
        place = {
            each.attempt: min((index in stuck, holders[index], index) for index in each.gpus)
            for each in staying
            if each.gpus
        }
        return sorted(victims, key=lambda victim: place.get(victim.container.attempt, (math.inf,)))

    def _staying(self, node: int) -> Iterator[ContainerView]:
        yield from (c for c in self._sites[node].containers if c.attempt not in self._doomed)
        yield from self._promised[node]

    def _lacking(self, claim: Claim, node: int) -> bool:
        site, shape = self._sites[node], claim.shape
        room = plus(site.free, self._freed[node])
        if not site.would_hold(shape.amounts, shape.gpus, room, self._staying(node)):
            return True
        barrier = self._board.limits.barrier(claim)
        return bool(barrier and barrier.reason.code is Code.QUEUE_MAXIMUM)

    def _doom(self, victim: Victim) -> None:
        self._doomed.add(victim.container.attempt)
        self._count(victim, -1)

    def _spare(self, victims: Sequence[Victim]) -> None:
        for victim in victims:
            self._doomed.remove(victim.container.attempt)
            self._count(victim, 1)

    def _count(self, victim: Victim, jobs: int) -> None:
        self._board.limits.count(victim.holding, victim.amounts, jobs)
        for node in victim.nodes:
            self._freed[node] = plus(self._freed[node], vector(victim.container.booked), -jobs)

    def _order(self, victim: Victim) -> tuple[float, ...]:
        """Those already warned, then borrowers, then low priorities, then the newest."""
        container = victim.container
        return (
            not container.stopping,
            container.attempt not in self._noticed,
            not victim.borrows,
            victim.holding.group.priority,
            -container.started_at,
            -container.attempt,
        )

    def _cost(self, victims: Sequence[Victim]) -> tuple[int, float]:
        """Jobs that lose room they had a right to ask for, then the work that is thrown away."""
        now = self._board.now
        return (
            sum(not victim.borrows for victim in victims),
            sum((1 + now - each.container.started_at) * each.amounts[0] for each in victims),
        )

    def _borrows(self, holding: Holding) -> bool:
        return bool(self._sheet.partition) and not holding.group.needs.label
