"""Answering calls: each joins a WebSocket to the server with a socket into a container.

Import it late. Most nodes never get a call, and it brings in asyncio.
"""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from itertools import cycle

from clustermgr.agent.executor import cause_of
from clustermgr.agent.keeper.wire import frame
from clustermgr.agent.link import Link
from clustermgr.core import frames
from clustermgr.core.errors import ClusterError, Unreachable
from clustermgr.core.frames import Frame, Purpose
from clustermgr.core.messages import Call
from clustermgr.core.tunnel import Elsewhere, Tunnel, dial

DIAL_SECONDS, REDIAL_SECONDS = 20.0, 0.05
# A terminal that counts as attached is never idle, so a link that dies unannounced must be noticed.
TERMINAL_SILENCE_SECONDS = 120.0
_LENGTH_BYTES = len(frame(b""))

logger = logging.getLogger(__name__)

# May wait for the container to start. Raises Unreachable if asking again may work.
Enter = Callable[[Call], socket.socket]


class Calls:
    """They all share one thread, which nothing else in the agent waits for."""

    def __init__(self, link: Link, enter: Enter) -> None:
        self._link, self._enter = link, enter
        self._loop = asyncio.new_event_loop()
        self._open: set[asyncio.Task[None]] = set()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def answer(self, call: Call) -> None:
        self._loop.call_soon_threadsafe(self._begin, call)

    def _begin(self, call: Call) -> None:
        self._open.add(task := self._loop.create_task(self._serve(call)))
        task.add_done_callback(self._open.discard)

    async def _serve(self, call: Call) -> None:
        async with AsyncExitStack() as opened:
            try:
                tunnel = await self._dial(call, opened)
            except ClusterError as error:
                logger.warning("A call into a job cannot be answered. %s", error)
                return
            with suppress(Unreachable):
                try:
                    inside = await _in_own_thread(self._enter, call)
                except Exception as error:
                    problem = frames.Problem(cause_of(error), isinstance(error, Unreachable))
                    await tunnel.send(Frame.PROBLEM, problem)
                    while True:  # until the client has read it, and closes
                        await tunnel.receive_packed()
                await _copy_both_ways(tunnel, inside)

    async def _dial(self, call: Call, opened: AsyncExitStack) -> Tunnel:
        """Our own address first. A proxy there may pick any server, so both are tried in turn."""
        link, deadline = self._link, time.monotonic() + DIAL_SECONDS
        servers = cycle(dict.fromkeys([(link.url, link.pin), (call.url, call.pin)]))
        silence = TERMINAL_SILENCE_SECONDS if call.purpose is Purpose.ATTACH else None
        while True:
            url, pin = next(servers)
            path = f"/agent/tunnels/{call.id}"
            try:
                return await opened.enter_async_context(
                    dial(url, path, token=link.token, pin=pin, silence_seconds=silence)
                )
            except Unreachable as error:
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(REDIAL_SECONDS * (1 if isinstance(error, Elsewhere) else 10))


async def _in_own_thread(enter: Enter, call: Call) -> socket.socket:
    """Not in asyncio's pool, which jobs that are slow to start would fill."""
    entered: Future[socket.socket] = Future()

    def work() -> None:
        try:
            entered.set_result(enter(call))
        except Exception as error:
            entered.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(entered)


async def _copy_both_ways(tunnel: Tunnel, inside: socket.socket) -> None:
    """Neither side is read while the other is full, so memory stays constant."""
    reader, writer = await asyncio.open_unix_connection(sock=inside, limit=frames.MAX_FRAME_BYTES)
    inward = asyncio.create_task(_copy_inward(tunnel, writer))
    outward = asyncio.create_task(_copy_outward(reader, tunnel))
    try:
        await asyncio.wait([inward, outward], return_when=asyncio.FIRST_COMPLETED)
        if outward.done() and outward.result():
            writer.transport.abort()  # or input that nothing will read could hold us here
            await inward  # the client closes once it has read everything
    finally:
        inward.cancel()
        outward.cancel()
        writer.transport.abort()


async def _copy_inward(tunnel: Tunnel, writer: asyncio.StreamWriter) -> None:
    with suppress(Unreachable):
        while True:
            packed = await tunnel.receive_packed()
            if not writer.is_closing():
                with suppress(OSError):  # its last output may still be on the way
                    writer.write(frame(packed))
                    await writer.drain()


async def _copy_outward(reader: asyncio.StreamReader, tunnel: Tunnel) -> bool:
    """Returns whether the container had the last word, rather than being cut off."""
    with suppress(Unreachable, EOFError, OSError):
        while True:
            length = int.from_bytes(await reader.readexactly(_LENGTH_BYTES))
            await tunnel.send_packed(packed := await reader.readexactly(length))
            if packed and packed[0] in (Frame.EXIT, Frame.PROBLEM):
                return True
    return False
