from collections import Counter

from django.conf import settings
from django.db.models import Count, F
from django.db.models.functions import Lower
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from clustermgr.accounts.access import page
from clustermgr.control import drains
from clustermgr.control.cards import cards_of
from clustermgr.core import gpu_isolation
from clustermgr.core.errors import NotFound
from clustermgr.core.states import NodeState
from clustermgr.web.tables import Sorts, filtered, table
from nodes.filters import NO_LABEL, NodeFilter
from nodes.models import Node, NodeLabel
from nodes.totals import Totals, totals_by
from nodes.views.load_map import load_map, share_booked

MAX_TILES = 24
MAX_CARDS = 64
RECENT_CONTAINERS = 10
MAX_MACHINES = 500
_SORTS: Sorts = {
    "state": F("state"),
    "label": Lower("label__name"),
    "jobs": F("container_count"),
    "cpus": share_booked("cpus"),
    "memory": share_booked("memory_mib"),
    "gpus": share_booked("gpus"),
    "heard": F("heard_at"),
}


@page(public=True)
def nodes(request: HttpRequest, state: str = "") -> HttpResponse:
    state = state.upper()
    if state and state not in NodeState.__members__:
        raise NotFound(f'"{state}" is not a node state. They are {", ".join(NodeState)}.')
    fixed = {"retired": request.GET.get("retired", "false")}
    if "node.label" in request.GET:  # YARN's spelling
        fixed["label"] = request.GET.get("node.label") or NO_LABEL
    in_any_state = filtered(NodeFilter, request, Node.objects.all(), **fixed, states="")
    counts = dict(in_any_state.values_list("state").annotate(Count("pk")))
    if state:
        fixed["states"] = state
    matching = filtered(NodeFilter, request, Node.objects.all(), **fixed)
    listed = table(matching.select_related("label"), request.GET, key="name", sorts=_SORTS)
    whole_map = load_map(matching)
    cards = [(node, card) for node, own in cards_of(listed.rows).items() for card in own]
    context = {
        "title": "Nodes of the cluster",
        "section": "nodes",
        "live": True,
        "state": state,
        "tabs": {name.value: counts.get(name, 0) for name in NodeState},
        "table": listed,
        "map": whole_map,
        "as_tiles": len(whole_map.cells) <= MAX_TILES and not listed.previous,
        "show_gpus": any(node.gpus for node in listed.rows),
        "cards": cards[:MAX_CARDS],
        "more_cards": len(cards) > MAX_CARDS,
    }
    return render(request, "nodes/nodes.html", context)


@page(public=True)
def node(request: HttpRequest, name: str) -> HttpResponse:
    node = Node.objects.select_related("label", "drained_by").named(name)
    containers = node.containers.select_related("attempt__application__cluster__owner").defer(
        "attempt__application__cluster__spec_json"
    )
    ended = containers.filter(ended_at__isnull=False).order_by("-ended_at")
    machines = node.status.machines
    context = {
        "title": f"Node {node}",
        "section": "nodes",
        "live": True,
        "node": node,
        "node_timeout_seconds": settings.NODE_TIMEOUT_SECONDS,
        "about_drain": drains.about_drain(node) if node.drained_at else None,
        "cards": cards_of([node]).get(node),
        "gpu_isolation": node.facts and gpu_isolation.summary(node.facts),
        "attributes": sorted(node.facts.attributes.items()) if node.facts else [],
        "table": table(
            containers.given_room().filter(ended_at=None), request.GET, key="-id", sorts={}
        ),
        "recent": ended.filter(started_at__isnull=False)[:RECENT_CONTAINERS],
        "machines": machines[:MAX_MACHINES],
        "machine_states": Counter(machine.state for machine in machines).most_common(),
    }
    return render(request, "nodes/node.html", context)


@page(public=True)
def labels(request: HttpRequest) -> HttpResponse:
    totals = totals_by("label", Node.objects.active())
    partitions = [
        (label, totals.get(label.pk if label else None, Totals()))
        for label in (None, *NodeLabel.objects.all())
    ]
    context = {
        "title": "Node Labels",
        "section": "labels",
        "live": True,
        "partitions": partitions,
        "show_gpus": any(each.capacity.gpus for _, each in partitions),
    }
    return render(request, "nodes/labels.html", context)
