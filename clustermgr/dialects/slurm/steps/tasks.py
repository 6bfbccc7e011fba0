"""What a step asks of a task, and a task on srun's own node, which needs no server."""

import asyncio
import os
import signal
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from typing import Protocol

from clustermgr.client.inside import console
from clustermgr.core.frames import Exit
from clustermgr.dialects.slurm.steps.signals import Child
from clustermgr.dialects.slurm.steps.streams import Outlet, Streams


class Task(Protocol):
    source: int | None  # what it wants to be fed from, once started

    async def start(self, undo: AsyncExitStack) -> None: ...

    async def feed(self, piece: bytes) -> None:
        """Nothing ends its input. A task that has stopped reading lets the piece go."""

    async def signal(self, number: int) -> None: ...

    async def finish(self) -> Exit:
        """Pass on its output until it exits."""


class LocalTask:
    def __init__(
        self, command: list[str], env: Mapping[str, str], streams: Streams, *, is_alone: bool
    ) -> None:
        self._command, self._env, self._streams = command, env, streams
        self.source = None if is_alone else streams.source
        self._inlet: int | None = None
        self._pipes: dict[int, Outlet] = {}

    async def start(self, undo: AsyncExitStack) -> None:
        """It gets the descriptors themselves, where srun has nothing to add."""
        made, source = [], self._streams.source
        if self.source is not None:
            source, self._inlet = os.pipe()
            os.set_blocking(self._inlet, False)
            made.append(source)
        elif source is None:
            made.append(source := os.open(os.devnull, os.O_RDONLY))
        given = [source]
        for outlet in self._streams.outlets.values():
            theirs = outlet.descriptor
            if outlet.by_lines:
                ours, theirs = os.pipe()
                self._pipes[ours] = outlet
                made.append(theirs)
            given.append(theirs)
        actions = [(os.POSIX_SPAWN_DUP2, end, number) for number, end in enumerate(given)]
        self._child = Child(self._command, self._env, detached=actions)
        undo.push_async_callback(self.signal, signal.SIGKILL)
        for end in made:
            os.close(end)

    async def feed(self, piece: bytes) -> None:
        if self._inlet is None:
            return
        rest, loop = memoryview(piece), asyncio.get_running_loop()
        while rest:
            try:
                rest = rest[os.write(self._inlet, rest) :]
            except BlockingIOError:
                has_room = asyncio.Event()
                loop.add_writer(self._inlet, has_room.set)
                await has_room.wait()
                loop.remove_writer(self._inlet)
            except BrokenPipeError:
                break
        if rest or not piece:
            os.close(self._inlet)
            self._inlet = None

    async def signal(self, number: int) -> None:
        if not self._child.exit.done():
            self._signal_group(number)

    async def finish(self) -> Exit:
        await asyncio.gather(self._wait(), *map(_copy, self._pipes, self._pipes.values()))
        return self._child.exit.result()

    async def _wait(self) -> None:
        await asyncio.shield(self._child.exit)
        self._signal_group(signal.SIGKILL)  # as in Slurm, what a task leaves ends with it

    def _signal_group(self, number: int) -> None:
        with suppress(OSError):
            os.killpg(self._child.pid, number)


async def _copy(pipe: int, outlet: Outlet) -> None:
    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(pipe, "rb", 0)
    )
    while data := await reader.read(console.READ_BYTES):
        await outlet.write(data)
