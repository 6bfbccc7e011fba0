"""How much a set of nodes has, and how much of it is booked."""

from typing import Any, NamedTuple

from django.db.models import Case, Count, F, Q, QuerySet, Sum, When
from django.db.models.functions import Greatest

from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from nodes.models import Node

# The nodes whose room the queues divide.
WORKING_STATES = (NodeState.RUNNING, NodeState.DECOMMISSIONING)


class Totals(NamedTuple):
    """What is booked never passes the capacity."""

    nodes: int = 0
    capacity: Resources = Resources()
    booked: Resources = Resources()
    out_of_service: Resources = Resources()  # booked besides, on unhealthy, stopped or lost nodes


def totals_by(column: str, nodes: QuerySet[Node]) -> dict[Any, Totals]:
    names, working = Resources.__struct_fields__, Q(state__in=WORKING_STATES)
    sums = [
        *(Sum(_size(name), filter=working, default=0) for name in names),
        *(Sum(f"booked_{name}", filter=working, default=0) for name in names),
        *(Sum(f"booked_{name}", filter=~working, default=0) for name in names),
    ]
    named = {f"sum_{place}": each for place, each in enumerate(sums)}
    return {
        value: Totals(count, *(Resources(*map(int, amounts[at : at + 3])) for at in (0, 3, 6)))
        for value, count, *amounts in nodes.values_list(column).annotate(Count("pk"), **named)
    }


def _size(name: str) -> Case:
    """A node that was shrunk counts for at least what runs on it; one that drains, for no more."""
    booked = F(f"booked_{name}")
    return Case(When(state=NodeState.RUNNING, then=Greatest(name, booked)), default=booked)
