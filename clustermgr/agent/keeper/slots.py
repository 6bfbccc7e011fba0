"""The keeper's slots: made on demand, reused while jobs follow each other, then cleared away."""

import itertools
import math
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from clustermgr.agent.keeper import journal
from clustermgr.agent.keeper.cgroups import Hierarchy
from clustermgr.agent.keeper.events import Events
from clustermgr.agent.keeper.slot import Slot, look_again_at
from clustermgr.agent.keeper.wire import UNREADABLE, FromStarter, SlotKind
from clustermgr.core import processes
from clustermgr.core.states import Stream

IDLE_SECONDS = 5.0


class Slots:
    def __init__(
        self,
        state: Path,
        events: Events,
        hierarchy: Hierarchy | None,
        *,
        on_message: Callable[[Slot, FromStarter | None], None],
        on_output: Callable[[Slot, Stream, bytes], None],
        on_gone: Callable[[Slot], None],
    ) -> None:
        self._state, self._events, self._hierarchy = state, events, hierarchy
        self._on_message, self._on_output, self._on_gone = on_message, on_output, on_gone
        self.denies_devices = bool(hierarchy and hierarchy.can_deny_devices())
        self._weight = 0
        self._numbers = itertools.count(1)
        self._idle: defaultdict[SlotKind, list[Slot]] = defaultdict(list)
        self._retiring: dict[Slot, float] = {}  # and since when
        self.forked: dict[Slot, journal.Forked] = {}

    @property
    def due_at(self) -> float:
        due = [slots[0].idle_since + IDLE_SECONDS for slots in self._idle.values() if slots]
        due += [look_again_at(since, time.monotonic()) for since in self._retiring.values()]
        return min(due, default=math.inf)

    def take_idle(self, kind: SlotKind) -> Slot | None:
        idle = self._idle.get(kind)
        return idle.pop() if idle else None

    def open(self, kind: SlotKind) -> Slot:
        """Raises OSError."""
        name = f"slot-{os.getpid()}-{next(self._numbers)}"
        denies = bool(kind.denied_devices)
        if denies and not self.denies_devices:  # its predecessor could, and the agent relied on it
            raise OSError("devices cannot be denied here")
        cgroup = self._hierarchy.child(name, with_devices=denies) if self._hierarchy else None
        slot = Slot(kind, cgroup, self._state)
        process = processes.read(slot.pid)
        self.forked[slot] = journal.Forked(slot.pid, process.started if process else 0)
        self._events.watch(slot.channel.socket.fileno(), partial(self._hear, slot))
        for stream, pipe in slot.pipes.items():
            self._events.watch(pipe, partial(self._read, slot, stream))
        return slot

    def give_back(self, slot: Slot, now: float) -> None:
        slot.idle_since = now
        self._idle[slot.kind].append(slot)

    def retire(self, slot: Slot) -> None:
        if slot in self._idle.get(slot.kind, ()):
            self._idle[slot.kind].remove(slot)
        self._events.unwatch(slot.channel.socket.fileno())
        self._retiring.setdefault(slot, time.monotonic())
        slot.signal_starter(signal.SIGKILL)

    def drain(self, slot: Slot) -> None:
        for stream in slot.pipes:
            if data := slot.read(stream, everything=True):
                self._on_output(slot, stream, data)

    def check(self, table: processes.Table, now: float) -> None:
        for kind, idle in list(self._idle.items()):
            while idle and now >= idle[0].idle_since + IDLE_SECONDS:
                self.retire(idle[0])
            if not idle:
                del self._idle[kind]
        if self._retiring:
            self._clear_away(table)

    def weigh(self, cpus: int) -> None:
        """Or all jobs together would get no more CPU than one process outside the cgroup."""
        if self._hierarchy and cpus != self._weight:
            with suppress(OSError):
                self._hierarchy.weigh(max(cpus, 1))
                self._weight = cpus

    def close(self) -> None:
        for slot in self.forked:
            self.retire(slot)
        while self._retiring:
            time.sleep(0.002)
            self._clear_away(processes.Table())

    def _hear(self, slot: Slot) -> None:
        try:
            messages = slot.channel.receive()
        except (EOFError, *UNREADABLE):
            self.retire(slot)
            self._on_message(slot, None)
            return
        for message in messages:
            self._on_message(slot, message)

    def _read(self, slot: Slot, stream: Stream) -> None:
        data = slot.read(stream)
        if data is None:
            self._events.unwatch(slot.pipes[stream])
        elif data:
            self._on_output(slot, stream, data)

    def _clear_away(self, table: processes.Table) -> None:
        strays = self._reap() and self._kill_strays()
        for slot in list(self._retiring):
            if slot.kill_job(table) or not slot.reaped or (strays and not slot.cgroup):
                continue
            self._on_gone(slot)
            for pipe in slot.pipes.values():
                self._events.unwatch(pipe)
            slot.close()
            del self._retiring[slot], self.forked[slot]

    def _reap(self) -> bool:
        """Return whether any child is left."""
        starters = {slot.pid: slot for slot in self.forked if not slot.reaped}
        with suppress(ChildProcessError):
            while pid := os.waitpid(-1, os.WNOHANG)[0]:
                if pid in starters:
                    starters[pid].reaped = True
            return True
        return False

    def _kill_strays(self) -> bool:
        """When a starter is killed, its job's processes become our children."""
        if not any(slot.busy for slot in self._retiring):
            return False
        table = processes.Table()
        starters = {slot.pid for slot in self.forked if not slot.reaped}
        strays = table.trees(set(table.children[os.getpid()]) - starters)
        processes.send_signal(strays, signal.SIGKILL)
        return bool(strays)
