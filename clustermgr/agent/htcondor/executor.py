"""Makes the pool's queue match this node's containers, and reports what becomes of them.

Each round starts from one query of the queue, in which every job carries its container's id,
and from the sandboxes on disk. So a round that was cut short is simply done again.
"""

import logging
import secrets
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from queue import SimpleQueue

from msgspec.structs import replace

from clustermgr.agent.executor import Listener, Orders, cause_of, failed_start
from clustermgr.agent.files.cache import Cache
from clustermgr.agent.files.sender import Sender
from clustermgr.agent.htcondor.description import describe
from clustermgr.agent.htcondor.job_ads import JobAd, JobStatus
from clustermgr.agent.htcondor.node import PoolNode, PoolOptions
from clustermgr.agent.htcondor.pool import Pool, PoolError
from clustermgr.agent.htcondor.sandbox import Sandbox
from clustermgr.agent.link import Link
from clustermgr.core.errors import ClusterError, Unreachable
from clustermgr.core.messages import Desired, NodeFacts, NodeStatus, Report
from clustermgr.core.states import Ending

logger = logging.getLogger(__name__)
ROUND_SECONDS = 0.25
QUIET_ROUND_SECONDS = 5.0  # a busy schedd serves others too
BUSY_SECONDS = 30.0  # how long after the last change the rounds stay quick
SPOOLING_SECONDS = 30.0  # for the schedd to release a job whose inputs it has
CLOCK_MARGIN_SECONDS = 3600


class PoolExecutor:
    def __init__(self, folder: Path, options: PoolOptions, link: Link, name: str) -> None:
        self._root = folder.resolve() / "pool"
        self._link = link
        # Marks this agent's jobs among all that its account has in the pool.
        tag_file = folder / "pool-tag"
        if not tag_file.exists():
            tag_file.write_text(f"{name}-{secrets.token_hex(8)}")
        self._tag = tag_file.read_text()
        self._pool = Pool(self._tag, options.schedd)
        self._node = PoolNode(self._pool, options)
        self._cache = Cache(folder / "inputs", link)
        self._orders: SimpleQueue[Orders] = SimpleQueue()
        self._woken, self._closed = threading.Event(), threading.Event()
        self._sandboxes: dict[int, Sandbox] = {}
        self._reported: dict[int, Report] = {}
        self._new_limits: dict[int, int] = {}
        self._idle: set[int] = set()
        self._changed_at = time.monotonic()
        self._problem = ""

    def open(self, listener: Listener) -> None:
        self._listener = listener
        self._root.mkdir(mode=0o700, exist_ok=True)
        self._cache.drop_drafts()
        for sandbox in Sandbox.left_in(self._root):
            self._sandboxes[sandbox.container] = sandbox
            ended = sandbox.record.ended
            listener([ended or Report(sandbox.container)], list(sandbox.output()) if ended else [])
        threading.Thread(target=self._work, daemon=True).start()

    def facts(self) -> NodeFacts:
        return self._node.facts()

    def status(self) -> NodeStatus:
        return self._node.status(self._problem)

    def apply(self, orders: Orders) -> None:
        self._orders.put(orders)
        self._woken.set()

    def close(self) -> None:
        self._closed.set()
        self._woken.set()

    def _work(self) -> None:
        while not self._closed.is_set():
            self._woken.clear()
            try:
                while not self._orders.empty():
                    self._take(self._orders.get())
                self._round()
                self._problem = ""
            except Unreachable:
                pass  # the agent is saying so already, and the next round tries again
            except (PoolError, OSError) as error:
                self._problem = str(error)
            except Exception as error:
                logger.exception("A round with the pool failed.")
                self._problem = f"The agent failed with {error!r}. See its log."
            is_busy = self._sandboxes and time.monotonic() - self._changed_at < BUSY_SECONDS
            self._woken.wait(ROUND_SECONDS if is_busy else QUIET_ROUND_SECONDS)

    def _take(self, orders: Orders) -> None:
        self._changed_at = time.monotonic()
        for start in orders.starts:
            self._sandboxes[start.launch.container] = Sandbox.create(self._root, start)
        for change in orders.changes:
            if sandbox := self._sandboxes.get(change.container):
                self._change(sandbox, change)
        for container in orders.forget:
            self._reported.pop(container, None)
            if sandbox := self._sandboxes.pop(container, None):
                sandbox.remove()

    def _change(self, sandbox: Sandbox, change: Desired) -> None:
        start = sandbox.record.start
        if change.stop:
            self._leave(sandbox, Report(sandbox.container, ending=Ending.STOPPED))
        elif (limit := change.time_limit_seconds) and limit != start.time_limit_seconds:
            start.time_limit_seconds = self._new_limits[sandbox.container] = limit

    def _round(self) -> None:
        ads: dict[int, JobAd] = {}
        for ad in self._pool.queue():  # beside a withdrawn copy, the other one counts
            if ad.job_status != JobStatus.REMOVED or ad.clustermgr_container not in ads:
                ads[ad.clustermgr_container] = ad
        live = [sandbox for sandbox in self._sandboxes.values() if not sandbox.record.ended]
        queued = [sandbox for sandbox in live if sandbox.container in ads]
        absent = [sandbox for sandbox in live if sandbox.container not in ads]
        unsent = [s for s in absent if not (s.record.may_have_run or s.record.leaving)]
        gone = [s for s in absent if s.record.may_have_run or s.record.leaving]

        refusal = self._submit(unsent)  # first, since the pool's slots may be waiting for it
        self._follow(queued, ads)
        self._account_for(gone)
        idle = {pk for pk, ad in ads.items() if ad.job_status == JobStatus.IDLE}
        if idle - self._idle:
            self._pool.ask_for_matches()
        self._idle = idle
        in_queue = {pk for pk, ad in ads.items() if ad.job_status != JobStatus.REMOVED}
        self._pool.discard(in_queue - {sandbox.container for sandbox in live})
        for seconds in set(self._new_limits.values()):
            alike = [pk for pk in in_queue if self._new_limits.get(pk) == seconds]
            if alike:  # an edit that matches no job is an error
                self._pool.set_time_limit(alike, seconds)
        self._new_limits.clear()
        if refusal:
            raise refusal

    def _submit(self, sandboxes: Sequence[Sandbox]) -> PoolError | None:
        """A full schedd's refusal is returned, since its other jobs must still be followed."""
        batches: dict[tuple[tuple[str, str], ...], list[Sandbox]] = {}
        for sandbox in sandboxes:
            if keys := self._prepare(sandbox):
                batches.setdefault(tuple(keys.items()), []).append(sandbox)
        for items, batch in batches.items():
            try:
                folders = {sandbox.container: sandbox.job_folder for sandbox in batch}
                submitted = self._pool.submit(dict(items), folders)
            except PoolError as error:
                return error
            except ClusterError as error:
                for sandbox in batch:
                    self._fail(sandbox, Ending.CANNOT_START, str(error))
                continue
            for sandbox in batch:
                self._mark(sandbox, may_have_run=True)
            self._pool.spool(submitted)
            for sandbox in batch:
                sandbox.spooling_until = time.monotonic() + SPOOLING_SECONDS
        return None

    def _prepare(self, sandbox: Sandbox) -> dict[str, str] | None:
        start = sandbox.record.start
        try:
            if start.launch.standby:  # a pool cannot promise to use only a sibling's slot
                self._fail(sandbox, Ending.NEVER_STARTED, "")
                return None
            keys = describe(start, sandbox.spec, self._tag)
            sandbox.save()
            sandbox.stage(self._cache)
        except Unreachable:
            raise
        except OSError as error:
            self._fail(sandbox, Ending.NODE_FAULT, f"cannot lay out its files: {error}")
            return None
        except Exception as error:
            self._end(sandbox, failed_start(sandbox.container, error))
            return None
        return keys

    def _follow(self, sandboxes: Sequence[Sandbox], ads: dict[int, JobAd]) -> None:
        completed, unspooled = [], []
        for sandbox in sandboxes:
            ad, record = ads[sandbox.container], sandbox.record
            report = ad.report()
            if ad.is_spooling and time.monotonic() > sandbox.spooling_until and not record.leaving:
                # Spooling was cut short, and only a new submission can be spooled.
                self._mark(sandbox, may_have_run=False)
                unspooled.append(sandbox.container)
                continue
            if ad.job_status == JobStatus.REMOVED and not record.may_have_run:
                continue
            self._mark(sandbox, may_have_run=True)
            limit = record.start.time_limit_seconds
            if report.ending is Ending.EXITED:
                completed.append((sandbox, report))
            elif report.ending:
                self._leave(sandbox, report)
            elif limit and report.started_at and time.time() > report.started_at + limit:
                self._leave(sandbox, replace(report, ending=Ending.OUT_OF_TIME))
            else:
                self._report(report)
        self._pool.withdraw_unspooled(unspooled)
        self._pool.stop([s.container for s in sandboxes if s.record.leaving])
        if completed:
            self._pool.retrieve([sandbox.container for sandbox, _ in completed])
        for sandbox, report in completed:
            try:
                sandbox.collect(report, Sender(self._link))
            except Unreachable:
                raise
            except Exception as error:
                report.ending, report.message = Ending.TRANSFER_FAILED, cause_of(error)
            self._end(sandbox, report)

    def _account_for(self, sandboxes: Sequence[Sandbox]) -> None:
        """End those that are not in the queue: we took them out, or somebody else did."""
        unexplained = [s for s in sandboxes if s.record.may_have_run and not s.record.leaving]
        if unexplained:
            since = min(sandbox.record.created_at for sandbox in unexplained) - CLOCK_MARGIN_SECONDS
            past = self._pool.history([sandbox.container for sandbox in unexplained], since)
            removed = {
                ad.clustermgr_container: ad.report()
                for ad in past
                if ad.job_status == JobStatus.REMOVED and ad.has_been_spooled
            }
            for sandbox in unexplained:
                lost = Report(sandbox.container, ending=Ending.LOST, message="the pool has lost it")
                sandbox.record.leaving = removed.get(sandbox.container, lost)
        for sandbox in sandboxes:
            if leaving := sandbox.record.leaving:
                never_ran = leaving.ending is Ending.STOPPED and not sandbox.record.may_have_run
                self._end(
                    sandbox, replace(leaving, ending=Ending.NEVER_STARTED) if never_ran else leaving
                )

    def _mark(self, sandbox: Sandbox, *, may_have_run: bool) -> None:
        if sandbox.record.may_have_run != may_have_run:
            sandbox.record.may_have_run = may_have_run
            sandbox.save()

    def _leave(self, sandbox: Sandbox, report: Report) -> None:
        """Note why it is to be taken out of the pool. The first reason stands."""
        if not sandbox.record.leaving:
            sandbox.record.leaving = report
            sandbox.save()

    def _fail(self, sandbox: Sandbox, ending: Ending, message: str) -> None:
        self._end(sandbox, Report(sandbox.container, ending=ending, message=message))

    def _end(self, sandbox: Sandbox, report: Report) -> None:
        sandbox.record.ended = report
        sandbox.save()
        self._changed_at = time.monotonic()
        self._listener([report], list(sandbox.output()))

    def _report(self, report: Report) -> None:
        if self._reported.get(report.container) != report:
            self._reported[report.container] = report
            self._changed_at = time.monotonic()
            self._listener([report], [])
