"""Showing a plan only the front of each line of alike job clusters changes no decision."""

import dataclasses
import random

import pytest
from msgspec.structs import replace

from scheduler.policies.backlog import Backlog
from scheduler.policies.memory import Cache, Memory
from scheduler.policies.planner import plan
from tests.scheduler.policies.model import Model
from tests.scheduler.policies.test_caps import with_random_caps
from tests.scheduler.policies.test_properties import KINDS, random_model, submit_random


class Folding:
    """Plans as the loop does, and gives the hidden groups their stand-ins' reasons."""

    def __init__(self):
        self.backlog, self.members, self.sizes = Backlog(), {}, []

    def __call__(self, snapshot, memory):
        untouched = {group.id: group for group in snapshot.groups if not group.running}
        for number in self.members.keys() | untouched.keys():
            if self.members.get(number) != untouched.get(number):
                self.backlog.discard(number)
                if number in untouched:
                    self.backlog.add(untouched[number])
        self.members = untouched
        others = replace(snapshot, groups=[group for group in snapshot.groups if group.running])
        made = self.backlog.plan(others, memory or Memory(), self.plan)
        inherited = {
            group.id: made.reasons[line.stand_in.id]
            for line in self.backlog
            for group in line.hidden
        }
        return replace(made, reasons=made.reasons | inherited)

    def plan(self, snapshot, memory):
        self.sizes.append(len(snapshot.groups))
        return plan(snapshot, memory)


def decisions(made):
    # After a refill, a line is told that there is no room even if it has just reached a limit too.
    is_refill = len(made.placements) == 1
    texts = {number: is_refill or reason.text for number, reason in made.reasons.items()}
    return made.placements, made.preemptions, made.notices, made.memory.reservations, texts


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(8))
def test_the_plan_is_the_one_that_all_the_groups_would_get(seed, kind):
    rng = random.Random(seed)
    model = random_model(rng, kind, preempts=seed % 2 == 1)
    if seed % 4 > 1:
        root = with_random_caps(rng, model.configuration.root)
        model.configuration = replace(model.configuration, root=root)
    model.grace_seconds, folding = 2, Folding()

    def both(snapshot, memory):
        whole = plan(snapshot, memory and dataclasses.replace(memory, cache=Cache()))
        folded = folding(snapshot, memory)
        assert decisions(folded) == decisions(whole)
        return folded

    model.make_plan = both
    for _ in range(25):
        sort = rng.randrange(6)
        for _ in range(rng.randint(0, 6)):
            submit_random(random.Random(seed * 6 + sort), model, preemptible=sort == 0)
        model.advance()


def test_a_freed_slot_is_refilled_without_a_look_at_the_long_line():
    model = Model()
    model.add_node(4)
    model.make_plan = folding = Folding()
    groups = [model.submit(user=f"user{number % 2}") for number in range(1000)]
    model.schedule()
    for _ in range(4):
        model.schedule()
    model.end(groups[1].runs[0])
    folding.sizes.clear()

    model.schedule()

    assert [group.id for group in groups if group.running] == [1, 3, 4, 6]
    assert folding.sizes == [3 + 2]  # one plan, of those that run and the two lines
