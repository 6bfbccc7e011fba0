"""One command or one connection in a job, served by a fork of the starter."""

import os
import signal
import socket
import time
from contextlib import suppress
from select import POLLIN, POLLOUT
from typing import Protocol

from clustermgr.agent.keeper.inside.doors import ENDED
from clustermgr.agent.keeper.inside.peer import Peer
from clustermgr.agent.keeper.waiting import ChildAlarm, wait
from clustermgr.core import processes
from clustermgr.core.frames import Frame, Open

HANG_UP_SECONDS = 1.0  # once the job has ended, between SIGHUP and SIGKILL


class Target(Protocol):
    """What a tunnel leads to. It sends its own frames."""

    @property
    def takes_input(self) -> bool: ...

    def open(self, request: Open) -> None: ...

    def hear(self, kind: int, data: memoryview) -> None: ...

    def wants(self) -> dict[int, int]: ...

    def serve(self, ready: dict[int, int]) -> None: ...

    def reaped(self, pid: int, status: int) -> None: ...

    def hang_up(self) -> None:
        """The tunnel is over."""


class Visit:
    """The starter closes the lifeline when the job ends, and we shut it when the tunnel does."""

    def __init__(self, peer: Peer, target: Target, lifeline: socket.socket) -> None:
        self._peer, self._target, self._lifeline = peer, target, lifeline
        self._alarm = ChildAlarm()
        self._is_open = False
        processes.adopt_orphans("clustermgr-exec")

    def run(self) -> None:
        if self._serve_the_tunnel():
            self._target.hang_up()
            self._peer.close()
            self._lifeline.shutdown(socket.SHUT_WR)
            # What it left, such as an editor's server, may run for as long as the job does.
            while self._reap() and self._lifeline.fileno() not in self._wait({}):
                pass
        self._end_descendants()
        if not self._peer.is_gone:
            self._peer.refuse(ENDED)
            self._flush()

    def _serve_the_tunnel(self) -> bool:
        """Return False if the job ends first."""
        peer, target = self._peer, self._target
        while not peer.is_gone:
            is_busy = self._is_open and not peer.has_had_the_last
            wanted = target.wants() if is_busy else {}
            wanted[peer.descriptor] = peer.wants(frames=not is_busy or target.takes_input)
            ready = self._wait(wanted)
            if self._alarm.descriptor in ready:
                self._reap()
            for kind, data in peer.serve(ready.get(peer.descriptor, 0)):
                self._hear(kind, data)
            if self._is_open and not peer.has_had_the_last:
                target.serve(ready)
            if self._lifeline.fileno() in ready:
                return False
        return True

    def _hear(self, kind: int, data: memoryview) -> None:
        if self._peer.has_had_the_last:
            return
        if self._is_open:
            self._target.hear(kind, data)
        elif kind != Frame.OPEN:
            self._peer.refuse("A tunnel's first frame must be OPEN.")
        elif request := self._peer.read(data, Open):
            self._is_open = True
            self._target.open(request)

    def _wait(self, wanted: dict[int, int]) -> dict[int, int]:
        ready = wait(
            wanted | dict.fromkeys((self._alarm.descriptor, self._lifeline.fileno()), POLLIN)
        )
        self._alarm.clear(ready)
        return ready

    def _reap(self) -> bool:
        """Return whether any child is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                self._target.reaped(*ended)
            return True
        return False

    def _end_descendants(self) -> None:
        number, kill_at = signal.SIGHUP, time.monotonic() + HANG_UP_SECONDS
        while self._reap():
            if number is signal.SIGHUP or time.monotonic() > kill_at:
                processes.send_signal(processes.Table().descendants(os.getpid()), number)
                number = signal.SIGKILL
            time.sleep(0.02 if time.monotonic() < kill_at + HANG_UP_SECONDS else 1)

    def _flush(self) -> None:
        peer, deadline = self._peer, time.monotonic() + HANG_UP_SECONDS
        while peer.is_congested and time.monotonic() < deadline:
            peer.serve(wait({peer.descriptor: POLLOUT}, deadline).get(peer.descriptor, 0))
