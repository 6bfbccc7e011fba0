"""The server's side of the agent protocol in `clustermgr.core.messages`.

intake      reports and output are recorded
presence    the node's facts, health and state follow from being heard
desired     the reply: what the node should be running
"""

from clustermgr.control import membership
from clustermgr.control.sync import desired, intake, presence
from clustermgr.core.errors import Refused
from clustermgr.core.messages import PROTOCOL, SyncReply, SyncRequest
from clustermgr.core.states import NodeState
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
    installation = Installation.load()
    fault = intake.record(node, request)
    work = desired.read(node)
    if gone := presence.unconfirmed(node, request, work, installation):
        membership.lose_ids(node, gone.ids, gone.cause)
        work = desired.read(node)
    node = presence.hear(node, request, installation, fault)
    if gone := presence.beyond_its_abilities(node, request, work):
        membership.lose_ids(node, gone.ids, gone.cause)
        work = desired.read(node)
    reply = desired.reply(node, work, request, installation)
    reply.send_facts = node.facts_json is None or node.state == NodeState.SHUTDOWN
    return reply


def can_wait(request: SyncRequest, reply: SyncReply) -> bool:
    """Whether the agent asked to wait for news, and this reply has none."""
    is_old_news = (reply.epoch, reply.version) == (request.epoch, request.version)
    return (
        request.wait and is_old_news and not (request.reports or request.output or reply.send_facts)
    )
