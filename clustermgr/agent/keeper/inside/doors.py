"""Handing a tunnel's socket from one process to the next, with the call that it answers."""

import array  # noqa: F401  (the socket module may load it on first use, too late for a starter)
import os
import socket
from contextlib import suppress

from msgspec import msgpack

from clustermgr.agent.keeper.wire import READ_BYTES, UNREADABLE, frame
from clustermgr.core.frames import Frame, Problem, pack
from clustermgr.core.messages import Call

NAME = "keeper.door"
ENDED = "The job has ended."


def hand_over(door: socket.socket, call: Call, tunnel: socket.socket) -> None:
    """Raises OSError."""
    socket.send_fds(door, [msgpack.encode(call)], [tunnel.fileno()])


def take(door: socket.socket) -> tuple[Call, socket.socket] | None:
    try:
        payload, descriptors, _, _ = socket.recv_fds(door, READ_BYTES, 1)
    except OSError:
        return None
    if not descriptors:  # we are out of them, and the tunnel is cut
        return None
    os.set_inheritable(descriptors[0], False)
    tunnel = socket.socket(fileno=descriptors[0])
    try:
        return msgpack.decode(payload, type=Call), tunnel
    except UNREADABLE as error:
        turn_away(tunnel, f"This job's keeper is older than its agent, and says: {error}.")
        return None


def turn_away(tunnel: socket.socket, message: str, *, passing: bool = False) -> None:
    with tunnel, suppress(OSError):
        tunnel.send(frame(pack(Frame.PROBLEM, Problem(message, passing))), socket.MSG_DONTWAIT)
