"""Where tasks' input comes from, and where their output goes."""

import asyncio
import os
from collections.abc import Mapping
from typing import NamedTuple

from clustermgr.client.inside import console
from clustermgr.core.frames import Frame
from clustermgr.dialects.slurm.steps.launch import Launch
from clustermgr.dialects.slurm.submitting import patterns
from clustermgr.dialects.slurm.submitting.amounts import Options

LONGEST_LINE_BYTES = 65536


class Outlet:
    """One stream of one task. Where tasks share a file, only whole lines are written."""

    def __init__(self, descriptor: int, turn: asyncio.Lock, label: str, by_lines: bool) -> None:
        self.descriptor, self._turn, self._label = descriptor, turn, label.encode()
        self.by_lines, self._partial = by_lines, b""

    async def write(self, data: bytes) -> None:
        if self.by_lines:
            data = self._partial + data
            # A progress bar ends its lines with \r.
            end = max(data.rfind(b"\n"), -1 if self._label else data.rfind(b"\r")) + 1
            end = len(data) if len(data) - end > LONGEST_LINE_BYTES else end
            data, self._partial = data[:end], data[end:]
        await self._put(data)

    async def finish(self) -> None:
        await self._put(self._partial)

    async def _put(self, data: bytes) -> None:
        if data and self._label:
            lines = data.removesuffix(b"\n").split(b"\n")
            data = b"".join(self._label + line + b"\n" for line in lines)
        if data:
            async with self._turn:
                await console.write(self.descriptor, data)


class Streams(NamedTuple):
    source: int | None  # a descriptor, which other tasks may have too
    outlets: Mapping[Frame, Outlet]


class Files:
    """srun opens them all, each once."""

    def __init__(self, options: Options, folder: str, tasks: int) -> None:
        self._options, self._folder, self._tasks = options, folder, tasks
        self._opened: dict[tuple[str, bool], int] = {}
        self._turn = asyncio.Lock()

    def of(self, launch: Launch) -> Streams:
        options, width = self._options, len(str(self._tasks - 1))
        label = f"{launch.number:{width}}: " if "label" in options else ""
        by_lines = bool(label) or (self._tasks > 1 and not {"unbuffered", "pty"} & options.keys())
        output = self._descriptor(options.get("output", "all"), launch, console.STDOUT)
        error = self._descriptor(
            options.get("error", options.get("output", "all")), launch, console.STDERR
        )
        outlets = {
            kind: Outlet(descriptor or self._open(os.devnull, True), self._turn, label, by_lines)
            for kind, descriptor in ((Frame.OUTPUT, output), (Frame.ERROR_OUTPUT, error))
        }
        return Streams(
            self._descriptor(options.get("input", "all"), launch, console.STDIN), outlets
        )

    def _descriptor(self, mode: str, launch: Launch, own: int) -> int | None:
        """The mode is all, none, the number of one task, or a file."""
        if mode.lower() in ("all", "-", "none") or mode.isdecimal():
            is_left_out = mode.lower() == "none" or (launch.number and "pty" in self._options)
            return None if is_left_out or (mode.isdecimal() and int(mode) != launch.number) else own
        path = os.path.join(self._folder, patterns.fill(mode, launch.fields))
        return self._open(path, own != console.STDIN)

    def _open(self, path: str, for_writing: bool) -> int:
        if (path, for_writing) not in self._opened:
            flags = os.O_RDONLY
            if for_writing:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                appends = self._options.get("open-mode", "t").lower().startswith("a")
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if appends else os.O_TRUNC)
            self._opened[path, for_writing] = os.open(path, flags, 0o666)
        return self._opened[path, for_writing]
