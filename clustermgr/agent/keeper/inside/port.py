"""A connection to a port on the job's loopback."""

import socket
from contextlib import suppress
from select import POLLIN, POLLOUT

from clustermgr.agent.keeper.inside.peer import BULK_BYTES, Inlet, Peer
from clustermgr.core.frames import Exit, Frame, Open, Ready

CONNECT_SECONDS = 5
_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))


class Port:
    def __init__(self, peer: Peer, number: int) -> None:
        self._peer, self._number = peer, number
        self._input_has_ended = self._is_shut = self._output_has_ended = False

    @property
    def takes_input(self) -> bool:
        return not self._inlet.unwritten

    def open(self, request: Open) -> None:
        try:
            self._socket = _connect(self._number)
        except ConnectionRefusedError:
            self._peer.refuse(f"Nothing in the job listens on port {self._number}.")
        except (OSError, OverflowError) as error:
            self._peer.refuse(f"Cannot connect to port {self._number} in the job: {error}.")
        else:
            self._inlet = Inlet(self._socket.fileno())
            self._peer.send(Frame.READY, Ready())

    def hear(self, kind: int, data: memoryview) -> None:
        if kind == Frame.INPUT:
            self._inlet.write(data)
        self._input_has_ended |= kind == Frame.END_OF_INPUT

    def wants(self) -> dict[int, int]:
        reads = not (self._output_has_ended or self._peer.is_congested)
        events = POLLIN * reads | POLLOUT * (not self.takes_input)
        return {self._socket.fileno(): events} if events else {}

    def serve(self, ready: dict[int, int]) -> None:
        self._inlet.write()
        if self._input_has_ended and self.takes_input and not self._is_shut:
            self._is_shut = True
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
        if ready.get(self._socket.fileno(), 0) & ~POLLOUT and not self._output_has_ended:
            self._pass_on()
        if self._is_shut and self._output_has_ended:
            self._peer.send_last(Frame.EXIT, Exit())

    def reaped(self, pid: int, status: int) -> None:
        """It starts nothing."""

    def hang_up(self) -> None:
        """Our exit closes the connection."""

    def _pass_on(self) -> None:
        try:
            data = self._socket.recv(BULK_BYTES)
        except BlockingIOError:
            return
        except OSError:  # reset, so that it reads no more either
            data, self._is_shut = b"", True
        self._output_has_ended = not data
        self._peer.send(Frame.OUTPUT if data else Frame.END_OF_OUTPUT, data)


def _connect(port: int) -> socket.socket:
    """Raises the first address's error."""
    errors = []
    for family, address in _LOOPBACKS:
        try:
            connection = socket.socket(family)
            connection.settimeout(CONNECT_SECONDS)
            connection.connect((address, port))
        except OSError as error:
            errors.append(error)
        else:
            connection.settimeout(0)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return connection
    raise errors[0]
