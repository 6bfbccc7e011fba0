"""Runs containers on this machine, by way of the keeper.

A job in a shared folder goes straight to the keeper, and its reports straight back. One in a
scratch folder is held up on a worker thread each way, while its files travel.
"""

import errno
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec import msgpack

from clustermgr.agent.accounts import find_account
from clustermgr.agent.executor import CannotRun, Listener, Orders, Start, cause_of, failed_start
from clustermgr.agent.files import results, scratch
from clustermgr.agent.files.cache import Cache
from clustermgr.agent.files.harvest import Harvest
from clustermgr.agent.files.scratch_root import ScratchRoot
from clustermgr.agent.files.sender import Sender
from clustermgr.agent.keeper.keepers import Introduction, Keepers
from clustermgr.agent.keeper.wire import UNREADABLE, FromKeeper, Task, ToKeeper
from clustermgr.agent.link import Link
from clustermgr.agent.local.gpus.watch import RENUMBERED, GpuWatch
from clustermgr.agent.local.node import Node
from clustermgr.agent.local.options import Options
from clustermgr.agent.local.sampler import Sampler
from clustermgr.agent.local.tasks import LocalJob, Resolver
from clustermgr.agent.local.workers import Workers
from clustermgr.core.abilities import Ability
from clustermgr.core.errors import Unreachable
from clustermgr.core.messages import Call, Desired, NodeFacts, NodeStatus, Report
from clustermgr.core.specs import JobSpec
from clustermgr.core.states import Ending

if TYPE_CHECKING:
    from clustermgr.agent.local.calls import Calls

RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 8.0
CALL_WAIT_SECONDS = 60  # for a container that is still starting
ABILITIES = (
    *(Ability.LATE_EXECUTABLE, Ability.LITERAL_TEXT, Ability.OUTPUT_MODE),
    *(Ability.PROCESS_SETTINGS, Ability.RETURN_FOLDERS, Ability.SENT_STDIN),
    *(Ability.CHECKPOINTS, Ability.INTERACTIVE, Ability.STOP_SIGNALS, Ability.TUNNELS),
    *(Ability.DISK_LIMIT, Ability.GPU_SHARES, Ability.SAMPLES, Ability.WARNING_SIGNAL),
    Ability.SIGNAL_PER_STOP,
)

T = TypeVar("T")


class _Abandoned(Exception):
    """The agent is leaving. The next one takes up the transfer from its start."""


class LocalExecutor:
    def __init__(self, folder: Path, options: Options, link: Link, name: str) -> None:
        self._folder, self._link = folder.resolve(), link
        self._scratch_root = ScratchRoot(self._folder, options.scratch)
        self._node = Node(name, options, self._folder, self._scratch_root.base)
        self._resolver = Resolver(self._node, link)
        self._cache = Cache(folder / "inputs", link)
        self.keepers = Keepers(self._folder, cgroups=options.cgroups, on_news=self._hear)
        self.gpu_watch = GpuWatch(self._node.gpus, self._folder / "gpus", self._stop)
        self._sampler = Sampler()
        self._incoming, self._outgoing = Workers(), Workers()
        self._closed = threading.Event()
        self._lock = threading.Lock()  # over what follows
        self._news = threading.Condition(self._lock)
        self._unstarted: set[int] = set()
        self._staging: dict[int, LocalJob] = {}
        self._harvests: dict[int, Harvest] = {}
        self._harvested: set[int] = set()

    @property
    def keeper(self) -> Introduction:
        return self.keepers.current

    def open(self, listener: Listener) -> None:
        self._listener = listener
        self._cache.drop_drafts()
        self.keepers.open()
        self.gpu_watch.start(until=self._closed)
        with self._lock:
            in_use = {harvest.folder for harvest in self._harvests.values()}
        for folder in self._scratch_root.leftovers(in_use):
            scratch.remove(folder)
        self._scratch_root.remove_if_empty()

    def facts(self) -> NodeFacts:
        facts = self._node.facts(self._link, self.keeper.enforcement)
        facts.isolates_gpus = self.keeper.denies_devices and self._node.gpus.can_be_isolated
        facts.keeper_version = self.keeper.version
        facts.abilities = sorted(self.keepers.usable(ABILITIES))
        return facts

    def status(self) -> NodeStatus:
        status = self._node.status(
            self.keepers.pids, self.keepers.problem, self.gpu_watch.cards_held
        )
        for index in self.gpu_watch.cards_renumbered:
            status.gpus[index].problem = status.gpus[index].problem or RENUMBERED
        status.samples = self._sampler.take(self.gpu_watch.read, time.monotonic())
        return status

    def apply(self, orders: Orders) -> None:
        with self._lock:
            self._unstarted.update(start.launch.container for start in orders.starts)
            tasks = [task for start in orders.starts if (task := self._begin(start))]
            changes = [change for change in orders.changes if not self._change_staging(change)]
            self.keepers.send(ToKeeper(tasks, changes, orders.delivered, orders.forget))
            for container in self._harvests.keys() & orders.forget:
                self._harvested.discard(container)
                self._outgoing.run(scratch.remove, Path(self._harvests.pop(container).folder))
        self.gpu_watch.forget(orders.forget)
        for call in orders.calls:
            self._calls.answer(call)

    def close(self) -> None:
        self._closed.set()
        self.keepers.close()
        self._scratch_root.remove_if_empty()

    @cached_property
    def _calls(self) -> "Calls":
        from clustermgr.agent.local.calls import Calls  # late: see there

        return Calls(self._link, self._enter)

    def _enter(self, call: Call) -> socket.socket:
        with self._news:
            if not self._news.wait_for(
                lambda: call.container not in self._unstarted, CALL_WAIT_SECONDS
            ):
                raise Unreachable("The job has yet to start on its node.")
        return self.keepers.open_tunnel(call)

    def _stop(self, container: int) -> None:
        self.keepers.send(ToKeeper(changes=[Desired(container, stop=True)]))

    def _never_ran(self, report: Report) -> None:
        self.gpu_watch.heard(report)
        self._unstarted.discard(report.container)
        self._news.notify_all()
        self._listener([report], [])

    def _begin(self, start: Start) -> Task | None:
        container = start.launch.container
        try:
            job = self._resolver.resolve(start, isolated=self.keeper.denies_devices)
            if start.launch.gpus:
                self.gpu_watch.add(container, start.launch.gpus, job.spec.gpu_share_mib)
            if not (to_stage := job.to_stage):
                return job.task()
        except Exception as error:  # or one job would end every agent that is sent it
            self._never_ran(failed_start(container, error))
            return None
        self._staging[container] = job
        if to_stage.inputs:
            self._listener([Report(container, message="its inputs are on their way")], [])
        self._incoming.run(self._stage, job, to_stage)
        return None

    def _change_staging(self, change: Desired) -> bool:
        if not (job := self._staging.get(change.container)):
            return False
        job.start.time_limit_seconds, job.last_change = change.time_limit_seconds, change
        if change.stop:
            del self._staging[change.container]
            self._never_ran(Report(change.container, ending=Ending.NEVER_STARTED))
        return True

    def _stage(self, job: LocalJob, spec: JobSpec) -> None:
        container, harvest = job.start.launch.container, None
        if container not in self._staging:
            return
        try:
            harvest = self._fill_folder(job, spec)
            with self._lock:
                if container in self._staging:
                    changes = [job.last_change] if job.last_change else []
                    self.keepers.send(ToKeeper([job.task(harvest)], changes))
                    self._harvests[container] = harvest
                    del self._staging[container]
                    return
        except _Abandoned:
            return
        except Exception as error:
            with self._lock:
                if self._staging.pop(container, None):
                    self._never_ran(failed_start(container, error))
        if harvest:
            scratch.remove(Path(harvest.folder))

    def _fill_folder(self, job: LocalJob, spec: JobSpec) -> Harvest:
        launch = job.start.launch
        owner = find_account(job.account, self._folder) if job.account else None
        saved = launch.saved if job.in_scratch else []
        # Not by its name, which an expired standby's successor is given again.
        name = f"{launch.cluster}.{launch.index}-{launch.container}"
        try:
            return self._retry_until_reachable(
                lambda: scratch.stage(
                    spec, saved, self._scratch_root.path() / name, self._cache, owner
                )
            )
        except OSError as error:
            # Blamed on the node, inputs that are too large would set aside one node after another.
            if error.errno == errno.ENOSPC and not self._node.disk_problem():
                message = "its inputs do not fit on the node's disk"
                raise CannotRun(message, Ending.TRANSFER_FAILED) from None
            raise CannotRun(f"cannot fill a scratch folder: {error}", Ending.NODE_FAULT) from None

    def _harvest(self, harvest: Harvest, report: Report) -> None:
        try:
            results.collect(harvest, report, Sender(self._link, self._retry_until_reachable))
        except _Abandoned:
            return
        except Exception as error:
            report.ending, report.message = Ending.TRANSFER_FAILED, cause_of(error)
        self._listener([report], [])

    def _retry_until_reachable(self, transfer: Callable[[], T]) -> T:
        pause = RETRY_SECONDS
        while True:
            with suppress(Unreachable):
                return transfer()
            if self._closed.wait(pause):
                raise _Abandoned
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    def _hear(self, news: FromKeeper) -> None:
        reports, harvesting = [], []
        self._sampler.heard(news.samples)
        with self._lock:
            for container, note in news.notes.items():
                with suppress(*UNREADABLE):
                    self._harvests[container] = msgpack.decode(note, type=Harvest)
            self._news.notify_all()
            for report in news.reports:
                self.gpu_watch.heard(report, news.starters.get(report.container))
                if report.started_at or report.ending:
                    self._unstarted.discard(report.container)
                if not (report.ending and report.container in news.notes):
                    reports.append(report)
                elif report.container not in self._harvests:
                    report.ending = Ending.TRANSFER_FAILED
                    report.message = "its node's record of its scratch folder cannot be read"
                    reports.append(report)
                elif report.container not in self._harvested:
                    self._harvested.add(report.container)
                    harvesting.append((self._harvests[report.container], report))
                    reports.append(Report(report.container, started_at=report.started_at))
        self._listener(reports, news.output)
        for harvest, report in harvesting:
            self._outgoing.run(self._harvest, harvest, report)
