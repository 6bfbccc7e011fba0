"""The agent process: it carries the protocol over HTTP, and its orders to the executor.

Other threads only wait (on the server, the executor, a health script) and post what they find.
The main thread alone touches the protocol, so nothing here needs a lock.
"""

import logging
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from clustermgr.agent.control import AGENT_LOCK
from clustermgr.agent.enrolment import Enrolment
from clustermgr.agent.executor import Executor
from clustermgr.agent.link import SYNC_SECONDS, Link, Rejected
from clustermgr.agent.protocol import Protocol
from clustermgr.core import locks
from clustermgr.core.errors import ClusterError, Refused, Unreachable
from clustermgr.core.join import JoinCode
from clustermgr.core.messages import (
    NodeFacts,
    NodeStatus,
    OutputPiece,
    Report,
    SyncReply,
    SyncRequest,
)

LONGEST_LOOK_SECONDS = 10.0  # between looks at the node's health
FAREWELL_SECONDS = 2.0
WAKE_SECONDS = 10.0  # `up` takes a main thread that sleeps far longer for frozen

logger = logging.getLogger(__name__)

MakeExecutor = Callable[[Link, str], Executor]  # from the link and the node's name


def serve(
    folder: Path, code: JoinCode | None, name: str | None, make: MakeExecutor, usual_name: str
) -> None:
    """Join if need be, then work until SIGTERM or SIGINT. Jobs keep running afterwards."""
    if (lock := locks.take(folder / AGENT_LOCK)) is None:
        raise Refused(
            f"Another agent is running on {folder.parent}. "
            "To run a second one, give it its own CLUSTERMGR_HOME and --name."
        )
    locks.sign(lock)
    enrolment = Enrolment(folder, code, name, usual_name)
    link = enrolment.link()
    while True:
        try:
            return Service(link, enrolment, make(link, enrolment.name)).run()
        except Rejected:
            if not enrolment.can_join:
                raise Refused(
                    f'The server no longer knows the node "{enrolment.name}". Join again with a '
                    "line from `clustermgr nodes add`, or end its jobs with `clustermgr down`."
                ) from None
            link = enrolment.join()


class Service:
    def __init__(self, link: Link, enrolment: Enrolment, executor: Executor) -> None:
        self._link, self._enrolment, self._executor = link, enrolment, executor
        self._protocol = Protocol(enrolment.instance)
        self._posts: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._requests: SimpleQueue[SyncRequest | None] = SimpleQueue()
        self._ending = threading.Event()
        self._connected: bool | None = None

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._posts.put(self._ending.set))
        self._executor.open(self._listen)
        try:
            for work in (self._carry, self._carry, self._look):
                threading.Thread(target=self._guarded, args=[work], daemon=True).start()
            while not self._ending.is_set():
                self._step()
            if self._connected:
                with suppress(ClusterError):
                    self._link.sync(self._protocol.farewell(time.time()), FAREWELL_SECONDS)
        finally:
            self._ending.set()
            self._requests.put(None)
            self._requests.put(None)
            self._executor.close()

    def _step(self) -> None:
        wait = self._protocol.due_at - time.monotonic()
        with suppress(Empty):
            self._posts.get(timeout=min(max(0, wait), WAKE_SECONDS))()
        for _ in range(self._posts.qsize()):
            self._posts.get()()
        for request in self._protocol.requests(time.monotonic(), time.time()):
            self._requests.put(request)

    def _listen(self, reports: Sequence[Report], output: Sequence[OutputPiece]) -> None:
        self._posts.put(partial(self._protocol.heard, reports, output, time.monotonic()))

    def _guarded(self, work: Callable[[], None]) -> None:
        """A thread that fails ends the agent: a restart costs nothing, and a limp one does."""
        try:
            work()
        except Exception as error:
            self._posts.put(partial(_raise, error))

    def _carry(self) -> None:
        while request := self._requests.get():
            timeout = SYNC_SECONDS + self._protocol.heartbeat_seconds * request.wait
            try:
                reply = self._link.sync(request, timeout)
            except Unreachable as error:
                self._posts.put(partial(self._failed, request, error))
            else:
                self._posts.put(partial(self._answered, request, reply))
        self._link.close()

    def _look(self) -> None:
        while not self._ending.is_set():
            facts, status = self._executor.facts(), self._executor.status()
            self._posts.put(partial(self._describe, facts, status))
            self._ending.wait(min(self._protocol.heartbeat_seconds, LONGEST_LOOK_SECONDS))

    def _describe(self, facts: NodeFacts, status: NodeStatus) -> None:
        self._protocol.describe(facts, status, time.monotonic())

    def _answered(self, request: SyncRequest, reply: SyncReply | None) -> None:
        if not self._connected:
            self._connected = True
            self._enrolment.confirm()
            logger.info("Node %s is connected to %s.", self._enrolment.name, self._link.url)
        if orders := self._protocol.answered(request, reply, time.monotonic()):
            self._executor.apply(orders)

    def _failed(self, request: SyncRequest, error: Unreachable) -> None:
        if self._connected is not False:
            self._connected = False
            logger.warning("%s Jobs keep running, and the agent keeps trying.", error)
        self._protocol.failed(request, time.monotonic(), error)


def _raise(error: Exception) -> None:
    raise error
