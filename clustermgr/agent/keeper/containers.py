"""The containers that a keeper holds, from their arrival to their end."""

import math
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from clustermgr.agent.keeper import folders, journal
from clustermgr.agent.keeper.cgroups import Hierarchy
from clustermgr.agent.keeper.events import Events
from clustermgr.agent.keeper.inside import doors
from clustermgr.agent.keeper.outbox import BATCH_SECONDS, Outbox
from clustermgr.agent.keeper.run import Run
from clustermgr.agent.keeper.slot import Slot
from clustermgr.agent.keeper.slots import Slots
from clustermgr.agent.keeper.standbys import Standbys
from clustermgr.agent.keeper.wire import (
    Done,
    Exited,
    FromStarter,
    InUse,
    NotStarted,
    OverDisk,
    Task,
    ToKeeper,
)
from clustermgr.core import processes
from clustermgr.core.messages import Call, Desired, Report
from clustermgr.core.states import Ending, Stream

CHECK_SECONDS = 0.05


class Containers:
    def __init__(
        self, folder: Path, events: Events, hierarchy: Hierarchy | None, outbox: Outbox
    ) -> None:
        self.check_at = math.inf
        self._events, self._outbox = events, outbox
        self._journal = journal.Journal(folder)
        self._opened = journal.Opened(processes.boot_id(), hierarchy.paths if hierarchy else [])
        self._slots = Slots(
            folders.state_of(folder),
            events,
            hierarchy,
            on_message=self._hear,
            on_output=self._print,
            on_gone=self._orphaned,
        )
        self._runs: dict[int, Run] = {}
        self._by_slot: dict[Slot, Run] = {}
        self._standbys = Standbys()
        self._stopping_all = False
        self.save()

    @property
    def live(self) -> bool:
        return bool(self._runs or self._standbys)

    @property
    def denies_devices(self) -> bool:
        return self._slots.denies_devices

    def apply(self, orders: ToKeeper) -> None:
        now = time.monotonic()
        for task in orders.tasks:
            if task.container not in self._outbox:
                self._admit(task, now)
        for desired in orders.changes:
            self._change(desired, now)
        for delivered in orders.delivered:
            self._outbox.delivered(delivered)
        if orders.forget:
            for container in orders.forget:
                self._outbox.forget(container)
            with suppress(OSError):
                self._journal.append(journal.Forgotten(orders.forget))
        if orders.tasks or orders.changes:
            self.check_at = now

    def refuse(self, container: int, message: str) -> None:
        if container not in self._outbox:
            self._outbox.admit(container, b"")
            report = Report(container, ending=Ending.CANNOT_START, message=message)
            self._end(report, time.monotonic())

    def let_in(self, call: Call, tunnel: socket.socket) -> None:
        if not (run := self._runs.get(call.container)):
            doors.turn_away(tunnel, doors.ENDED)
            return
        run.was_visited = True
        try:
            doors.hand_over(run.slot.door, call, tunnel)
        except OSError:
            doors.turn_away(tunnel, "The job is not taking connections just now.", passing=True)
        tunnel.close()

    def stop_all(self) -> None:
        self._stopping_all, self.check_at = True, 0

    def check(self, now: float) -> None:
        """Do all that is driven by time."""
        table = processes.Table()
        running = {run.task.group for run in self._runs.values()}
        for task in self._standbys.expire(math.inf if self._stopping_all else now, running):
            self._end(Report(task.container, ending=Ending.NEVER_STARTED), now)
        for run in self._runs.values():
            if self._stopping_all:
                run.stop(Ending.LOST, "its node was shut down.", now)
            if report := run.check(table, now):
                self._outbox.report(report, now)
            if sample := run.take_sample():
                self._outbox.add_sample(sample, now)
        self._slots.check(table, now)
        # Very short jobs wait on the agent, and on a head that shares the machine. With their own
        # weight they starved both, and their slots stood empty for a third of the time.
        lasting = (run for run in self._runs.values() if run.has_lasted(now))
        self._slots.weigh(sum(run.task.kind.cpus for run in lasting))
        due = [self._slots.due_at, *(run.due_at for run in self._runs.values())]
        self.check_at = max(now + CHECK_SECONDS, 0 if self._standbys else min(due))

    def save(self) -> bool:
        return self._journal.rewrite(self._records())

    def close(self) -> None:
        self._slots.close()

    def _records(self) -> Iterator[journal.Record]:
        yield self._opened
        yield from self._slots.forked.values()
        yield from map(_started, self._runs.values())
        yield from self._outbox.records()

    def _admit(self, task: Task, now: float) -> None:
        self._outbox.admit(task.container, task.note)
        if self._stopping_all:
            self._end(Report(task.container, ending=Ending.NEVER_STARTED), now)
        elif task.standby:
            self._standbys.add(task, now)
        else:
            self._start(task, now)

    def _change(self, desired: Desired, now: float) -> None:
        if run := self._runs.get(desired.container):
            run.follow(desired, now)
        elif task := self._standbys.get(desired.container):
            task.time_limit_seconds = desired.time_limit_seconds
            if desired.stop:
                self._standbys.remove(task)
                self._end(Report(task.container, ending=Ending.NEVER_STARTED), now)

    def _start(self, task: Task, now: float) -> None:
        if self._journal.needs_rewrite:
            self.save()
        slot = self._slots.take_idle(task.kind)
        try:
            if slot is None:
                slot = self._slots.open(task.kind)
                self._journal.append(self._slots.forked[slot])
            run = Run(task, slot, now)
            self._journal.append(_started(run))
        except OSError as error:
            if slot:
                self._slots.retire(slot)
            message = f"cannot set up a slot: {error}"
            self._end(Report(task.container, ending=Ending.NODE_FAULT, message=message), now)
            return
        self._events.send(slot.channel, task.program)
        slot.busy = True
        self._runs[task.container] = self._by_slot[slot] = run
        if task.gpus:
            self._outbox.name_starter(task.container, slot.pid)
        self._outbox.report(run.report(), now + BATCH_SECONDS)

    def _hear(self, slot: Slot, message: FromStarter | None) -> None:
        """None: the starter has died, and the next checks will clear its slot away."""
        now = time.monotonic()
        self.check_at = min(self.check_at, now + CHECK_SECONDS)
        if not (run := self._by_slot.get(slot)):
            return
        match message:
            case Done() | NotStarted():
                self._finish(run, message, now)
            case Exited():
                run.first_process_exited(message)
            case OverDisk(size_bytes, limit_mib):
                run.outgrew_its_folder(size_bytes, limit_mib, now)
            case InUse():
                run.idleness.set_in_use(message.now, now)

    def _print(self, slot: Slot, stream: Stream, data: bytes) -> None:
        if run := self._by_slot.get(slot):
            self._outbox.write(run.task.container, stream, data, time.monotonic())

    def _orphaned(self, slot: Slot) -> None:
        if run := self._by_slot.get(slot):
            self._finish(run, None, time.monotonic())

    def _finish(self, run: Run, outcome: Done | NotStarted | None, now: float) -> None:
        self._slots.drain(run.slot)
        report, reusable = run.finish(outcome)
        del self._runs[report.container], self._by_slot[run.slot]
        run.slot.busy = False
        if reusable:
            self._slots.give_back(run.slot, now)
        else:
            self._slots.retire(run.slot)
        # A slot that the server asked to have back is not passed on.
        heir = None
        if report.ending is Ending.EXITED and not run.was_stopped:
            heir = self._standbys.take(run.task.group, now)
        self._end(report, now, hurry=heir is None)
        if heir:
            self._start(heir, now)
        elif self._standbys:
            self.check_at = now

    def _end(self, report: Report, now: float, *, hurry: bool = True) -> None:
        self._outbox.report(report, now if hurry else now + BATCH_SECONDS)
        with suppress(OSError):  # a full disk costs the end only if the keeper dies as well
            self._journal.append(self._outbox.record(report.container))


def _started(run: Run) -> journal.Started:
    return journal.Started(run.task.container, run.task.name, run.started_at, run.task.note)
