"""A node's life: joining, changing state, draining, getting lost and being removed."""

import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy
from datetime import datetime

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import F, Q, QuerySet

from clustermgr.accounts import audit, bootstrap, tokens
from clustermgr.accounts.models import Token
from clustermgr.accounts.permissions import require_administrator
from clustermgr.core.errors import BadInput, NotFound, Refused
from clustermgr.core.messages import Gpu, JoinReply, JoinRequest, Report
from clustermgr.core.resources import Resources
from clustermgr.core.states import ACTIVE_NODE_STATES, Ending, NodeState
from clustermgr.core.units import format_duration
from clustermgr.web import topics
from jobs.lifecycle import reports, requests
from jobs.lifecycle.containers import clusters_of, live_containers
from jobs.lifecycle.ledger import Ledger, open_ledger
from jobs.models import Attempt, Container, Stop
from jobs.models.attempts import ContainerQuerySet
from nodes import clock
from nodes.models import THIS_TRANSACTION, Installation, Node, NodeLabel

log = logging.getLogger(__name__)
_NODE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,254}")
# In these states the agent is not there to be asked, or has not yet cleaned up.
ABSENT_STATES = (NodeState.NEW, NodeState.LOST, NodeState.REBOOTED, NodeState.SHUTDOWN)
_ADMINISTERED = (
    *("label", "resized", "cpus", "memory_mib", "gpus", "retired"),
    *("drained_at", "drain_reason", "drain_deadline", "set_aside_until", "withheld_gpus"),
)


def join(request: JoinRequest, code: Token | None = None) -> JoinReply:
    """Give an agent its own token. A machine that joins again keeps its node's history."""
    if not _NODE_NAME.fullmatch(request.name) or not re.fullmatch(r"[\w-]{1,64}", request.instance):
        raise BadInput(f'"{request.name}" cannot name a node. Use letters, digits and . _ - @.')
    with transaction.atomic():
        node, _ = Node.objects.select_for_update(no_key=True).get_or_create(name=request.name)
        if code:
            _refuse_if_removed_since(code, request)
        is_other_machine = node.instance not in ("", request.instance)
        if is_other_machine and not node.retired and not _may_replace(node, code):
            raise Refused(
                f'Another agent is already the node "{node.name}". Start this one with --name, '
                f"or run `clustermgr nodes remove {node.name}` and join with a new code."
            )
        as_it_was = copy(node)  # its containers ended when it was last heard
        if node.token:
            tokens.revoke(node.token)
        if node.retired:
            node.retired, node.drained_at, node.facts_json = False, None, None
        node.token, secret = tokens.issue(Token.Kind.NODE, name=node.name)
        node.instance = request.instance
        mark_heard(node, Installation.load())
        enter(node, NodeState.NEW)
        node.save()
    if is_other_machine:
        lose(as_it_was, live_on(node), f"{node.name} was replaced by a new agent")
    return JoinReply(node.name, secret)


_GONE_STATES = (NodeState.LOST, NodeState.SHUTDOWN)


def _may_replace(node: Node, code: Token | None) -> bool:
    """Only `up` may, as after a restore. Whoever has a name gets its label and its users' jobs."""
    return node.state in _GONE_STATES and (code is None or code.name == bootstrap.JOIN_NAME)


def _refuse_if_removed_since(code: Token, request: JoinRequest) -> None:
    """A systemd unit keeps the code that it was given, and offers it at every restart."""
    same = Q(name=request.name) | Q(instance=request.instance)
    if node := Node.objects.filter(same, retired=True, state_since__gte=code.created_at).first():
        raise Refused(
            f'The node "{node.name}" was removed after this join code was made. To bring it back, '
            "use a new line from `clustermgr nodes add`. `clustermgr down` ends its jobs."
        )


def mark_heard(node: Node, installation: Installation) -> None:
    node.heard_at = clock.now()
    node.heard_at_listening_seconds = installation.listening_seconds
    if node.silent_since:
        node.silent_since = None
        topics.notify(scheduler=True)


def enter(node: Node, state: NodeState) -> None:
    """Change the state of a locked node, which the caller saves."""
    if node.state != state:
        log.info("Node %s went from %s to %s", node.name, node.state, state)
        node.state, node.state_since = state, clock.now()
        topics.notify(scheduler=True)


def wake(node: Node) -> None:
    """Have a locked node's waiting sync answered at once. The caller saves the node."""
    node.version += 1
    topics.notify([topics.node(node.pk)])


def settle(node: Node) -> None:
    """Give a locked node whose agent is there the state that its facts call for."""
    is_set_aside = node.set_aside_until is not None and node.set_aside_until > clock.now()
    node.health_report = node.status.problem or (node.set_aside_reason if is_set_aside else "")
    if node.drained_at:
        busy = live_on(node).exists()
        enter(node, NodeState.DECOMMISSIONING if busy else NodeState.DECOMMISSIONED)
    else:
        enter(node, NodeState.UNHEALTHY if node.health_report else NodeState.RUNNING)


@contextmanager
def changing(node: Node) -> Iterator[Node]:
    """The node as it is now, locked, and saved at the end."""
    with transaction.atomic():
        locked = Node.objects.select_for_update(no_key=True).get(pk=node.pk)
        yield locked
        locked.save()


@contextmanager
def _administering(node: Node, actor: User, deed: str) -> Iterator[Node]:
    require_administrator(actor, deed)
    with changing(node) as locked:
        if locked.retired:
            raise Refused(f"{node.name} was removed. `clustermgr nodes add` lets it join again.")
        with audit.changing(actor, locked, lambda row: audit.fields_of(row, *_ADMINISTERED)):
            yield locked
        if locked.state not in ABSENT_STATES and not locked.retired:
            settle(locked)
        topics.notify(scheduler=True)
    node.refresh_from_db()


def drain(node: Node, actor: User, reason: str = "", deadline: datetime | None = None) -> None:
    """Give it no new work. At the deadline, what still runs is stopped and requeued."""
    with _administering(node, actor, "drain a node") as locked:
        locked.drained_at, locked.drained_by = clock.now(), actor
        locked.drain_reason, locked.drain_deadline = reason, deadline
        wake(locked)
    _stop_work(live_on(node).filter(standby=True), f"{node.name} is draining.")


def resume(node: Node, actor: User) -> None:
    with _administering(node, actor, "resume a node") as locked:
        locked.drained_at = locked.drained_by = locked.drain_deadline = None
        locked.drain_reason, locked.set_aside_until, locked.suspect_failures = "", None, 0
        locked.withheld_gpus = {}
        wake(locked)
        if locked.state == NodeState.DECOMMISSIONED and _is_silent(locked):
            enter(locked, NodeState.SHUTDOWN)  # it may have been switched off since its drain


def drain_gpu(node: Node, actor: User, index: int, reason: str = "") -> None:
    """Give one card no new work. What runs on it goes on."""
    with _administering(node, actor, "drain a GPU") as locked:
        gpu = _gpu(locked, index)
        locked.withheld_gpus = _withheld_but(locked, gpu) | {gpu.key: reason}


def resume_gpu(node: Node, actor: User, index: int) -> None:
    with _administering(node, actor, "resume a GPU") as locked:
        gpu = _gpu(locked, index)
        if index not in locked.drained_gpus:
            raise Refused(f"GPU {index} of {node.name} is not drained.", field="gpu")
        locked.withheld_gpus = _withheld_but(locked, gpu)


def _withheld_but(node: Node, gpu: Gpu) -> dict[str, str]:
    return {key: reason for key, reason in node.withheld_gpus.items() if key not in gpu.keys}


def _gpu(node: Node, index: int) -> Gpu:
    if node.facts and node.facts.picks_gpus:
        raise Refused(f"The {node.facts.kind} {node.name} picks its own GPUs.", field="gpu")
    gpus = {gpu.index: gpu for gpu in (node.facts.gpus if node.facts else ())}
    if index not in gpus:
        has = f"Its GPUs are {', '.join(map(str, gpus))}." if gpus else "It lists none."
        raise NotFound(f"{node.name} has no GPU {index}. {has}", field="gpu")
    return gpus[index]


def _is_silent(node: Node) -> bool:
    return node.heard_at_listening_seconds < _silent_if_heard_before(Installation.load())


def _silent_if_heard_before(installation: Installation) -> float:
    return installation.listening_seconds - 3 * installation.heartbeat_seconds


def set_label(node: Node, actor: User, label: NodeLabel | str | None) -> None:
    with _administering(node, actor, "label a node") as locked:
        if isinstance(label, str):
            locked.label = NodeLabel.objects.filter(name=label).first()
            if label and locked.label is None:
                raise NotFound(f'There is no label "{label}". Add it first.', field="label")
        else:
            locked.label = label


def resize(node: Node, actor: User, size: Resources | None) -> None:
    """Override the size that the agent reports, or with None go back to it."""
    with _administering(node, actor, "resize a node") as locked:
        locked.resized = size is not None
        size = size or (locked.facts.capacity if locked.facts else Resources())
        locked.cpus, locked.memory_mib, locked.gpus = size.cpus, size.memory_mib, size.gpus


def remove(node: Node, actor: User) -> None:
    """Retire a node and revoke its token. Its agent could then no longer be told to stop jobs."""
    with _administering(node, actor, "remove a node") as locked:
        if locked.state not in _GONE_STATES and live_on(locked).exists():
            raise Refused(
                f"{node.name} still runs jobs. Run `clustermgr nodes drain {node.name}` first, "
                "with --deadline to stop them."
            )
        if locked.token:
            tokens.revoke(locked.token)
        locked.retired, locked.label = True, None
        enter(locked, NodeState.DECOMMISSIONED)
        locked.state_since = clock.now()  # even if it was drained: join codes are held to this
    lose(node, live_on(node), f"{node.name} was removed")


def live_on(node: Node) -> ContainerQuerySet:
    return Container.objects.filter(node=node, ended_at=None)


def lose(node: Node, containers: QuerySet[Container], cause: str) -> None:
    """Record containers as lost, since no report of their end will come."""
    lose_ids(node, list(containers.values_list("pk", flat=True)), cause)


def lose_ids(node: Node, ids: Collection[int], cause: str) -> None:
    if ids:
        with open_ledger(clusters_of(ids)) as ledger:
            record_lost(ledger, node, ids, cause)


def record_lost(ledger: Ledger, node: Node, ids: Collection[int], cause: str) -> None:
    """Those of them whose job clusters the ledger holds."""
    live = live_containers(node, ids)
    if ours := [pk for pk, each in live.items() if each.cluster_id in ledger.clusters]:
        lost = [Report(pk, ending=Ending.LOST, message=cause) for pk in ours]
        reports.record(ledger, node, live, lost)
        ledger.tell(node.pk)


def sweep() -> None:
    """Act on what time alone brings about. Each step can be repeated, or cut short, safely."""
    installation = Installation.load()
    _mark_silent(_silent_if_heard_before(installation))
    last_heard = installation.listening_seconds - settings.NODE_TIMEOUT_SECONDS
    busy = Container.objects.filter(ended_at=None).values("node")
    is_silent = Q(heard_at_listening_seconds__lt=last_heard) & (
        Q(state__in=[*ACTIVE_NODE_STATES, NodeState.REBOOTED])
        | Q(state=NodeState.SHUTDOWN, pk__in=busy)
    )
    for node in Node.objects.filter(is_silent):
        with changing(node) as locked:
            if locked.heard_at_listening_seconds < last_heard:
                enter(locked, NodeState.LOST)

    now = clock.now()
    for node in Node.objects.filter(
        Q(state=NodeState.LOST, pk__in=busy) | Q(state=NodeState.DECOMMISSIONING)
    ):
        if node.state == NodeState.LOST:
            _give_up_on(node)
        elif node.drain_deadline and node.drain_deadline <= now:
            _stop_work(live_on(node), f"{node.name} reached the deadline of its drain.")


@transaction.atomic
def _mark_silent(heard_before: float) -> None:
    """Long before it is LOST, a node that has died stops looking healthy and getting work."""
    silent = Node.objects.active().filter(
        silent_since=None, heard_at_listening_seconds__lt=heard_before
    )
    # One that is locked is being heard or booked, and the next sweep will see it.
    ids = list(silent.select_for_update(no_key=True, skip_locked=True).values_list("pk", flat=True))
    if ids:
        nodes = Node.objects.filter(pk__in=ids)
        nodes.update(silent_since=F("heard_at"), changed_in=THIS_TRANSACTION)
        topics.notify(scheduler=True)


@transaction.atomic
def _give_up_on(node: Node) -> None:
    """End a LOST node's containers, but for those that wait for the node or for a person."""
    containers = live_on(node).select_related("attempt__application__group")
    goes_on = node.facts is not None and node.facts.outlives_agent
    ids = [
        container.pk
        for container in containers
        if container.attempt.stop >= Stop.HOLD
        or (container.attempt.application.group.needs.requeue and not goes_on)
    ]
    silence = format_duration(settings.NODE_TIMEOUT_SECONDS)
    lose_ids(node, ids, f"{node.name} was silent for {silence}")
    # Only now is the node's row locked. If it came back meanwhile, its containers live on.
    if not Node.objects.filter(pk=node.pk, state=NodeState.LOST).exists():
        transaction.set_rollback(True)


def _stop_work(containers: QuerySet[Container], reason: str) -> None:
    ids = list(containers.filter(attempt__stop__lt=Stop.PREEMPT).values_list("pk", flat=True))
    if ids:
        with open_ledger(clusters_of(ids), specs=False) as ledger:
            attempts = Attempt.objects.filter(containers__in=ids)
            requests.stop(ledger, attempts, Stop.PREEMPT, reason)
