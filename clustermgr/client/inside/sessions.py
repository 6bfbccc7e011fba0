"""A command or a terminal in a job, joined to the caller's own."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress

import msgspec

from clustermgr.client.inside import console
from clustermgr.client.inside.opening import Place
from clustermgr.core.errors import Unreachable
from clustermgr.core.frames import Exit, Frame, Open, Purpose, Window
from clustermgr.core.http import WrongCertificate
from clustermgr.core.tunnel import Tunnel

Sink = Callable[[Frame, bytes], Awaitable[None]]
LONGEST_PAUSE_SECONDS = 2.0
END_OF_FILE_SECONDS = 0.5
_END_OF_FILE_KEY = b"\x04"


class Detached(Exception):
    """The caller has left, and the job goes on."""


def status_of(exit: Exit) -> int:
    """As a shell gives it."""
    return 128 + exit.signal if exit.signal else exit.exit_code or 0


async def until_exit(tunnel: Tunnel, sink: Sink) -> Exit:
    while True:
        kind, data = await tunnel.receive()
        if kind is Frame.EXIT:
            return msgspec.json.decode(data, type=Exit)
        await sink(kind, data)


async def ignore(kind: Frame, data: bytes) -> None:
    """A sink for output that nobody wants."""


@asynccontextmanager
async def alongside(*senders: Awaitable[None]) -> AsyncIterator[None]:
    """A sender that finds the tunnel cut just stops: the reader has yet to learn how it ended."""

    async def send(sender: Awaitable[None]) -> None:
        with suppress(Unreachable):
            await sender

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(send(sender)) for sender in senders]
            await asyncio.sleep(0)  # cancelled before it began, each would print a warning
            yield
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def execute(place: Place, request: Open, *, with_terminal: bool) -> Exit:
    console.carry_bytes()
    if with_terminal:
        request.window = console.window()
        request.env = {"TERM": os.environ.get("TERM", "xterm")} | request.env
    async with place.opened(Purpose.EXEC, request) as (tunnel, _):
        senders = [_send_input(tunnel, console.Input())]
        if request.window:
            senders.append(_send_resizes(tunnel, request.window))
        with console.raw() if with_terminal else nullcontext():
            async with alongside(*senders):
                return await until_exit(tunnel, _to_console)


async def _to_console(kind: Frame, data: bytes) -> None:
    if kind in (Frame.OUTPUT, Frame.ERROR_OUTPUT):
        await console.write(console.STDOUT if kind is Frame.OUTPUT else console.STDERR, data)


async def _send_input(tunnel: Tunnel, source: console.Input) -> None:
    while piece := await source.read():
        await tunnel.send(Frame.INPUT, piece)
    await tunnel.send(Frame.END_OF_INPUT)


async def _send_resizes(tunnel: Tunnel, known: Window) -> None:
    async for window in console.resizes(known):
        await tunnel.send(Frame.RESIZE, window)


class Attachment:
    """An interactive job's terminal, across any number of connections."""

    def __init__(self, place: Place, on_outage: Callable[[Unreachable], None]) -> None:
        self._place, self._on_outage = place, on_outage
        self._offset: int | None = None
        self._is_told = False

    async def use(self, *, ends_with_input: bool) -> Exit:
        """When the caller's input ends, either the shell's does too, or the caller detaches."""
        console.carry_bytes()
        keys, escape, is_mid_line = console.Input(), _Escape(), False

        async def type_into(tunnel: Tunnel) -> None:
            nonlocal is_mid_line
            while piece := await keys.read():
                typed = escape.filtered(piece) if console.is_terminal() else piece
                is_mid_line = not piece.endswith(b"\n")
                await tunnel.send(Frame.INPUT, typed)
                if escape.is_complete:
                    raise Detached
            if not ends_with_input or os.isatty(console.STDIN):
                raise Detached
            if is_mid_line:
                is_mid_line = False
                await tunnel.send(Frame.INPUT, b"\n")
            # A pipe stays ended, but the key ends one read, and is lost if the terminal's mode
            # changes first, as it does at each prompt.
            while True:
                await tunnel.send(Frame.INPUT, _END_OF_FILE_KEY)
                await asyncio.sleep(END_OF_FILE_SECONDS)

        async def connect() -> Exit:
            window = console.window()
            async with self._opened(window) as tunnel:
                with console.raw():
                    async with alongside(type_into(tunnel), _send_resizes(tunnel, window)):
                        return await until_exit(tunnel, self._counting(_to_console))

        return await self._outlasting_cuts(connect)

    async def watch(self, sink: Sink) -> Exit:
        """Take its output and type nothing. This too keeps it from being idle."""

        async def connect() -> Exit:
            async with self._opened(None) as tunnel:
                return await until_exit(tunnel, self._counting(sink))

        return await self._outlasting_cuts(connect)

    @asynccontextmanager
    async def _opened(self, window: Window | None) -> AsyncIterator[Tunnel]:
        request = Open(window=window, offset=self._offset)
        async with self._place.opened(Purpose.ATTACH, request) as (tunnel, ready):
            self._offset, self._is_told = ready.offset, False
            yield tunnel

    def _counting(self, sink: Sink) -> Sink:
        async def count(kind: Frame, data: bytes) -> None:
            if kind is Frame.OUTPUT:
                self._offset = (self._offset or 0) + len(data)
            await sink(kind, data)

        return count

    async def _outlasting_cuts(self, connect: Callable[[], Awaitable[Exit]]) -> Exit:
        pause = 0.05
        while True:
            try:
                return await connect()
            except WrongCertificate:
                raise
            except Unreachable as error:
                if not self._is_told:
                    self._on_outage(error)
                    self._is_told, pause = True, 0.05
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)


class _Escape:
    """ssh's own: `~.` at the start of a line leaves, and `~~` is one tilde."""

    def __init__(self) -> None:
        self.is_complete = False
        self._at_line_start, self._holds_tilde = True, False

    def filtered(self, keys: bytes) -> bytes:
        typed = bytearray()
        for key in keys:
            if self._holds_tilde:
                if key == ord("."):
                    self.is_complete = True
                    break
                typed += b"~" if key == ord("~") else bytes([ord("~"), key])
                self._holds_tilde = False
            elif self._at_line_start and key == ord("~"):
                self._holds_tilde = True
            else:
                typed.append(key)
            self._at_line_start = key in b"\r\n"
        return bytes(typed)
