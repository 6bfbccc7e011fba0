"""Sets of nodes as integers, in which bit N stands for the node with id N.

Intersecting two sets of 10,000 nodes then takes under a microsecond, so no pass walks the nodes.
"""

from collections.abc import Iterable, Iterator

from scheduler.policies.snapshot import Vector

NodeSet = int


def set_of(nodes: Iterable[int]) -> NodeSet:
    found = 0
    for node in nodes:
        found |= 1 << node
    return found


def members(nodes: NodeSet) -> Iterator[int]:
    """Lowest id first."""
    while nodes:
        rest = nodes & (nodes - 1)
        yield (nodes ^ rest).bit_length() - 1
        nodes = rest


def lowest(nodes: NodeSet) -> int:
    return (nodes & -nodes).bit_length() - 1


class Nodes:
    """A set of nodes for callers outside this package."""

    def __init__(self, nodes: NodeSet) -> None:
        self._nodes = nodes

    def __contains__(self, node: object) -> bool:
        return isinstance(node, int) and bool(self._nodes >> node & 1)


class Levels:
    """A whole number for each node, which finds all the nodes that have at least so much.

    It keeps one set per binary digit, and compares every node at once, digit by digit.
    """

    def __init__(self) -> None:
        self._amounts: dict[int, int] = {}
        self._with_digit: list[NodeSet] = []
        self._answers: dict[int, NodeSet] = {}

    def set(self, node: int, amount: int) -> None:
        if amount < 0:
            amount = 0
        changed = amount ^ self._amounts.get(node, 0)
        if not changed:
            return
        self._amounts[node] = amount
        self._answers.clear()
        with_digit, bit = self._with_digit, 1 << node
        while len(with_digit) < changed.bit_length():
            with_digit.append(0)
        while changed:
            digit = changed.bit_length() - 1
            with_digit[digit] ^= bit
            changed ^= 1 << digit

    def at_least(self, amount: int) -> NodeSet:
        """For an amount above 0."""
        found = self._answers.get(amount)
        if found is None:
            found = self._answers[amount] = self._compare(amount)
        return found

    def _compare(self, amount: int) -> NodeSet:
        with_digit = self._with_digit
        if amount.bit_length() > len(with_digit):
            return 0
        first = lowest(amount)
        found = with_digit[first]
        for digit in range(first + 1, len(with_digit)):
            if amount >> digit & 1:
                found &= with_digit[digit]
            else:
                found |= with_digit[digit]
        return found


class Rooms:
    """An amount of each resource for each node."""

    def __init__(self) -> None:
        self._cpus, self._memory, self._gpus = Levels(), Levels(), Levels()
        self._unread: dict[int, Vector] = {}  # a node often changes many times between questions

    def set(self, node: int, room: Vector) -> None:
        self._unread[node] = room

    def _catch_up(self) -> None:
        while self._unread:
            node, (cpus, memory, gpus) = self._unread.popitem()
            self._cpus.set(node, int(cpus))
            self._memory.set(node, int(memory))
            self._gpus.set(node, int(gpus))

    def fitting(self, request: Vector, among: NodeSet) -> NodeSet:
        if self._unread:
            self._catch_up()
        cpus, memory, gpus = request
        if cpus:
            among &= self._cpus.at_least(int(cpus))
        if memory and among:
            among &= self._memory.at_least(int(memory))
        if gpus and among:
            among &= self._gpus.at_least(int(gpus))
        return among

    def short_of(self, request: Vector, among: NodeSet) -> tuple[int, ...]:
        """The resources, by their place, of which any of these nodes has too little."""
        self._catch_up()
        levels = self._cpus, self._memory, self._gpus
        return tuple(
            r
            for r, amount in enumerate(request)
            if amount and among & ~levels[r].at_least(int(amount))
        )
