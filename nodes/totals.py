"""How much a set of nodes has, and how much of it is booked."""

from typing import Any, NamedTuple

from django.db.models import Count, QuerySet, Sum

from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState
from nodes.models import Node

# The nodes whose room the queues divide.
WORKING_STATES = (NodeState.RUNNING, NodeState.DECOMMISSIONING)


class Totals(NamedTuple):
    nodes: int = 0
    capacity: Resources = Resources()
    booked: Resources = Resources()


def totals_by(column: str, nodes: QuerySet[Node]) -> dict[Any, Totals]:
    names = Resources.__struct_fields__
    sums = [Sum(f"{prefix}{name}") for prefix in ("", "booked_") for name in names]
    return {
        value: Totals(count, Resources(*map(int, amounts[:3])), Resources(*map(int, amounts[3:])))
        for value, count, *amounts in nodes.values_list(column).annotate(Count("pk"), *sums)
    }
