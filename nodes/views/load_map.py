"""Every node at a glance: a cell each, or a cell for each run of neighbours on a large cluster."""

import math
from collections import Counter
from typing import NamedTuple
from urllib.parse import quote

from django.db.models import Case, F, FloatField, QuerySet, Value, When
from django.db.models.functions import Cast, Coalesce, Greatest, NullIf
from django.urls import reverse

from clustermgr.core.states import NodeState
from nodes.models import Node
from nodes.totals import IS_SILENT

MAX_CELLS = 600
_LEVELS = 4


class Cell(NamedTuple):
    css: str
    url: str
    words: str


class LoadMap(NamedTuple):
    cells: list[Cell]
    nodes_per_cell: int


def share_booked(resource: str) -> Coalesce:
    share = Cast(F(f"booked_{resource}"), FloatField()) / NullIf(F(resource), 0)
    return Coalesce(share, 0.0, output_field=FloatField())


def load_map(nodes: QuerySet[Node]) -> LoadMap:
    load = Greatest(*map(share_booked, ("cpus", "memory_mib", "gpus")))
    shown_state = Case(When(IS_SILENT, then=Value("SILENT")), default="state")
    rows = list(nodes.order_by("name").values_list("name", shown_state, load))
    size = math.ceil(len(rows) / MAX_CELLS) or 1
    # Reversing a route for each cell would take longer than all the rest.
    node_page, list_page = reverse("node", args=["-"]).removesuffix("-"), reverse("nodes")
    cells = []
    for start in range(0, len(rows), size):
        names, states, loads = zip(*rows[start : start + size], strict=True)
        mean = sum(loads) / len(loads)
        troubles = Counter(state for state in states if state != NodeState.RUNNING)
        css = f"is-{troubles.most_common(1)[0][0].lower()}" if troubles else f"load-{_level(mean)}"
        if size == 1:
            url, words = node_page + quote(names[0]), f"{names[0]}: {states[0].lower()}"
        else:
            url = f"{list_page}?after={quote(rows[start - 1][0]) if start else ''}#nodes"
            counts = ", ".join(f"{n} {state.lower()}" for state, n in Counter(states).items())
            words = f"{names[0]} to {names[-1]}: {counts}"
        cells.append(Cell(css, url, f"{words}, {mean:.0%} booked"))
    return LoadMap(cells, size)


def _level(load: float) -> int:
    """Only an idle node looks empty, and only a full one looks full."""
    return _LEVELS if load >= 1 else min(_LEVELS - 1, math.ceil(load * (_LEVELS - 1)))
