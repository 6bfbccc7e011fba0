"""The server's side of the agent protocol in `clustermgr.core.messages`.

intake      reports and output are recorded, going round `busy_clusters`
presence    the node's facts, health and state follow from being heard
desired     the reply: what the node should be running
"""

from msgspec.structs import replace

from clustermgr.control import membership
from clustermgr.control.sync import desired, intake, presence
from clustermgr.control.sync.busy_clusters import open_free_ledger
from clustermgr.core.errors import Refused, Unreachable
from clustermgr.core.messages import PROTOCOL, SyncReply, SyncRequest
from clustermgr.core.states import NodeState
from clustermgr.samples import recording
from nodes.models import Installation, Node


def sync(node: Node, request: SyncRequest) -> SyncReply:
    """Take in what an agent says, and answer. Any request may be repeated, or arrive late."""
    if request.protocol != PROTOCOL:
        raise Refused(
            f"This agent speaks protocol {request.protocol}, and the server {PROTOCOL}. "
            "Install the same version of clustermgr on both."
        )
    if request.instance != node.instance:
        raise Refused(f'Another agent has since joined as "{node.name}". Join with another --name.')
    request = presence.without_stale_parts(node, request)
    if (status := request.status) and status.samples:
        recording.record(node.pk, status.samples)
        request = replace(request, status=replace(status, samples=[]))
    installation = Installation.load()
    taken = intake.record(node, request)
    work = desired.read(node)
    work = _less(work, presence.unconfirmed(node, request, work, installation), node)
    fault = taken.fault or presence.stuck_reports(request, work)
    node = presence.hear(node, request, installation, fault)
    if taken.unrecorded and not request.resends:
        raise Unreachable("A job cluster is busy. Report again shortly.")
    work = _less(work, presence.beyond_its_abilities(node, request, work), node)
    reply = desired.reply(node, work, request, installation)
    reply.send_facts = node.facts_json is None or node.state == NodeState.SHUTDOWN
    reply.unrecorded = list(taken.unrecorded)
    return reply


def _less(work: desired.Work, gone: presence.Gone | None, node: Node) -> desired.Work:
    """Record them as lost. One whose job cluster is busy is not sent, and a later sync finds it."""
    if gone is None:
        return work
    with open_free_ledger(gone.ids) as ledger:
        membership.record_lost(ledger, node, gone.ids, gone.cause)
    work, ids = desired.read(node), set(gone.ids)
    work.containers = [each for each in work.containers if each.id not in ids]
    return work


def can_wait(request: SyncRequest, reply: SyncReply) -> bool:
    """Whether the agent asked to wait for news, and this reply has none."""
    is_old_news = (reply.epoch, reply.version) == (request.epoch, request.version)
    return (
        request.wait and is_old_news and not (request.reports or request.output or reply.send_facts)
    )
