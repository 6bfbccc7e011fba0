"""A step, from starting its tasks to srun's exit status."""

import asyncio
import signal
import sys
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from contextlib import AsyncExitStack
from typing import Any, NamedTuple

from clustermgr.client.inside import console
from clustermgr.core import processes
from clustermgr.core.frames import Exit
from clustermgr.dialects.slurm import commands, ids
from clustermgr.dialects.slurm.steps import signals
from clustermgr.dialects.slurm.steps.streams import Streams
from clustermgr.dialects.slurm.steps.tasks import Task

GRACE_SECONDS = 10
# Tasks that fail within this time of one another are reported on one line.
ALIKE_SECONDS = 1.0
_KEEPER = "clustermgr-keep"


class Member(NamedTuple):
    number: int
    host: str
    task: Task
    streams: Streams


class Limits(NamedTuple):
    """Each ends the tasks that are left."""

    on_failure: bool
    after_first_exit_seconds: int | None
    seconds: int | None


class Running:
    def __init__(self, name: str, members: list[Member], limits: Limits, *, in_job: bool) -> None:
        self._name, self._members, self._limits, self._in_job = name, members, limits, in_job
        self._background: set[asyncio.Task[None]] = set()
        self._failures: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
        self._has_started = self._was_interrupted = self._is_ending = False

    async def run(self) -> int:
        """The highest status of any task."""
        work = asyncio.create_task(self._start_and_finish())
        listening = asyncio.create_task(self._pass_signals_on())
        await asyncio.wait([work, listening], return_when=asyncio.FIRST_COMPLETED)
        work.cancel()
        await asyncio.wait([work])
        for each in (listening, *self._background):
            each.cancel()
        self._report()
        return 128 + listening.result() if work.cancelled() else work.result()

    async def _start_and_finish(self) -> int:
        async with AsyncExitStack() as undo:
            await _together(member.task.start(undo) for member in self._members)
            self._has_started = True
            readers = defaultdict(list)
            for task in (member.task for member in self._members):
                readers[task.source].append(task)
            for source, tasks in readers.items():
                if source is not None:
                    self._meanwhile(_broadcast(source, tasks))
            if seconds := self._limits.seconds:
                self._meanwhile(self._end_after(seconds, " DUE TO TIME LIMIT"))
            return max(await _together(map(self._finish, self._members)))

    async def _finish(self, member: Member) -> int:
        exit = await member.task.finish()
        for outlet in member.streams.outlets.values():
            await outlet.finish()
        if status := 128 + exit.signal if exit.signal else exit.exit_code or 0:
            self._failures[member.host, _how(exit)].append(member.number)
            asyncio.get_running_loop().call_later(ALIKE_SECONDS, self._report)
        if len(self._members) > 1 and status and self._limits.on_failure:
            self._meanwhile(self._end_after(0))
        elif seconds := self._limits.after_first_exit_seconds:
            self._meanwhile(self._end_after(seconds))
        return status

    async def _pass_signals_on(self) -> int:
        """Return only one that should end a step that has yet to start."""
        heard = signals.heard()
        while True:
            sent = await heard.get()
            number = sent.si_signo
            if not self._has_started and number in signals.ENDING:
                return number
            # Each node's keeper signals the tasks there itself.
            if not self._has_started or (self._in_job and processes.name(sent.si_pid) == _KEEPER):
                continue
            if number == signal.SIGINT and not sent.si_pid:  # from the terminal
                number = signal.SIGKILL if self._was_interrupted else number
                self._was_interrupted = True
                print("srun: interrupt (one more to abort)", file=sys.stderr)
            self._meanwhile(self._signal(number))

    async def _end_after(self, seconds: float, cause: str = "") -> None:
        await asyncio.sleep(seconds)
        if not self._is_ending:
            self._is_ending = True
            commands.complain("srun", f"*** STEP {self._name} CANCELLED{cause} ***")
            await self._signal(signal.SIGTERM)
            await asyncio.sleep(GRACE_SECONDS)
            await self._signal(signal.SIGKILL)

    async def _signal(self, number: int) -> None:
        await _together(member.task.signal(number) for member in self._members)

    def _meanwhile(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    def _report(self) -> None:
        for (host, how), numbers in self._failures.items():
            which = f"task{'s' * (len(numbers) > 1)} {ids.task_list(sorted(numbers))}"
            commands.complain("srun", f"{host}: {which}: {how}")
        self._failures.clear()


def _how(exit: Exit) -> str:
    return str(
        signal.strsignal(exit.signal) if exit.signal else f"Exited with exit code {exit.exit_code}"
    )


async def _together(works: Iterable[Coroutine[Any, Any, Any]]) -> list[Any]:
    """The first to fail ends the others."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(work) for work in works]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


async def _broadcast(descriptor: int, tasks: list[Task]) -> None:
    source, piece = console.Input(descriptor), b"-"
    while piece:
        piece = await source.read()
        await _together(task.feed(piece) for task in tasks)
