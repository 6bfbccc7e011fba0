"""How much a set of nodes has, and how much of it is booked."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import Case, Count, F, Q, QuerySet, Sum, When
from django.db.models.functions import Greatest

from clustermgr.core.resources import Resources
from clustermgr.core.states import ACTIVE_NODE_STATES, NodeState
from nodes.models import Node

# The nodes whose room the queues divide.
WORKING_STATES = (NodeState.RUNNING, NodeState.DECOMMISSIONING)
# Not heard from lately, and not yet LOST.
IS_SILENT = Q(silent_since__isnull=False, state__in=ACTIVE_NODE_STATES)


class Totals(NamedTuple):
    """What is booked never passes the capacity."""

    nodes: int = 0
    capacity: Resources = Resources()
    booked: Resources = Resources()
    out_of_service: Resources = Resources()  # booked besides, on unhealthy, stopped or lost nodes
    silent: int = 0


def totals_by(column: str, nodes: QuerySet[Node]) -> dict[Any, Totals]:
    names, working = Resources.__struct_fields__, Q(state__in=WORKING_STATES)
    sums = [
        *(Sum(_size(name), filter=working, default=0) for name in names),
        *(Sum(f"booked_{name}", filter=working, default=0) for name in names),
        *(Sum(f"booked_{name}", filter=~working, default=0) for name in names),
    ]
    named = {f"sum_{place}": each for place, each in enumerate(sums)}
    rows = nodes.values_list(column).annotate(
        count=Count("pk"), silent=Count("pk", filter=IS_SILENT), **named
    )
    return {
        value: Totals(count, _three(amounts), _three(amounts[3:]), _three(amounts[6:]), silent)
        for value, count, silent, *amounts in rows
    }


def _three(amounts: Sequence[int]) -> Resources:
    return Resources(*map(int, amounts[:3]))


def _size(name: str) -> Case:
    """A node that was shrunk counts for at least what runs on it; one that drains, for no more."""
    booked = F(f"booked_{name}")
    return Case(When(state=NodeState.RUNNING, then=Greatest(name, booked)), default=booked)
