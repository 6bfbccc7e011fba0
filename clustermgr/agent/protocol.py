"""The agent's side of `sync`: what to send and when, and what a reply means.

It does no I/O and reads no clock, so that simulations drive the same code as real nodes. The
caller sends what `requests` gives, and hands each one back to `answered` or `failed`. At most
two are out at a time: one that waits for the server's news, and one that carries ours.
"""

import math
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from clustermgr.agent.executor import Orders, Start
from clustermgr.agent.link import TooLarge
from clustermgr.agent.replies import PartReply
from clustermgr.agent.unsent import Unsent
from clustermgr.core.messages import (
    PROTOCOL,
    Desired,
    NodeFacts,
    NodeStatus,
    OutputPiece,
    Report,
    SyncReply,
    SyncRequest,
)
from clustermgr.core.states import Ending

# News that frees no slot waits this long for more: a commit per report is what slows a flood.
BATCH_SECONDS = 0.06
FLOOD_SECONDS = 0.15
OUTPUT_SECONDS = 0.2
UNRECORDED_SECONDS = 0.5  # for a busy job cluster to come free
FIRST_RETRY_SECONDS = 0.1
LONGEST_RETRY_SECONDS = 3.0
# Even a server that never makes a wait last is not called more often than this for nothing.
IDLE_WAIT_SECONDS = 0.1
# A very short job has ended by then, and a new wait would only have held up its report.
FIRST_REPORT_SECONDS = 0.025
# After a partition, TCP can hold a wait back for as long again. A report then stands in for it.
OVERDUE_HEARTBEATS = 1.5
CALL_MEMORY_SECONDS = 120.0  # longer than any reply that repeats a call can be on its way


class _Held(Struct):
    """A container that this node knows of."""

    report: Report | None = None
    desired: Desired | None = None  # as the executor last heard it
    stale: bool = False  # the server no longer wants it, and it is being stopped


class Protocol:
    def __init__(self, instance: str) -> None:
        self.instance = instance
        self.epoch, self.version = "", 0
        self.heartbeat_seconds = 10.0
        self.held: dict[int, _Held] = {}
        self._forgotten: set[int] = set()  # at this version, whose replies may yet be repeated
        self._standbys: set[int] = set()  # not yet started
        self._unsent = Unsent()
        self._calls: dict[str, float] = {}  # when each was first heard
        self._failed_at = math.inf  # the first of the reports that have failed in a row
        self._cannot_report = ""  # why, if they fail while our waits pass
        self._facts: NodeFacts | None = None
        self._status: NodeStatus | None = None
        self._facts_unsent = self._status_unsent = False
        self._greeted = False
        self._report_out = self._wait_out = False
        self._report_at = self._answered_at = math.inf
        self._reported_at = self._wait_at = self._retry_at = -math.inf
        self._retry_seconds = FIRST_RETRY_SECONDS

    def describe(self, facts: NodeFacts, status: NodeStatus, now: float) -> None:
        """Take the node's latest facts and status. Nothing is sent before the first call."""
        before = self._status or NodeStatus()
        if facts != self._facts:
            self._facts, self._facts_unsent = facts, True
            self._report_by(now)
        if _bears_on_placement(status) != _bears_on_placement(before):
            self._report_by(now)
        if now - self._answered_at > OVERDUE_HEARTBEATS * self.heartbeat_seconds:
            self._report_by(now)
        self._unsent.add_samples(status.samples)
        self._status, self._status_unsent = replace(status, samples=[]), True

    def heard(self, reports: Iterable[Report], output: Iterable[OutputPiece], now: float) -> None:
        """Take the executor's news."""
        for piece in output:
            self._unsent.add_output(piece)
            self._report_by(max(now + BATCH_SECONDS, self._reported_at + OUTPUT_SECONDS))
        any_ended = False
        for report in reports:
            self.held.setdefault(report.container, _Held()).report = report
            self._unsent.add_report(report)
            self._report_by(now + BATCH_SECONDS)
            any_ended = any_ended or report.ending is not None
            if report.started_at or report.ending:
                self._standbys.discard(report.container)
        if any_ended:
            # With standbys the slot is busy again already. Without, it idles until we report.
            self._report_by(self._reported_at + BATCH_SECONDS if self._standbys else now)

    @property
    def due_at(self) -> float:
        """When `requests` will next have something, if nothing happens until then."""
        return min(self._next_report_at, self._next_wait_at)

    def requests(self, now: float, wall_clock: float) -> list[SyncRequest]:
        """The requests to send now. `now` is any steady clock; reports use `wall_clock`."""
        due = []
        if now >= self._next_report_at:
            due.append(self._report(wall_clock))
            self._report_out, self._report_at, self._reported_at = True, math.inf, now
        if now >= self._next_wait_at:
            due.append(self._request(wall_clock, wait=True))
            self._wait_out, self._wait_at = True, now + IDLE_WAIT_SECONDS
        return due

    def farewell(self, wall_clock: float) -> SyncRequest:
        request = self._report(wall_clock)
        request.leaving = True
        return request

    def answered(self, request: SyncRequest, reply: SyncReply | None, now: float) -> Orders:
        """The server has recorded the request. A wait that timed out has no reply."""
        self._retry_seconds, self._retry_at = FIRST_RETRY_SECONDS, -math.inf
        self._answered_at = now
        orders = Orders()
        if request.wait:
            self._wait_out = False
            if reply and (reply.epoch, reply.version) != (request.epoch, request.version):
                self._wait_at = now
        else:
            self._report_out, self._greeted = False, True
            self._failed_at, self._cannot_report = math.inf, ""
            unrecorded = set(reply.unrecorded if reply else ())
            orders.delivered = self._unsent.recorded(request, but=unrecorded)
            if unrecorded:
                self._report_by(now + UNRECORDED_SECONDS)
            if self._unsent.has_more:
                self._report_by(now)
        if reply and self._is_current(request, reply):
            self._apply(reply, orders, now)
        if orders.starts:
            self._wait_at = now + FIRST_REPORT_SECONDS
        return orders

    def failed(self, request: SyncRequest, now: float, error: Exception | None = None) -> None:
        """The request may or may not have arrived. All that it said will be said again."""
        if request.wait:
            self._wait_out = False
        else:
            self._report_out = False
            self._report_by(now)
            if self._failed_at < self._answered_at < self._reported_at:
                self._cannot_report = f"Its agent's reports do not arrive. {error or ''}".strip()
            self._failed_at = min(self._failed_at, now)
        self._facts_unsent |= request.facts is not None
        self._status_unsent |= request.status is not None
        samples = request.status.samples if request.status else []
        if not isinstance(error, TooLarge):
            self._unsent.add_samples(samples)
        elif not samples:  # or doing without them may be enough
            self._unsent.refused_for_size(request, error.url)
        self._retry_at = now + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, LONGEST_RETRY_SECONDS)

    @property
    def _next_report_at(self) -> float:
        if self._report_out or self._facts is None:
            return math.inf
        return max(self._report_at, self._retry_at)

    @property
    def _next_wait_at(self) -> float:
        if self._wait_out or not self._greeted:
            return math.inf
        # In a flood the replies to our reports bring the news, and a wait would only double it.
        flood_until = self._reported_at + FLOOD_SECONDS if self._standbys else -math.inf
        return max(self._wait_at, self._retry_at, flood_until)

    def _report_by(self, moment: float) -> None:
        self._report_at = min(self._report_at, moment)

    def _request(self, wall_clock: float, *, wait: bool = False) -> SyncRequest:
        status = self._status if self._status_unsent or self._cannot_report else None
        self._status_unsent = False
        if status and self._cannot_report and wait:  # a report that arrives takes it back
            status = replace(status, problem=self._cannot_report)
        if status and self._unsent.samples:
            status, self._unsent.samples = replace(status, samples=self._unsent.samples), []
        return SyncRequest(
            protocol=PROTOCOL,
            instance=self.instance,
            sent_at=wall_clock,
            epoch=self.epoch,
            version=self.version,
            holding=list(self.held),
            status=status,
            wait=wait,
            resends=True,
        )

    def _report(self, wall_clock: float) -> SyncRequest:
        request = self._request(wall_clock)
        if self._facts_unsent:
            request.facts, self._facts_unsent = self._facts, False
        self._unsent.fill(request)
        return request

    def _is_current(self, request: SyncRequest, reply: SyncReply) -> bool:
        if reply.epoch == self.epoch:
            return reply.version >= self.version
        # Epochs have no order. But this one is newer if we already knew ours when we asked.
        return request.epoch == self.epoch

    def _apply(self, reply: SyncReply, orders: Orders, now: float) -> None:
        if (reply.epoch, reply.version) != (self.epoch, self.version):
            self._forgotten.clear()
        self.epoch, self.version = reply.epoch, reply.version
        self.heartbeat_seconds = reply.heartbeat_seconds
        if reply.send_facts:
            self._facts_unsent = True
            self._report_by(max(now, self._reported_at + BATCH_SECONDS))
        desired = {entry.container: entry for entry in reply.desired}
        for launch in reply.launches:
            container = launch.container
            if not self._is_new(container, desired):
                continue
            wanted = desired[container]
            if wanted.stop:
                self.heard([Report(container, ending=Ending.NEVER_STARTED)], (), now)
                continue
            self.held[container] = _Held(
                desired=Desired(container, time_limit_seconds=wanted.time_limit_seconds)
            )
            orders.starts.append(
                Start(launch, reply.clusters[launch.cluster], wanted.time_limit_seconds)
            )
            if launch.standby:
                self._standbys.add(container)
        for container, cause in reply.unreadable.items() if isinstance(reply, PartReply) else ():
            if self._is_new(container, desired):
                self.heard([Report(container, ending=Ending.CANNOT_START, message=cause)], (), now)
        for container, held in list(self.held.items()):
            self._reconcile(container, held, desired.get(container), orders, now)
        if reply.calls:
            orders.calls = [call for call in reply.calls if call.id not in self._calls]
            recent = {key: at for key, at in self._calls.items() if at > now - CALL_MEMORY_SECONDS}
            self._calls = {call.id: now for call in reply.calls} | recent

    def _is_new(self, container: int, desired: dict[int, Desired]) -> bool:
        return container in desired and not (container in self.held or container in self._forgotten)

    def _reconcile(
        self, container: int, held: _Held, wanted: Desired | None, orders: Orders, now: float
    ) -> None:
        ended = held.report is not None and held.report.ending is not None
        if wanted is None and ended:
            del self.held[container]
            self._unsent.forget(container)
            self._forgotten.add(container)
            orders.forget.append(container)
            if held.stale:
                self._report_by(now)  # the server gives no work until it hears that this is gone
        elif wanted is None and not held.stale:
            held.stale = True
            orders.changes.append(Desired(container, stop=True))
        elif wanted and not ended and _asks_for_more(wanted, held.desired):
            held.desired = wanted
            orders.changes.append(wanted)


def _bears_on_placement(status: NodeStatus) -> object:
    return status.problem, status.outside, {gpu.index for gpu in status.gpus if gpu.problem}


def _asks_for_more(wanted: Desired, known: Desired | None) -> bool:
    return (
        known is None
        or wanted.stop != known.stop
        or wanted.time_limit_seconds != known.time_limit_seconds
        or wanted.signals != known.signals
        or wanted.idle_seconds != known.idle_seconds
        or wanted.stop_kind != known.stop_kind
        or wanted.stop_in_seconds != known.stop_in_seconds
    )
