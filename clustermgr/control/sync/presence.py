"""What hearing from an agent means for its node."""

from datetime import timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from clustermgr.control import membership, sql
from clustermgr.control.sync.desired import Work
from clustermgr.core.messages import NodeFacts, SyncRequest
from clustermgr.core.states import NodeState
from clustermgr.web import topics
from jobs import sql as jobs_sql
from nodes import clock
from nodes.models import Installation, Node, NodeLabel

REPLAY_SECONDS = 120  # a larger step back is the agent's clock being set
STUCK_SECONDS = 60  # a working agent says something of a new container within a second
SET_ASIDE = timedelta(minutes=1)


class Gone(NamedTuple):
    ids: list[int]
    cause: str


def without_stale_parts(node: Node, request: SyncRequest) -> SyncRequest:
    if request.facts and request.facts.boot_id == node.previous_boot_id != "":
        # It was sent before the reboot. Believing it would look like another one.
        request = replace(request, facts=None)
    if request.wait and 0 <= node.status_sent_at - request.sent_at < REPLAY_SECONDS:
        # A wait is read again when it wakes, by when its status may be out of date.
        request = replace(request, status=None)
    return request


def unconfirmed(
    node: Node, request: SyncRequest, work: Work, installation: Installation
) -> Gone | None:
    """The live containers that the node cannot be running, and must not start."""
    holding = set(request.holding)
    unknown = [container for container in work.containers if container.id not in holding]
    if _has_rebooted(node, request.facts):
        gone = Gone([each.id for each in unknown], f"{node.name} rebooted")
    elif request.epoch not in ("", installation.epoch):
        # Even one that never started by our records may have run since the backup was made.
        gone = Gone([each.id for each in unknown], f"{node.name} did not have it after a restore")
    else:
        sent = [each.id for each in unknown if each.node_version <= request.version]
        gone = Gone(sent, f"{node.name} has no record of it")
    return gone if gone.ids else None


def beyond_its_abilities(node: Node, request: SyncRequest, work: Work) -> Gone | None:
    """The containers that were placed here before the agent was replaced by an older one."""
    has = set(node.facts.abilities if node.facts else ())
    groups = {pk for pk, needs in work.needs.items() if not has.issuperset(needs.abilities)}
    if not groups:
        return None
    holding = set(request.holding)
    ids = [c.id for c in work.containers if c.group_id in groups and c.id not in holding]
    return Gone(ids, f"the agent of {node.name} is too old to run it") if ids else None


def stuck_reports(request: SyncRequest, work: Work) -> str | None:
    """A 1.0.0 agent resends for ever what a proxy refuses, while its waits fetch more work."""
    if request.resends or not request.wait:
        return None
    overdue = {
        each.id for each in work.containers if (each.unreported_seconds or 0) > STUCK_SECONDS
    }
    if overdue.isdisjoint(request.holding):
        return None
    return (
        "Its agent's reports do not arrive. Upgrade the agent or, if a proxy is in front of the "
        "server, raise its limit on bodies (client_max_body_size in nginx)."
    )


def hear(node: Node, request: SyncRequest, installation: Installation, fault: str | None) -> Node:
    """Note that the node is there, with what it says of itself."""
    if _is_routine(node, request, fault) and _hear_running(node, request, installation):
        return node
    with membership.changing(node) as node:
        rebooted = _has_rebooted(node, request.facts)
        membership.mark_heard(node, installation)
        _take_news(node, request, fault)
        if node.retired:
            return node
        if request.leaving:
            membership.enter(node, NodeState.SHUTDOWN)
        elif rebooted:
            membership.enter(node, NodeState.REBOOTED)
            membership.wake(node)
        elif node.state == NodeState.SHUTDOWN and not request.facts:
            pass  # a request that was already on its way when the agent left
        elif node.state in membership.ABSENT_STATES and not _is_ready(node, request):
            membership.enter(node, NodeState.NEW)
        else:
            membership.settle(node)
    return node


def _is_routine(node: Node, request: SyncRequest, fault: str | None) -> bool:
    """Whether it leaves a RUNNING node as it is."""
    is_healthy = not (fault or (request.status and request.status.problem))
    return node.state == NodeState.RUNNING and is_healthy and not (request.facts or request.leaving)


def _hear_running(node: Node, request: SyncRequest, installation: Installation) -> bool:
    """Return False if the node has changed since it was read."""
    # A busy node syncs many times a second. Its row need not be written as often.
    unheard = installation.listening_seconds - node.heard_at_listening_seconds
    is_fresh = unheard < installation.heartbeat_seconds / 2
    if is_fresh and not request.status and not node.silent_since:
        return True
    heard = jobs_sql.run(
        sql.HEAR_RUNNING_NODE,
        node=node.pk,
        listening_seconds=installation.listening_seconds,
        status=jobs_sql.as_json(request.status) if request.status else None,
        sent_at=request.sent_at,
        read_status_sent_at=node.status_sent_at,
    )
    return bool(heard)


def _has_rebooted(node: Node, facts: NodeFacts | None) -> bool:
    return facts is not None and node.facts is not None and facts.boot_id != node.facts.boot_id


def _is_ready(node: Node, request: SyncRequest) -> bool:
    """A node that returns gets no work while containers that we gave up on take its room."""
    dead = {report.container for report in request.reports if report.ending}
    held = set(request.holding) - dead
    live = membership.live_on(node).values_list("pk", flat=True)
    return node.facts_json is not None and not (held and held - set(live))


def _take_news(node: Node, request: SyncRequest, fault: str | None) -> None:
    if facts := request.facts:
        if facts.label and node.facts_json is None:
            label = NodeLabel(name=facts.label)
            label.clean_fields()
            node.label = NodeLabel.objects.get_or_create(name=label.name)[0]
        if node.facts and _has_rebooted(node, facts):
            node.previous_boot_id = node.facts.boot_id[:64]
        if not node.resized:
            size = facts.capacity
            node.cpus, node.memory_mib, node.gpus = size.cpus, size.memory_mib, size.gpus
        node.facts_json, node.facts = msgspec.to_builtins(facts), facts
        topics.notify(scheduler=True)
    if status := request.status:
        node.status_sent_at = request.sent_at
        node.status_json, node.status = msgspec.to_builtins(status), status
    if fault:
        node.set_aside_until = clock.now() + SET_ASIDE
        node.set_aside_reason = fault
