"""Planning for thousands of alike job clusters at the cost of a few.

Job clusters that hold nothing, and differ only in their age, are served in that order. If one of
them gets nothing from a plan, neither would those behind it, and for the same reason. So a plan
is shown the front of each line, and the next one as a stand-in for all the rest. If the stand-in
does get something, more are shown and the plan is made again.
"""

import dataclasses
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, count
from operator import attrgetter

from msgspec.structs import replace

from scheduler.policies.memory import Memory
from scheduler.policies.planner import Plan
from scheduler.policies.plans import Code
from scheduler.policies.snapshot import GroupView, Snapshot

# A longer line can change who else is served. After so many plans all lines grow, to end that.
PLANS_BEFORE_ALL_GROW = 3
_AGE = attrgetter("cluster")


class Line:
    def __init__(self) -> None:
        self.members: list[GroupView] = []  # oldest first
        self.waiting = 0  # jobs
        self.shown = 0  # how many go into a plan as themselves

    @property
    def stand_in(self) -> GroupView | None:
        """None if it would stand only for itself."""
        return self.members[self.shown] if self.shown + 1 < len(self.members) else None

    @property
    def hidden(self) -> list[GroupView]:
        return self.members[self.shown + 1 :]

    def place_of(self, group: GroupView) -> int:
        return bisect_left(self.members, group.cluster, key=_AGE)

    def views(self) -> list[GroupView]:
        if (stand_in := self.stand_in) is None:
            return self.members
        front = self.members[: self.shown]
        behind = self.waiting - sum([group.waiting for group in front])
        return [*front, replace(stand_in, waiting=behind)]


class Backlog:
    """Takes only a group in which all of its job cluster's jobs wait, and none has failed."""

    def __init__(self) -> None:
        self._lines: dict[object, Line] = {}
        self._members: dict[int, tuple[GroupView, Line]] = {}

    def __iter__(self) -> Iterator[Line]:
        return iter(self._lines.values())

    def line_of(self, group_id: int) -> Line | None:
        return self._members[group_id][1] if group_id in self._members else None

    def add(self, group: GroupView) -> None:
        line = self._lines.setdefault(_kind(group), Line())
        line.members.insert(line.place_of(group), group)
        line.waiting += group.waiting
        self._members[group.id] = group, line

    def discard(self, group_id: int) -> None:
        if group_id in self._members:
            group, line = self._members.pop(group_id)
            del line.members[line.place_of(group)]
            line.waiting -= group.waiting
            if not line.members:
                del self._lines[_kind(group)]

    def plan(
        self, others: Snapshot, memory: Memory, make_plan: Callable[[Snapshot, Memory], Plan]
    ) -> Plan:
        """A plan for these groups and the snapshot's. The hidden get no reason of their own."""
        for line in self:
            line.shown //= 2
        for group_id in _remembered(memory):
            if group_id in self._members:
                group, line = self._members[group_id]
                line.shown = max(line.shown, line.place_of(group) + 1)
        for plans in count(1):
            groups = [*others.groups, *chain.from_iterable([line.views() for line in self])]
            plan = make_plan(replace(others, groups=groups), memory)
            if refill := self._as_refill(plan):
                return refill
            if not self._show_more(plan):
                break
            for line in self if plans >= PLANS_BEFORE_ALL_GROW else ():
                line.shown = 4 * line.shown + 1
            others = replace(others, changed_nodes=())
            memory = dataclasses.replace(memory, cache=plan.memory.cache)
        return plan

    def _as_refill(self, plan: Plan) -> Plan | None:
        """The plan stands if its one job is a stand-in's, and leaves no room for another like it.

        That is how a busy cluster mostly goes on, and it halves the time to refill a slot.
        """
        if len(plan.placements) != 1 or plan.standbys or any(_remembered(plan.memory)):
            return None
        line = self.line_of(plan.placements[0].group)
        served = line.stand_in if line else None
        if not (line and served and served.id == plan.placements[0].group):
            return None
        reasons = dict(plan.reasons)
        if reasons[served.id].code is not Code.NO_ROOM or reasons[served.id].expected_start:
            return None
        line.shown += 1
        reasons[line.members[line.shown].id] = reasons[served.id]
        if served.waiting == 1:
            del reasons[served.id]
        return replace(plan, reasons=reasons)

    def _show_more(self, plan: Plan) -> bool:
        """Return whether any stand-in got something."""
        served = Counter(chain((each.group for each in plan.placements), _remembered(plan.memory)))
        found = False
        for group_id, jobs in served.items():
            line = self.line_of(group_id)
            if line and line.stand_in and line.stand_in.id == group_id:
                line.shown, found = 2 * line.shown + jobs, True
        return found


def _kind(group: GroupView) -> object:
    return group.queue, group.user, group.account, group.priority, group.needs, group.request


def _remembered(memory: Memory) -> Iterable[int]:
    """The groups for which a plan has made or kept room."""
    reserved = (each.group for each in memory.reservations)
    return chain(reserved, (each.group for each in memory.awaited), memory.preemption.observed)
