"""The clock that nodes are timed against. It runs only while a server is listening.

With the wall clock, a server that was down for an hour would find every node LOST on its return.
It is wound from PostgreSQL's time, as the servers' own clocks may disagree.
"""

from datetime import datetime

from django.conf import settings
from django.db import transaction

from clustermgr.web import queries
from nodes.models import Installation, Node

TICK_SECONDS = min(10.0, settings.NODE_TIMEOUT_SECONDS / 10)
SHORTEST_HEARTBEAT_SECONDS = 15
LONGEST_HEARTBEAT_SECONDS = 55  # a wait lasts this long, and proxies give up after a minute
HEARTBEATS_PER_SECOND = 50


def now() -> datetime:
    return queries.run("SELECT clock_timestamp()", ())[0][0]


@transaction.atomic
def tick() -> None:
    """Say that a server is listening now. Any number of servers may."""
    installation, _ = Installation.objects.select_for_update().get_or_create(pk=1)
    moment = now()
    gap = (moment - installation.listened_at).total_seconds()
    if gap > 3 * TICK_SECONDS:
        installation.listening_since = moment
    else:
        installation.listening_seconds += max(gap, 0)
    installation.listened_at = moment
    installation.heartbeat_seconds = heartbeat_seconds(Node.objects.active().count())
    installation.save()


def heartbeat_seconds(node_count: int) -> float:
    """Longer on larger clusters, and always several to a time-out."""
    wanted = max(SHORTEST_HEARTBEAT_SECONDS, node_count / HEARTBEATS_PER_SECOND)
    return min(wanted, LONGEST_HEARTBEAT_SECONDS, settings.NODE_TIMEOUT_SECONDS / 5)
