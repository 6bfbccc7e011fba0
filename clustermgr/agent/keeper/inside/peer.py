"""A tunnel's socket, and the input that has come through it. Nothing here ever waits."""

import fcntl
import os
import socket
import struct
import termios
from contextlib import suppress
from select import POLLERR, POLLHUP, POLLIN, POLLOUT
from typing import TypeVar

import msgspec
from msgspec import Struct

from clustermgr.agent.keeper.wire import UNREADABLE, Channel
from clustermgr.core.frames import Frame, Problem, Window, pack

BULK_BYTES = 256 * 1024

T = TypeVar("T")


class _AsItIs:
    def decode(self, payload: bytearray, /) -> bytearray:
        return payload


class Peer:
    def __init__(self, tunnel: socket.socket) -> None:
        tunnel.setblocking(False)
        self._channel = Channel(tunnel, _AsItIs(), BULK_BYTES)
        self.descriptor = tunnel.fileno()
        self.is_gone = self.has_had_the_last = False

    @property
    def is_congested(self) -> bool:
        return bool(self._channel.unsent)

    def wants(self, *, frames: bool) -> int:
        return POLLIN * (frames or self.has_had_the_last) | POLLOUT * self.is_congested

    def serve(self, events: int) -> list[tuple[int, memoryview]]:
        """The kind and data of each frame that has come."""
        if events & POLLOUT:
            self._flush()
        try:
            frames = self._channel.receive() if events & POLLIN else []
        except EOFError:
            frames, self.is_gone = [], True
        if events & (POLLHUP | POLLERR) and not events & POLLIN:
            self.is_gone = True
        if self.has_had_the_last:  # still read, or the agent's writes would fail before it has
            return []
        return [(frame[0], memoryview(frame)[1:]) for frame in frames if frame]

    def read(self, data: memoryview, kind: type[T]) -> T | None:
        """None: it cannot be read, and the client has been told."""
        try:
            return msgspec.json.decode(data, type=kind)
        except UNREADABLE as error:
            self.refuse(f"The node cannot read the client's {kind.__name__}: {error}.")
            return None

    def send(self, kind: Frame, data: bytes | Struct = b"") -> None:
        if not self.has_had_the_last:
            self._channel.send_encoded(pack(kind, data))

    def send_last(self, kind: Frame, data: Struct) -> None:
        self.send(kind, data)
        self.has_had_the_last = True
        self._flush()

    def refuse(self, message: str) -> None:
        self.send_last(Frame.PROBLEM, Problem(message))

    def close(self) -> None:
        self._channel.socket.close()

    def _flush(self) -> None:
        self._channel.flush()
        if self.has_had_the_last and not self.is_congested:
            with suppress(OSError):
                self._channel.socket.shutdown(socket.SHUT_WR)


class Inlet:
    """Input on its way to a descriptor. While any is left, take no more."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor, self.unwritten = descriptor, bytearray()

    def write(self, data: bytes | memoryview = b"") -> None:
        self.unwritten += data
        try:
            while self.unwritten:
                del self.unwritten[: os.write(self.descriptor, self.unwritten)]
        except BlockingIOError:
            pass
        except OSError:  # nothing reads it any more
            self.unwritten.clear()


def resize(terminal: int, window: Window) -> None:
    rows, columns = (max(0, min(size, 0xFFFF)) for size in (window.rows, window.columns))
    with suppress(OSError):
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
