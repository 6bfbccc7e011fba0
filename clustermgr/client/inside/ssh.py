"""An ssh server for ssh's ProxyCommand, which turns sessions and ports into tunnels.

It runs on the caller's machine and speaks only to the ssh that started it, so it has nothing to
prove or check: the tunnels carry the caller's token. Nodes need no sshd, and images nothing at all.
"""

import asyncio
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import asyncssh

from clustermgr.client.inside import console, ports
from clustermgr.client.inside.opening import Place
from clustermgr.client.inside.sessions import alongside, status_of, until_exit
from clustermgr.core.errors import ClusterError
from clustermgr.core.frames import Frame, Open, Purpose, Window, pack
from clustermgr.core.tunnel import Tunnel

FAILED = 255  # as ssh itself
QUEUED_FRAMES = 8
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_SFTP = """
for folder in /usr/lib/openssh /usr/libexec/openssh /usr/lib/ssh /usr/libexec/ssh /usr/libexec; do
    [ -x $folder/sftp-server ] && exec $folder/sftp-server
done
echo "This node has no sftp-server. Debian's package is openssh-sftp-server." >&2
exit 127
"""


async def serve(place: Place, on_failure: Callable[[ClusterError], None]) -> None:
    """On standard input and output, until ssh hangs up."""
    console.carry_bytes()
    ours, theirs = socket.socketpair()
    for copy in (_copy_input, _copy_output):
        threading.Thread(target=copy, args=(theirs,), daemon=True).start()
    with suppress(asyncssh.DisconnectError, ConnectionError):
        connection = await asyncssh.run_server(
            ours,
            server_factory=lambda: _Server(place, on_failure),
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            encryption_algs=["aes128-gcm@openssh.com", "aes128-ctr"],  # its quickest
            compression_algs=None,
            encoding=None,
            line_editor=False,
            agent_forwarding=False,
            gss_host=None,
        )
        await connection.wait_closed()


def _copy_input(sink: socket.socket) -> None:
    with suppress(OSError):
        while piece := os.read(console.STDIN, console.READ_BYTES):
            sink.sendall(piece)
        sink.shutdown(socket.SHUT_WR)


def _copy_output(source: socket.socket) -> None:
    with suppress(OSError):
        while piece := source.recv(console.READ_BYTES):
            console.write_all(console.STDOUT, piece)


class _Server(asyncssh.SSHServer):
    def __init__(self, place: Place, on_failure: Callable[[ClusterError], None]) -> None:
        self._place, self._on_failure = place, on_failure

    def begin_auth(self, username: str) -> bool:
        return False

    def session_requested(self) -> "_Session":
        return _Session(self._place)

    def connection_requested(self, dest_host: str, dest_port: int, *_: Any) -> Any:
        if dest_host not in _LOOPBACK_NAMES:
            reason = "Only the job's own localhost can be reached."
            raise asyncssh.ChannelOpenError(asyncssh.OPEN_ADMINISTRATIVELY_PROHIBITED, reason)

        async def carry(reader: Any, writer: Any) -> None:
            try:
                await ports.carry(self._place, dest_port, reader, writer)
            except ClusterError as error:
                self._on_failure(error)

        return carry


class _Session(asyncssh.SSHServerSession[bytes]):
    """A shell, a command or sftp."""

    def __init__(self, place: Place) -> None:
        self._place, self._request = place, Open()
        self._frames: asyncio.Queue[bytes] = asyncio.Queue()
        self._has_room = asyncio.Event()
        self._has_room.set()
        self._task: asyncio.Task[None] | None = None

    def connection_made(self, chan: "asyncssh.SSHServerChannel[bytes]") -> None:
        self._channel = chan

    def connection_lost(self, exc: Exception | None) -> None:
        if self._task:
            self._task.cancel()

    def pty_requested(self, term_type: str, term_size: Any, term_modes: Any) -> bool:
        self._request.window = _window(*term_size[:2])
        self._request.env["TERM"] = term_type
        return True

    def shell_requested(self) -> bool:
        return True

    def exec_requested(self, command: str) -> bool:
        self._request.command, self._request.through_shell = [command], True
        return True

    def subsystem_requested(self, subsystem: str) -> bool:
        self._request.command, self._request.outside_image = ["/bin/sh", "-c", _SFTP], True
        return subsystem == "sftp"

    def session_started(self) -> None:
        self._request.env |= self._channel.get_environment()
        self._task = asyncio.create_task(self._run())

    def data_received(self, data: bytes, datatype: Any) -> None:
        self._frames.put_nowait(pack(Frame.INPUT, data))
        if self._frames.qsize() >= QUEUED_FRAMES:
            self._channel.pause_reading()

    def eof_received(self) -> bool:
        self._frames.put_nowait(pack(Frame.END_OF_INPUT))
        return True  # its output may go on

    def terminal_size_changed(self, width: int, height: int, pixwidth: int, pixheight: int) -> None:
        self._frames.put_nowait(pack(Frame.RESIZE, _window(width, height)))

    def signal_received(self, signal: str) -> None:
        self._frames.put_nowait(pack(Frame.SIGNAL, signal.encode()))

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    async def _run(self) -> None:
        with suppress(BrokenPipeError):  # ssh has closed the channel
            try:
                async with (
                    self._place.opened(Purpose.EXEC, self._request) as (tunnel, _),
                    alongside(self._send(tunnel)),
                ):
                    status = status_of(await until_exit(tunnel, self._deliver))
                    self._task = None  # or ssh's quick goodbye would cancel the tunnel's own
                    self._channel.exit(status)
            except ClusterError as error:
                self._channel.write_stderr(f"clustermgr: {error}\r\n".encode())
                self._channel.exit(FAILED)

    async def _send(self, tunnel: Tunnel) -> None:
        while True:
            await tunnel.send_packed(await self._frames.get())
            if self._frames.empty():
                self._channel.resume_reading()

    async def _deliver(self, kind: Frame, data: bytes) -> None:
        await self._has_room.wait()
        if kind is Frame.OUTPUT:
            self._channel.write(data)
        elif kind is Frame.ERROR_OUTPUT:
            self._channel.write_stderr(data)


def _window(columns: int, rows: int) -> Window:
    return Window(rows, columns) if rows and columns else Window()
