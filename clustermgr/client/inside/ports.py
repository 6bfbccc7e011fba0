"""A port on a job's loopback as a port on the caller's. Each connection is a tunnel of its own."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

from clustermgr.client.inside.opening import Place
from clustermgr.client.inside.sessions import alongside, until_exit
from clustermgr.core.errors import ClusterError, Refused
from clustermgr.core.frames import Frame, Open, Purpose

LOOPBACK = "127.0.0.1"
READ_BYTES = 256 * 1024


async def carry(place: Place, port: int, reader: Any, writer: Any) -> None:
    """Until both ends have finished. The streams are asyncio's, or asyncssh's likes of them."""

    async def send() -> None:
        while piece := await reader.read(READ_BYTES):
            await tunnel.send(Frame.INPUT, piece)
        await tunnel.send(Frame.END_OF_INPUT)

    async def deliver(kind: Frame, data: bytes) -> None:
        if kind is Frame.OUTPUT:
            writer.write(data)
            await writer.drain()
        elif kind is Frame.END_OF_OUTPUT:
            writer.write_eof()

    with closing(writer), suppress(OSError):  # the local program has hung up
        async with place.opened(Purpose.FORWARD, Open(), port) as (tunnel, _), alongside(send()):
            await until_exit(tunnel, deliver)


@asynccontextmanager
async def forwarded(
    place: Place, local_port: int, port: int, on_failure: Callable[[ClusterError], None]
) -> AsyncIterator[int]:
    """Give the local port, which is any free one if 0 was asked for."""

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await carry(place, port, reader, writer)
        except ClusterError as error:
            on_failure(error)
        except asyncio.CancelledError:
            pass  # the command is ending, and asyncio would log it as this connection's failure

    try:
        server = await asyncio.start_server(serve, LOOPBACK, local_port, limit=READ_BYTES)
    except OSError as error:
        raise Refused(
            f"Cannot listen on port {local_port} here: {os.strerror(error.errno or 0)}. "
            f"Give another as LOCAL:{port}, or 0:{port} for any that is free."
        ) from None
    with closing(server):
        yield server.sockets[0].getsockname()[1]
