"""A task behind a tunnel. Import it late: most steps have none."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress

from clustermgr.client.inside import console, sessions
from clustermgr.client.inside.opening import Place
from clustermgr.core.errors import Refused, Unreachable
from clustermgr.core.frames import Exit, Frame, Open, Purpose
from clustermgr.core.http import WrongCertificate
from clustermgr.core.tunnel import Tunnel
from clustermgr.dialects.slurm.steps import holder
from clustermgr.dialects.slurm.steps.streams import Streams
from clustermgr.dialects.slurm.submitting.batch_step import BASH

PAUSE_SECONDS = 1.0
_HOLDER = (sys.executable, "-I", "-S", holder.__file__)


class RemoteTask:
    """It ends if its tunnel is cut, as a command over ssh does."""

    def __init__(self, place: Place, request: Open, streams: Streams) -> None:
        self._place, self._request, self._outlets = place, request, streams.outlets
        self.source = streams.source
        self._opened = AsyncExitStack()
        self._tunnel: Tunnel | None = None

    async def start(self, undo: AsyncExitStack) -> None:
        undo.push_async_exit(self._opened)
        await self._begin()
        if self._request.window:
            self._opened.enter_context(console.raw())
            self._opened.callback(asyncio.create_task(self._resize()).cancel)
        if self.source is None:
            await self.feed(b"")

    async def feed(self, piece: bytes) -> None:
        await self._send(Frame.INPUT if piece else Frame.END_OF_INPUT, piece)

    async def signal(self, number: int) -> None:
        await self._send(Frame.SIGNAL, signal.Signals(number).name.encode())

    async def finish(self) -> Exit:
        assert self._tunnel
        async with self._opened:
            return await sessions.until_exit(self._tunnel, self._pass_on)

    async def _begin(self) -> None:
        await self._open(self._request)

    async def _open(self, request: Open) -> None:
        opening = self._place.opened(Purpose.EXEC, request)
        self._tunnel, _ = await self._opened.enter_async_context(opening)

    async def _send(self, kind: Frame, data: bytes) -> None:
        with suppress(Unreachable):  # `finish` learns how it ended
            if self._tunnel:
                await self._tunnel.send(kind, data)

    async def _resize(self) -> None:
        assert self._tunnel
        with suppress(Unreachable):
            async for window in console.resizes(self._request.window or console.window()):
                await self._tunnel.send(Frame.RESIZE, window)

    async def _pass_on(self, kind: Frame, data: bytes) -> None:
        if outlet := self._outlets.get(kind):
            await outlet.write(data)


class LastingTask(RemoteTask):
    """It outlasts a restart of the server or of its agent. Its node must have this Python."""

    def __init__(
        self, place: Place, request: Open, streams: Streams, warn: Callable[[str], None]
    ) -> None:
        super().__init__(place, request, streams)
        self._warn, self._holder = warn, 0
        self._has_ended = self._was_cut = False

    async def start(self, undo: AsyncExitStack) -> None:
        undo.push_async_callback(self.signal, signal.SIGKILL)
        await super().start(undo)

    async def feed(self, piece: bytes) -> None:
        if not self._was_cut:
            await super().feed(piece)

    async def signal(self, number: int) -> None:
        """By a tunnel of its own, since the task's leads only to what follows it."""
        request = Open(command=[*BASH, f"kill -{int(number)} -- -{self._holder}"])

        async def send() -> None:
            if self._holder and not self._has_ended:
                async with self._place.opened(Purpose.EXEC, request) as (tunnel, _):
                    await sessions.until_exit(tunnel, sessions.ignore)

        with suppress(Refused):  # the job has ended
            await _patiently(send)

    async def finish(self) -> Exit:
        while True:
            try:
                exit = await super().finish()
            except Unreachable as error:
                self._warn(f"{error} Reconnecting. Its input ends, and output may be missing.")
                self._was_cut = True
                await self._open_patiently("follow", str(self._holder))
            else:
                self._has_ended = True
                return exit

    async def _begin(self) -> None:
        await self._open_patiently("start", *self._request.command)
        assert self._tunnel
        await self._tunnel.send(Frame.INPUT, b"\n")
        kind, data = await self._tunnel.receive()
        while kind is Frame.ERROR_OUTPUT:
            await self._pass_on(kind, data)
            kind, data = await self._tunnel.receive()
        if kind is not Frame.OUTPUT:
            raise Refused(f"Node {self._place.rank} of the job cannot run {sys.executable}.")
        pid, _, rest = data.partition(b"\n")
        self._holder = int(pid)
        await self._pass_on(kind, rest)

    async def _open_patiently(self, *arguments: str) -> None:
        request = Open(command=[*_HOLDER, *arguments], env=self._request.env)
        await _patiently(lambda: self._open(request))


async def _patiently(call: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await call()
        except WrongCertificate:
            raise
        except Unreachable:
            await asyncio.sleep(PAUSE_SECONDS)
