"""Runs containers on this machine, by way of the keeper.

A job in a shared folder goes straight to the keeper, and its reports straight back. One in a
scratch folder is held up on a worker thread each way, while its files travel.
"""

import errno
import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

from msgspec import msgpack

from clustermgr.agent.executor import Listener, Orders, Start
from clustermgr.agent.files import results, scratch
from clustermgr.agent.files.cache import Cache
from clustermgr.agent.keeper.connect import connect
from clustermgr.agent.keeper.wire import Channel, FromKeeper, Task, ToKeeper
from clustermgr.agent.link import Link
from clustermgr.agent.local.node import Node
from clustermgr.agent.local.options import Options
from clustermgr.agent.local.tasks import LocalJob, Resolver
from clustermgr.agent.local.workers import Workers
from clustermgr.core.errors import ClusterError, Unreachable
from clustermgr.core.messages import Desired, NodeFacts, NodeStatus, Report
from clustermgr.core.states import Ending

RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.5, 8.0

logger = logging.getLogger(__name__)
T = TypeVar("T")


class _Abandoned(Exception):
    """The agent is leaving. The next one takes up the transfer from its start."""


class LocalExecutor:
    def __init__(self, folder: Path, options: Options, link: Link, name: str) -> None:
        self._folder, self._options, self._link = folder.resolve(), options, link
        self._scratch_root = scratch.scratch_root(self._folder, options.scratch)
        self._node = Node(name, options, self._folder, self._scratch_root)
        self._resolver = Resolver(self._node, self._scratch_root)
        self._cache = Cache(folder / "inputs", link)
        self._incoming, self._outgoing = Workers(), Workers()
        self._closed = threading.Event()
        self._keeper_problem = ""
        self._lock = threading.Lock()  # over the channel's sending side and what follows
        self._channel: Channel[FromKeeper] | None = None
        self._live: dict[int, float | None] = {}  # in the keeper's hands, and when each started
        self._staging: dict[int, LocalJob] = {}
        self._harvests: dict[int, results.Harvest] = {}
        self._harvested: set[int] = set()

    def open(self, listener: Listener) -> None:
        self._listener = listener
        self._cache.drop_drafts()
        channel = self._connect()
        in_use = {harvest.folder for harvest in self._harvests.values()}
        for folder in scratch.leftovers(self._scratch_root, in_use):
            scratch.remove(folder)
        threading.Thread(target=self._follow_keeper, args=[channel], daemon=True).start()

    def facts(self) -> NodeFacts:
        return self._node.facts(self._link, self.keeper.enforcement)

    def status(self) -> NodeStatus:
        return self._node.status(self.keeper.pid, self._keeper_problem)

    def apply(self, orders: Orders) -> None:
        with self._lock:
            tasks = [task for start in orders.starts if (task := self._begin(start))]
            changes = [change for change in orders.changes if not self._change_staging(change)]
            self._send(ToKeeper(tasks, changes, orders.delivered, orders.forget))
            for container in self._harvests.keys() & orders.forget:
                self._harvested.discard(container)
                self._outgoing.run(scratch.remove, Path(self._harvests.pop(container).folder))

    def close(self) -> None:
        self._closed.set()
        with self._lock, suppress(OSError):
            if self._channel:
                self._channel.socket.shutdown(socket.SHUT_RDWR)
        with suppress(OSError):
            self._scratch_root.rmdir()

    def _begin(self, start: Start) -> Task | None:
        container = start.launch.container
        try:
            job = self._resolver.resolve(start)
        except Exception as error:  # or one job would end every agent that is sent it
            self._end(container, Ending.CANNOT_START, _cause(error))
            return None
        if not job.in_scratch:
            return job.task()
        self._staging[container] = job
        if job.spec.inputs:
            self._listener([Report(container, message="its inputs are on their way")], [])
        self._incoming.run(self._stage, job)
        return None

    def _change_staging(self, change: Desired) -> bool:
        if not (job := self._staging.get(change.container)):
            return False
        job.start.time_limit_seconds = change.time_limit_seconds
        if change.stop:
            del self._staging[change.container]
            self._end(change.container, Ending.NEVER_STARTED)
        return True

    def _stage(self, job: LocalJob) -> None:
        container, failure = job.start.launch.container, (Ending.NEVER_STARTED, "")
        harvest = None
        try:
            if container in self._staging:
                harvest = self._retry_until_reachable(partial(self._fill_folder, job))
        except _Abandoned:
            return
        except scratch.BadTransfer as error:
            failure = (Ending.TRANSFER_FAILED, str(error))
        except OSError as error:
            scratch.remove(Path(job.program.folder))
            # Blamed on the node, inputs that are too large would set aside one node after another.
            if error.errno == errno.ENOSPC and not self._node.disk_problem():
                failure = (Ending.TRANSFER_FAILED, "its inputs do not fit on the node's disk")
            else:
                failure = (Ending.NODE_FAULT, f"cannot fill a scratch folder: {error}")
        except Exception as error:
            failure = (Ending.CANNOT_START, _cause(error))
        with self._lock:
            wanted = self._staging.pop(container, None)
            if wanted and harvest:
                self._harvests[container] = harvest
                self._send(ToKeeper([job.task(note=msgpack.encode(harvest))]))
                return
            if wanted:
                self._end(container, *failure)
        scratch.remove(Path(job.program.folder))

    def _fill_folder(self, job: LocalJob) -> results.Harvest:
        folder, saved = Path(job.program.folder), job.start.launch.saved
        harvest = scratch.stage(job.spec, saved, folder, self._cache, job.account)
        job.program.staged_at = harvest.staged_at
        return harvest

    def _harvest(self, harvest: results.Harvest, report: Report) -> None:
        try:
            results.collect(harvest, report, self._upload)
        except _Abandoned:
            return
        except Exception as error:
            report.ending, report.message = Ending.TRANSFER_FAILED, _cause(error)
        self._listener([report], [])

    def _upload(self, file: BufferedReader) -> str:
        return self._retry_until_reachable(partial(self._link.upload, file))

    def _retry_until_reachable(self, transfer: Callable[[], T]) -> T:
        pause = RETRY_SECONDS
        while True:
            with suppress(Unreachable):
                return transfer()
            if self._closed.wait(pause):
                raise _Abandoned
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    def _end(self, container: int, ending: Ending, message: str = "") -> None:
        message = message.encode(errors="replace").decode()
        self._listener([Report(container, ending=ending, message=message)], [])

    def _send(self, orders: ToKeeper) -> None:
        """If the keeper has just died, its successor's first message shows what never arrived."""
        self._live |= {task.container: None for task in orders.tasks}
        if self._channel:
            self._channel.send(orders)

    def _connect(self) -> Channel[FromKeeper]:
        channel, hello = connect(self._folder, cgroups=self._options.cgroups)
        with self._lock:
            self._channel, self._keeper_problem = channel, ""
            self.keeper = FromKeeper(pid=hello.pid, enforcement=hello.enforcement)
            for container in self._live.keys() - {report.container for report in hello.reports}:
                if self._live.pop(container):
                    self._end(container, Ending.LOST, "its node's record of it was deleted")
                else:  # the keeper journals before it spawns
                    self._end(container, Ending.NEVER_STARTED)
        self._hear(hello)
        return channel

    def _follow_keeper(self, channel: Channel[FromKeeper]) -> None:
        while True:
            with channel.socket, suppress(EOFError):
                try:
                    while True:
                        self._hear(channel.receive_one())
                finally:
                    with self._lock:
                        self._channel = None
            if not (successor := self._reconnect()):
                return
            channel = successor

    def _reconnect(self) -> Channel[FromKeeper] | None:
        while not self._closed.is_set():
            logger.warning("%s", self._keeper_problem or "The keeper is gone. Starting another.")
            try:
                return self._connect()
            except (ClusterError, OSError) as error:
                self._keeper_problem = str(error)
                time.sleep(RETRY_SECONDS)
        return None

    def _hear(self, news: FromKeeper) -> None:
        reports, harvesting = [], []
        with self._lock:
            for container, note in news.notes.items():
                self._harvests[container] = msgpack.decode(note, type=results.Harvest)
            for report in news.reports:
                if report.ending:
                    self._live.pop(report.container, None)
                else:
                    self._live[report.container] = report.started_at
                if not (report.ending and report.container in news.notes):
                    reports.append(report)
                elif report.container not in self._harvested:
                    self._harvested.add(report.container)
                    harvesting.append((self._harvests[report.container], report))
                    reports.append(Report(report.container, started_at=report.started_at))
        self._listener(reports, news.output)
        for harvest, report in harvesting:
            self._outgoing.run(self._harvest, harvest, report)


def _cause(error: Exception) -> str:
    if isinstance(error, ClusterError):
        return str(error)
    logger.error("A job could not be handled.", exc_info=error)
    return f"the agent could not handle it ({error!r})"
