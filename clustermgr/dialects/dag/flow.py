"""DAGMan's rules for what runs next. It starts nothing itself, and reads no clock."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import IntEnum

from clustermgr.core.dags import MAX_QUEUED, DagResult, NodeProgress, Step
from clustermgr.core.units import plural
from clustermgr.dialects.dag.graph import Graph, Waits

MAX_SCRIPTS = 20
SUBMITS_PER_ROUND = 100  # so that endings are seen in between
_WITH_JOBS = (Step.SUBMITTING, Step.RUNNING)
_UNDER_WAY = (Step.PRE, *_WITH_JOBS, Step.POST)
_NAMED = 3

Turn = tuple[int, int]  # the negated priority, and the node


class DagStatus(IntEnum):
    """DAGMan's $DAG_STATUS."""

    FINE = 0
    NODE_FAILED = 2
    ABORTED = 3
    REMOVED = 4


class Flow:
    """Made from the nodes' recorded progress, so that a new runner goes on where one died."""

    def __init__(self, graph: Graph, progress: Sequence[NodeProgress]) -> None:
        self.graph, self.progress = graph, progress
        self.abort: DagResult | None = None
        self.removed = False
        self.changed: set[int] = set()
        self.at: dict[Step, set[int]] = {state: set() for state in Step}
        self._queued: Counter[str] = Counter()  # by category
        self._before_script: list[Turn] = []
        self._before_jobs: defaultdict[str, list[Turn]] = defaultdict(list)
        self._waits = Waits(graph)
        for node in progress:
            self.at[node.state].add(node.number)
            self._queued[graph.nodes[node.number].category] += node.state in _WITH_JOBS
            if node.state is Step.DONE:
                list(self._waits.finish(node.number))
        for number in self._waits.free():
            if number != graph.final or progress[number].state is Step.READY:
                self._line_up(number)

    @property
    def status(self) -> DagStatus:
        if self.removed or self.abort:
            return DagStatus.REMOVED if self.removed else DagStatus.ABORTED
        return DagStatus.NODE_FAILED if self.at[Step.FAILED] else DagStatus.FINE

    def is_stopped(self, number: int) -> bool:
        return bool(self.removed or self.abort) and number != self.graph.final

    @property
    def has_ended(self) -> bool:
        """Ask just after `start`."""
        return not self._is_busy and not any(self._before_jobs.values())

    @property
    def _is_busy(self) -> bool:
        return any(self.at[state] for state in _UNDER_WAY) or bool(self._before_script)

    def start(self) -> None:
        """Move on the nodes whose turn it is, to PRE or to SUBMITTING."""
        self._start_lined_up()
        final = self.graph.final
        if self.has_ended and final in self.at[Step.WAITING] and final is not None:
            self._line_up(final)
            self._start_lined_up()

    def _start_lined_up(self) -> None:
        submits = 0
        while submits < SUBMITS_PER_ROUND and (number := self._next_for_jobs()) is not None:
            if self.graph.nodes[number].noop:
                self.jobs_ended(number, 0)
                continue
            # A SUBDAG that failed goes on where it was.
            if not (self.graph.nodes[number].is_dag and (self.progress[number].value or 0) > 0):
                self.progress[number].job_cluster = None
            self._move(number, Step.SUBMITTING, "")
            submits += 1
        while self._before_script and len(self.at[Step.PRE]) < MAX_SCRIPTS:
            if not self.is_stopped(number := heapq.heappop(self._before_script)[1]):
                self._move(number, Step.PRE)

    def _next_for_jobs(self) -> int | None:
        if sum(len(self.at[state]) for state in _WITH_JOBS) >= MAX_QUEUED:
            return None
        while turns := [
            (line[0], category)
            for category, line in self._before_jobs.items()
            if self._queued[category] < (self.graph.max_jobs.get(category) or MAX_QUEUED)
        ]:
            (_, number), category = min(turns)
            heapq.heappop(self._before_jobs[category])
            if not self._before_jobs[category]:
                del self._before_jobs[category]
            if not self.is_stopped(number):
                return number
        return None

    def _line_up(self, number: int) -> None:
        node, state = self.graph.nodes[number], self.progress[number].state
        if state in (Step.WAITING, Step.READY):
            needs_script = node.pre and state is Step.WAITING
            line = self._before_script if needs_script else self._before_jobs[node.category]
            heapq.heappush(line, (-node.priority, number))

    def pre_ended(self, number: int, value: int, reason: str = "") -> None:
        if value == self.graph.nodes[number].pre_skip:
            self._succeed(number)
        elif value or self.graph.nodes[number].abort_on == 0:
            self._conclude(number, value, reason)
        else:
            self._move(number, Step.READY)
            self._line_up(number)

    def submitted(self, number: int) -> None:
        self._move(number, Step.RUNNING, "")

    def put_off(self, number: int, reason: str) -> None:
        self._move(number, Step.SUBMITTING, reason)

    def jobs_ended(self, number: int, value: int, reason: str = "") -> None:
        self.progress[number].value = value
        if self.graph.nodes[number].post and not self.is_stopped(number):
            self._move(number, Step.POST, reason)
        elif self.graph.nodes[number].post:
            self._move(number, Step.FAILED, reason or "It was stopped before its POST script.")
        else:
            self._conclude(number, value, reason)

    def post_ended(self, number: int, value: int, reason: str = "") -> None:
        self._conclude(number, value, f"{self.progress[number].reason} {reason}".strip())

    def _conclude(self, number: int, value: int, reason: str) -> None:
        node, progress = self.graph.nodes[number], self.progress[number]
        if value == node.abort_on and not (self.abort or self.removed):
            code = value % 256 if node.abort_code is None else node.abort_code
            self.abort = DagResult(
                code, f"Node {node.name} returned {value}, which aborts the DAG."
            )
        may_retry = progress.retries_used < node.retries and value != node.unless_exit
        if not value:
            self._succeed(number)
        elif may_retry and not self.is_stopped(number):
            progress.retries_used += 1
            self._move(number, Step.WAITING, reason)
            self._line_up(number)
        else:
            self._move(number, Step.FAILED, reason)

    def _succeed(self, number: int) -> None:
        self._move(number, Step.DONE, "")
        for child in self._waits.finish(number):
            self._line_up(child)

    def _move(self, number: int, state: Step, reason: str | None = None) -> None:
        progress = self.progress[number]
        change = (state in _WITH_JOBS) - (progress.state in _WITH_JOBS)
        self._queued[self.graph.nodes[number].category] += change
        self.at[progress.state].remove(number)
        self.at[state].add(number)
        progress.state = state
        if reason is not None:
            progress.reason = reason[:2000]
        self.changed.add(number)

    def result(self) -> DagResult:
        """As in DAGMan, a FINAL node alone decides."""
        failed, final = sorted(self.at[Step.FAILED]), self.graph.final
        said = [
            f"{self.graph.nodes[n].name} failed: {self.progress[n].reason}" for n in failed[:_NAMED]
        ]
        unstarted = len(self.at[Step.WAITING]) + len(self.at[Step.READY])
        counts = f"{len(failed):,} of {plural(len(self.progress), 'node')} failed"
        counts += f", and {unstarted:,} did not start." if unstarted else "."
        reason = " ".join((self.abort.reason if self.abort else counts, *said))[:2000]
        code = self.abort.exit_code if self.abort else int(bool(failed))
        if final is not None:
            code = int(final in failed)
        return DagResult(code, reason) if code else DagResult(0, notes=[reason] * bool(self.status))
