"""Whether a caller may go into a job, and calling its node when one does."""

from datetime import timedelta
from typing import NamedTuple

import msgspec
from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import F, QuerySet
from django.db.models.functions import Now

from clustermgr.accounts.permissions import may_see_private
from clustermgr.core.abilities import Ability
from clustermgr.core.errors import BadInput, Forbidden, Refused, Unreachable
from clustermgr.core.frames import Purpose
from clustermgr.core.messages import Call
from clustermgr.core.states import ENDED_STATES, NodeState, State
from clustermgr.tunnels.models import Entry, PendingCall
from clustermgr.web import topics
from jobs.models import Application, Container
from nodes.models import Node

CALL_SECONDS = 30
LISTED_ENTRIES = 1000


class Visit(NamedTuple):
    """What a client has been allowed to open."""

    user: User
    job: Application
    container: Container
    purpose: Purpose
    port: int | None


def allow(user: User, job: Application, purpose: Purpose, rank: int, port: int | None) -> Visit:
    if not may_see_private(user, job.cluster.owner_id):
        raise Forbidden("Only its owner and administrators may go into a job.")
    if (purpose is Purpose.FORWARD) != (port is not None):
        raise BadInput("Give a port to forward, and none otherwise.", field="port")
    needs = job.group.needs
    if purpose is Purpose.ATTACH and not needs.interactive:
        raise Refused(
            f"Job {job.job_id} has no terminal. `clustermgr exec {job.job_id}` opens a shell in it."
        )
    if rank >= needs.nodes:
        raise BadInput(f"Job {job.job_id} has ranks 0 to {needs.nodes - 1} only.", field="rank")
    live = Container.objects.filter(attempt__application=job, rank=rank, ended_at=None)
    container = live.select_related("node", "attempt").first()
    if container is None or job.state != State.RUNNING:
        how = "has ended" if job.state in ENDED_STATES else "is not running"
        raise Refused(f"Job {job.job_id} {how}. `clustermgr why {job.job_id}` says more.")
    _require_tunnels(job, container.node)
    return Visit(user, job, container, purpose, port)


def _require_tunnels(job: Application, node: Node) -> None:
    if node.facts and Ability.TUNNELS not in node.facts.abilities:
        if node.facts.kind:
            raise Refused(f"Job {job.job_id} is on the {node.facts.kind} {node}, with no way in.")
        raise Refused(
            f"Job {job.job_id} runs on {node}, whose agent is {node.facts.agent_version}. "
            "Going into a job needs clustermgr 1.1 there."
        )
    if node.state in (NodeState.LOST, NodeState.SHUTDOWN):
        raise Unreachable(f"The agent of {node}, where job {job.job_id} runs, is not there now.")


@transaction.atomic
def call_node(call_id: str, visit: Visit) -> None:
    """The node's next sync tells its agent to dial this server."""
    node_id = visit.container.node_id
    call = Call(
        id=call_id,
        container=visit.container.pk,
        purpose=visit.purpose,
        port=visit.port,
        url=settings.SERVER_URL,
        pin=settings.CERTIFICATE_PIN,
    )
    Node.objects.filter(pk=node_id).update(version=F("version") + 1)
    PendingCall.objects.filter(node=node_id, expires_at__lt=Now()).delete()  # a dead server's
    PendingCall.objects.create(
        id=call_id,
        node_id=node_id,
        call_json=msgspec.to_builtins(call),
        expires_at=Now() + timedelta(seconds=CALL_SECONDS),
    )
    _record(visit)
    topics.notify([topics.node(node_id)])


def hang_up(call_id: str) -> None:
    PendingCall.objects.filter(pk=call_id).delete()


def entries(job: Application) -> list[Entry]:
    """The latest, oldest first."""
    return list(_of(job).select_related("user").order_by("-pk")[:LISTED_ENTRIES])[::-1]


def _record(visit: Visit) -> None:
    """Before the node is told, so that nobody gets in without a record."""
    same = {
        "attempt": visit.container.attempt.number,
        "rank": visit.container.rank,
        "user_id": visit.user.pk,
        "purpose": visit.purpose,
        "port": visit.port,
    }
    again = _of(visit.job).filter(**same)
    if not (visit.port and again.update(times=F("times") + 1, last_at=Now())):
        Entry.objects.create(cluster_id=visit.job.cluster_id, index=visit.job.index, **same)


def _of(job: Application) -> QuerySet[Entry]:
    return Entry.objects.filter(cluster=job.cluster_id, index=job.index)
