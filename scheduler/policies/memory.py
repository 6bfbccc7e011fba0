"""What one pass hands to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from scheduler.policies.balance_sheet import QueueTree
from scheduler.policies.node_index import NodeIndex
from scheduler.policies.plans import Placement, Preemption
from scheduler.policies.shapes import Shapes


class Reservation(Struct, frozen=True):
    """Room that is kept for one of a group's jobs, which is served first until it starts."""

    group: int
    partition: str
    nodes: tuple[int, ...]  # none: it waits for room under its queue's maximum
    chosen_at: float
    preempts_at: float | None = None  # set if preemption is to make the room


class Cache:
    """Saves time, and changes no result."""

    def __init__(self) -> None:
        self.index = NodeIndex()
        self.shapes = Shapes(self.index)
        self.tree: QueueTree | None = None


@dataclass(frozen=True)
class PreemptionMemory:
    next_round: float = 0
    notices: Sequence[Preemption] = ()
    noticed_at: Mapping[int, float] = field(default_factory=dict)  # by attempt
    starved_since: Mapping[tuple[str, ...], float] = field(default_factory=dict)
    observed: Mapping[int, int] = field(default_factory=dict)  # would-be victims, by waiting group


@dataclass(frozen=True)
class Memory:
    reservations: Sequence[Reservation] = ()
    preemption: PreemptionMemory = PreemptionMemory()
    cache: Cache = field(default_factory=Cache, compare=False)
    awaited: Sequence[Placement] = ()  # to be made once the preemptible jobs in the way have ended
