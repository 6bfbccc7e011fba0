"""A command run in a job, with the job's folder, variables, limits and image."""

import fcntl
import os
import signal
from contextlib import suppress
from select import POLLIN, POLLOUT
from typing import Any

from msgspec.structs import replace

from clustermgr.agent.keeper import shells
from clustermgr.agent.keeper.inside.peer import BULK_BYTES, Inlet, Peer, resize
from clustermgr.agent.keeper.inside.pty import Pty
from clustermgr.agent.keeper.inside.terminal import exit_of
from clustermgr.agent.keeper.spawning import spawn
from clustermgr.agent.keeper.streams import CannotStart
from clustermgr.agent.keeper.wire import Program
from clustermgr.core.errors import BadInput
from clustermgr.core.frames import Exit, Frame, Open, Ready, Window
from clustermgr.core.signals import parse_signal, signal_number

CANNOT_RUN = 127  # as a shell
_END_OF_FILE_KEY = b"\x04"


class Command:
    def __init__(self, peer: Peer, job: Program, account_shell: str) -> None:
        self._peer, self._job, self._account_shell = peer, job, account_shell
        self._pid = 0
        self._exit: Exit | None = None
        self._pty: Pty | None = None
        self._inlet: Inlet | None = None
        self._outlets: dict[int, Frame] = {}
        self._input_has_ended = False

    @property
    def takes_input(self) -> bool:
        return not (self._inlet and self._inlet.unwritten)

    def open(self, request: Open) -> None:
        self._peer.send(Frame.READY, Ready())
        try:
            redirections = (
                self._use_terminal(request.window) if request.window else self._use_pipes()
            )
            self._pid = spawn(self._program(request), redirections, [], own_session=True)
        except (CannotStart, OSError) as failure:
            line_end = "\r\n" if request.window else "\n"
            self._peer.send(Frame.ERROR_OUTPUT, f"clustermgr: {failure}{line_end}".encode())
            self._peer.send_last(Frame.EXIT, Exit(CANNOT_RUN))
            return
        for _, theirs, _ in () if self._pty else redirections:
            os.close(theirs)

    def hear(self, kind: int, data: memoryview) -> None:
        if kind == Frame.INPUT and self._inlet:
            self._inlet.write(data)
        elif kind == Frame.END_OF_INPUT and self._pty and self._inlet:
            self._inlet.write(_END_OF_FILE_KEY)
        elif kind == Frame.END_OF_INPUT:
            self._input_has_ended = True
        elif kind == Frame.RESIZE and self._pty and (window := self._peer.read(data, Window)):
            resize(self._pty.ours, window)
        elif kind == Frame.SIGNAL:
            with suppress(BadInput):  # as sshd, which has no way to answer
                self._signal(signal_number(parse_signal(str(data, errors="replace"))))

    def wants(self) -> dict[int, int]:
        wanted = {} if self._peer.is_congested else dict.fromkeys(self._outlets, POLLIN)
        if self._inlet and self._inlet.unwritten:
            wanted[self._inlet.descriptor] = wanted.get(self._inlet.descriptor, 0) | POLLOUT
        return wanted

    def serve(self, ready: dict[int, int]) -> None:
        if self._inlet:
            self._inlet.write()
        if self._inlet and self._input_has_ended and self.takes_input:
            os.close(self._inlet.descriptor)
            self._inlet = None
        for outlet in self._outlets.keys() & ready:
            self._pass_on(outlet)
        # As with ssh, pipes are read to their end, and a terminal only until the command exits.
        if self._exit and self._pty:
            self._pass_on(self._pty.ours)
        if self._exit and (self._pty or not self._outlets):
            self._peer.send_last(Frame.EXIT, self._exit)

    def reaped(self, pid: int, status: int) -> None:
        if pid == self._pid:
            self._exit = exit_of(status)

    def hang_up(self) -> None:
        self._signal(signal.SIGHUP)
        if self._pty:
            self._pty.close()
            return
        for descriptor in (*self._outlets, *([self._inlet.descriptor] if self._inlet else ())):
            os.close(descriptor)

    def _program(self, request: Open) -> Program:
        env = self._job.env | request.env
        into_image = [] if request.outside_image else self._job.into_image
        command = request.command
        if request.through_shell or not command:
            shell = shells.IN_AN_IMAGE if into_image else [shells.usable(env, self._account_shell)]
            command = [*shell, "-c", " ".join(command)] if command else list(shell)
        return replace(self._job, command=[*into_image, *command], env=env)

    def _use_terminal(self, window: Window) -> list[tuple[Any, ...]]:
        self._pty = Pty(window)
        self._inlet, self._outlets = Inlet(self._pty.ours), {self._pty.ours: Frame.OUTPUT}
        return self._pty.redirections

    def _use_pipes(self) -> list[tuple[Any, ...]]:
        (stdin, ours_in), (ours_out, stdout), (ours_err, stderr) = (os.pipe() for _ in range(3))
        for pipe in (stdin, stdout):
            with suppress(OSError):  # larger frames cost the agent and the server less
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, BULK_BYTES)
        self._inlet = Inlet(ours_in)
        self._outlets = {ours_out: Frame.OUTPUT, ours_err: Frame.ERROR_OUTPUT}
        ends = (stdin, stdout, stderr)
        return [(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(ends)]

    def _pass_on(self, outlet: int) -> None:
        if data := self._pty.read(BULK_BYTES) if self._pty else os.read(outlet, BULK_BYTES):
            self._peer.send(self._outlets[outlet], data)
        elif not self._pty:
            os.close(outlet)
            del self._outlets[outlet]

    def _signal(self, number: int) -> None:
        if self._pid and not self._exit:
            with suppress(OSError):
                os.killpg(self._pid, number)
