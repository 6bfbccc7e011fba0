"""PRE and POST scripts, which run beside the runner and so as the DAG's owner."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import IO, Any

from clustermgr.core.dags import Step
from clustermgr.dialects.dag.flow import MAX_SCRIPTS, Flow
from clustermgr.dialects.dag.graph import Script

CANNOT_START = 127
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.01, 2


class Scripts:
    def __init__(self, flow: Flow, dag_id: int, log: IO[str]) -> None:
        self._flow, self._dag_id, self._log = flow, dag_id, log
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._deferred: dict[int, float] = {}
        self._last_start = 0.0
        self.job_counts: dict[int, int] = {}  # of the nodes that are in POST

    @property
    def pause_seconds(self) -> float | None:
        """When to look again, if there is anything to look at. Long scripts are asked seldom."""
        if not (self._running or self._deferred):
            return None
        waited = time.monotonic() - self._last_start
        return min(_SHORTEST_PAUSE_SECONDS + waited / 4, _LONGEST_PAUSE_SECONDS)

    def reap(self) -> None:
        for number, process in list(self._running.items()):
            if self._flow.is_stopped(number):
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            if (value := process.poll()) is not None:
                del self._running[number]
                how = (
                    f"exited with code {value}" if value >= 0 else f"was killed by signal {-value}"
                )
                self._ended(number, value, how)

    def start(self) -> None:
        """Call it once the nodes' states are recorded."""
        for number in list(self._due()):
            self._deferred.pop(number, None)
            if self._flow.is_stopped(number):
                self._ended(number, -signal.SIGKILL, "was stopped")
                continue
            try:
                self._running[number] = self._spawn(number)
                self._last_start = time.monotonic()
            except OSError as error:
                self._ended(
                    number, CANNOT_START, f"could not start: {error.filename}: {error.strerror}"
                )

    def _due(self) -> Iterator[int]:
        for state in (Step.PRE, Step.POST):
            numbers = self._flow.at[state]
            room = MAX_SCRIPTS - len(numbers.intersection(self._running))
            yield from [
                number
                for number in sorted(numbers.difference(self._running))
                if self._deferred.get(number, 0) <= time.monotonic()
                or self._flow.is_stopped(number)
            ][:room]

    def _script(self, number: int) -> Script:
        node = self._flow.graph.nodes[number]
        script = node.pre if number in self._flow.at[Step.PRE] else node.post
        assert script
        return script

    def _spawn(self, number: int) -> "subprocess.Popen[bytes]":
        script, folder = self._script(number), self._flow.graph.nodes[number].folder
        program, *arguments = script.words
        macros = self._macros(number)
        streams: dict[str, Any] = {"stdout": self._log, "stderr": self._log}
        with ExitStack() as files:
            if script.debug:
                debug = files.enter_context(open(os.path.join(folder, script.debug[0]), "ab"))
                streams |= {
                    name: debug for name in streams if script.debug[1] in (name.upper(), "ALL")
                }
            return subprocess.Popen(
                [
                    os.path.join(folder, program),
                    *(str(macros.get(a.upper(), a)) for a in arguments),
                ],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
                **streams,
            )

    def _macros(self, number: int) -> Mapping[str, object]:
        flow = self._flow
        node, progress = flow.graph.nodes[number], flow.progress[number]
        macros: dict[str, object] = {
            "$JOB": node.name,
            "$NODE": node.name,
            "$RETRY": progress.retries_used,
            "$MAX_RETRIES": node.retries,
            "$DAGID": self._dag_id,
            "$DAG_STATUS": int(flow.status),
            "$NODE_COUNT": len(flow.progress),
            "$DONE_COUNT": len(flow.at[Step.DONE]),
            "$QUEUED_COUNT": len(flow.at[Step.RUNNING]),
            "$FAILED_COUNT": len(flow.at[Step.FAILED]),
        }
        if progress.state is Step.POST:
            jobs = self.job_counts.get(number, 0)
            macros |= {
                "$RETURN": progress.value,
                "$SUCCESS": progress.value == 0,
                "$PRE_SCRIPT_RETURN": 0 if node.pre else -1,
                "$JOBID": f"{progress.job_cluster}.{jobs - 1}" if jobs else "-1.-1",
                "$CLUSTERID": progress.job_cluster if jobs else -1,
                "$JOB_COUNT": jobs,
            }
        return macros

    def _ended(self, number: int, value: int, how: str) -> None:
        defer, state = self._script(number).defer, self._flow.progress[number].state
        if defer and value == defer[0]:
            self._deferred[number] = time.monotonic() + defer[1]
        elif state is Step.PRE:
            self._flow.pre_ended(number, value, f"Its PRE script {how}.")
        else:
            self.job_counts.pop(number, None)
            self._flow.post_ended(number, value, f"Its POST script {how}.")
