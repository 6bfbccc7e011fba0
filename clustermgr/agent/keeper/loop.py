"""The keeper's main loop, and its connection to whichever agent is there."""

import math
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from msgspec import msgpack

from clustermgr.agent.keeper import journal
from clustermgr.agent.keeper.cgroups import Hierarchy
from clustermgr.agent.keeper.containers import Containers
from clustermgr.agent.keeper.events import Events
from clustermgr.agent.keeper.inside import doors
from clustermgr.agent.keeper.outbox import Outbox
from clustermgr.agent.keeper.salvage import SalvagingDecoder, Unreadable
from clustermgr.agent.keeper.wire import ABILITIES, UNREADABLE_TASK, Channel, FromKeeper, ToKeeper
from clustermgr.core.version import VERSION

FIRST_AGENT_SECONDS = 30.0
SAVE_RETRY_SECONDS = 5.0


class Keeper:
    def __init__(
        self,
        folder: Path,
        listener: socket.socket,
        door: socket.socket,
        hierarchy: Hierarchy | None,
        unreported: list[journal.Ended],
    ) -> None:
        self._folder, self._listener, self._door = folder, listener, door
        self._enforcement = f"cgroup v{hierarchy.version}" if hierarchy else "process tree"
        self._events, self._outbox = Events(), Outbox()
        for ended in unreported:
            self._outbox.restore(ended)
        self._containers = Containers(folder, self._events, hierarchy, self._outbox)
        self._agent: Channel[ToKeeper] | None = None
        self._stay_until = time.monotonic() + FIRST_AGENT_SECONDS
        self._told_to_end = False
        listener.setblocking(False)
        self._events.watch(listener.fileno(), self._accept)
        door.setblocking(False)
        self._events.watch(door.fileno(), self._let_in)
        self._signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._events.watch(self._signals, self._end_everything)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGTERM, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def run(self) -> None:
        """Serve until no container is live, and there is no agent or SIGTERM has come."""
        containers, outbox = self._containers, self._outbox
        while True:
            now = time.monotonic()
            if now >= containers.check_at:
                containers.check(now)
            wake_at = containers.check_at
            # News piles up in the outbox, where it is bounded, while the agent is not reading.
            if self._agent and not self._agent.unsent:
                if now >= outbox.due_at:
                    self._tell(self._agent, outbox.take_news(now))
                wake_at = min(wake_at, outbox.due_at)
            if not containers.live and (self._told_to_end or not self._agent):
                if now >= self._stay_until and self._may_exit(now):
                    break
                wake_at = min(wake_at, self._stay_until)
            self._events.wait(None if wake_at == math.inf else max(0, wake_at - now))
        self._listener.close()
        containers.close()

    def _may_exit(self, now: float) -> bool:
        """Ends that the server has not acknowledged must be on disk first."""
        self._stay_until = now + SAVE_RETRY_SECONDS
        return self._containers.save() or self._told_to_end or not self._folder.exists()

    def _end_everything(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._signals, 64)
            self._told_to_end, self._stay_until = True, 0
            self._containers.stop_all()

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        # What the last agent sent before it died must count, or the new one would send it again.
        while self._agent and self._agent.has_news():
            self._hear()
        self._hang_up()
        connection.setblocking(False)
        self._agent = Channel(connection, SalvagingDecoder(ToKeeper, self._pass_over))
        self._stay_until = 0
        self._events.watch(connection.fileno(), self._hear)
        self._outbox.start_over()
        news = self._outbox.take_news(time.monotonic())
        news.pid, news.enforcement = os.getpid(), self._enforcement
        news.denies_devices = self._containers.denies_devices
        news.version, news.abilities = VERSION, sorted(ABILITIES)
        self._tell(self._agent, news)

    def _let_in(self) -> None:
        if arrival := doors.take(self._door):
            self._containers.let_in(*arrival)

    def _hear(self) -> None:
        try:
            for orders in self._agent.receive() if self._agent else ():
                self._containers.apply(orders)
        except EOFError:
            self._hang_up()

    def _pass_over(self, orders: ToKeeper, part: Unreadable) -> None:
        if part.field == "tasks" and part.container is not None:
            self._containers.refuse(part.container, UNREADABLE_TASK.format(part.cause))
            return
        with suppress(OSError):  # the log's disk may be full
            print(f"Part of the agent's {part.field} cannot be read: {part.cause}", file=sys.stderr)

    def _tell(self, agent: Channel[ToKeeper], news: FromKeeper) -> None:
        self._events.send(agent, msgpack.encode(news))

    def _hang_up(self) -> None:
        if self._agent:
            self._events.unwatch(self._agent.socket.fileno())
            self._agent.socket.close()
            self._agent = None
