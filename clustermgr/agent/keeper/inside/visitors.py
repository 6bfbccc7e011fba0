"""The starter's view of all who are inside its job."""

import math
import os
import signal
import socket
import traceback
from select import POLLIN
from typing import NoReturn

from clustermgr.agent.keeper.inside import doors
from clustermgr.agent.keeper.inside.command import Command
from clustermgr.agent.keeper.inside.peer import Peer
from clustermgr.agent.keeper.inside.port import Port
from clustermgr.agent.keeper.inside.terminal import Terminal, exit_of
from clustermgr.agent.keeper.inside.visit import Target, Visit
from clustermgr.agent.keeper.wire import Program
from clustermgr.core.frames import Purpose
from clustermgr.core.messages import Call

MOST_AT_ONCE = 200


class Visitors:
    def __init__(self, door: socket.socket, job: Program, account_shell: str) -> None:
        self.door, self._job, self._account_shell = door, job, account_shell
        self.terminal = Terminal() if job.interactive else None
        self.forks: set[int] = set()
        self._lifelines: dict[int, socket.socket] = {}  # by the fork's pid
        self._connected: set[int] = set()  # the lifelines of those whose tunnels are open
        self._has_ended = False

    @property
    def count(self) -> int:
        return len(self._connected) + (self.terminal.attached if self.terminal else 0)

    @property
    def due_at(self) -> float:
        return self.terminal.due_at if self.terminal else math.inf

    def wants(self) -> dict[int, int]:
        wanted = dict.fromkeys((self.door.fileno(), *self._connected), POLLIN)
        return wanted | self.terminal.wants() if self.terminal else wanted

    def serve(self, ready: dict[int, int]) -> None:
        self._connected.difference_update(ready)
        if self.terminal:
            self.terminal.serve(ready)
        if self.door.fileno() in ready and (arrival := doors.take(self.door)):
            self._admit(*arrival)

    def reaped(self, fork: int) -> None:
        self.forks.remove(fork)
        self._cut(fork)

    def job_exited(self, status: int) -> None:
        self._has_ended = True
        for fork in self.forks:
            self._cut(fork)
        if self.terminal:
            self.terminal.exited(exit_of(status))

    def close(self) -> None:
        for fork in self.forks:
            self._cut(fork)
        if self.terminal:
            self.terminal.close()

    def _cut(self, fork: int) -> None:
        if lifeline := self._lifelines.pop(fork, None):
            self._connected.discard(lifeline.fileno())
            lifeline.close()

    def _admit(self, call: Call, tunnel: socket.socket) -> None:
        if self.count >= MOST_AT_ONCE:
            doors.turn_away(tunnel, f"A job takes at most {MOST_AT_ONCE} connections at once.")
        elif call.purpose is Purpose.ATTACH and self.terminal:
            self.terminal.attach(tunnel)
        elif call.purpose is Purpose.ATTACH:
            doors.turn_away(tunnel, "The job has no terminal. `clustermgr exec` opens one in it.")
        elif self._has_ended:
            doors.turn_away(tunnel, doors.ENDED)
        else:
            try:
                self._fork(call, tunnel)
            except OSError as error:
                doors.turn_away(tunnel, f"Cannot start a process in the job: {error.strerror}.")

    def _fork(self, call: Call, tunnel: socket.socket) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            if not (pid := os.fork()):
                self._become_visit(call, tunnel, theirs)
        tunnel.close()
        self.forks.add(pid)
        self._lifelines[pid] = ours
        self._connected.add(ours.fileno())

    def _become_visit(self, call: Call, tunnel: socket.socket, lifeline: socket.socket) -> NoReturn:
        try:
            signal.set_wakeup_fd(-1)
            low, high = sorted((tunnel.fileno(), lifeline.fileno()))
            os.closerange(3, low)
            os.closerange(low + 1, high)
            os.closerange(high + 1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
            peer = Peer(tunnel)
            target: Target = (
                Port(peer, call.port or 0)
                if call.purpose is Purpose.FORWARD
                else Command(peer, self._job, self._account_shell)
            )
            Visit(peer, target, lifeline).run()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
