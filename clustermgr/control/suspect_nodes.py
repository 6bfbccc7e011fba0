"""Setting aside a node on which jobs fail that then succeed elsewhere."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from clustermgr.control import membership
from clustermgr.core.states import Ending, NodeState
from clustermgr.core.units import format_duration
from jobs.lifecycle.containers import Live
from jobs.models import Attempt, Container
from nodes import clock
from nodes.models import Node

FAILURES = 3  # fewer could be chance
SET_ASIDE = timedelta(minutes=10)


def review(node: Node, exited: Collection[Live]) -> None:
    """Learn from the containers that have just exited on a node. Most tell nothing."""
    telling = {
        live.attempt_id: live for live in exited if live.retries_used or node.suspect_failures
    }
    if not telling:
        return
    succeeded = Attempt.objects.filter(pk__in=telling, succeeded=True)
    winners = {telling[pk].job_id: telling[pk] for pk in succeeded.values_list("pk", flat=True)}
    if winners and node.suspect_failures:
        _acquit(node)
    for suspect, failures in _failures_elsewhere(node, winners).items():
        _accuse(suspect, failures)


def _failures_elsewhere(node: Node, winners: dict[int, Live]) -> dict[int, dict[int, datetime]]:
    """By node and job, when it failed there."""
    failed = Container.objects.filter(
        attempt__application__in=winners, attempt__succeeded=False, ending=Ending.EXITED
    ).exclude(exit_code=0)
    rows = failed.values_list("node", "attempt__application", "attempt__number", "ended_at")
    failures: defaultdict[int, dict[int, datetime]] = defaultdict(dict)
    for node_id, job_id, number, ended_at in rows:
        winner = winners[job_id]
        # Before a `retry` by hand, the owner may well have mended the job itself.
        is_own_retry = number >= winner.attempt_number - winner.retries_used
        if node_id != node.pk and is_own_retry and ended_at:
            failures[node_id][job_id] = ended_at
    return failures


def _accuse(node_id: int, failures: dict[int, datetime]) -> None:
    node = Node.objects.get(pk=node_id)
    later = node.containers.filter(ended_at__gt=min(failures.values()))
    if node.state != NodeState.RUNNING or later.filter(attempt__succeeded=True).exists():
        return
    with membership.changing(node) as locked:
        locked.suspect_failures += len(failures)
        if locked.suspect_failures >= FAILURES and locked.state == NodeState.RUNNING:
            locked.set_aside_until = clock.now() + SET_ASIDE
            locked.set_aside_reason = (
                f"{locked.suspect_failures:,} jobs that failed here then succeeded elsewhere, and "
                f"none has succeeded here since. It is set aside for "
                f"{format_duration(SET_ASIDE.total_seconds())}, or until "
                f"`clustermgr nodes resume {node.name}`."
            )
            membership.settle(locked)


def _acquit(node: Node) -> None:
    with membership.changing(node) as locked:
        if locked.suspect_failures >= FAILURES:
            locked.set_aside_until = None  # its next sync settles its state
        locked.suspect_failures = 0
