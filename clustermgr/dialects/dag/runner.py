"""Takes one DAG to its end.

Each step is recorded on the server before it is taken, so a runner that follows a dead one may
repeat a script, but submits no node twice: a node's job cluster has its id before it exists.
"""

import time
from contextlib import suppress
from typing import IO, Any

import msgspec

from clustermgr.client import control, follower, submitting
from clustermgr.client.connection import Connection, Row, retry_while_away
from clustermgr.client.follower import tickets
from clustermgr.core import dags
from clustermgr.core.dags import DagNews, DagReport, NodeEnded, NodeProgress, Step
from clustermgr.core.errors import BadInput, Forbidden, NotFound, Refused
from clustermgr.core.ids import JobRange
from clustermgr.dialects.dag.flow import Flow
from clustermgr.dialects.dag.scripts import Scripts
from clustermgr.dialects.dag.submitting import (
    Plan,
    expand_node,
    hand_over,
    inner_plan,
    submit_dag,
    tag_of,
)

MOST_NOTES = 10


class Runner:
    def __init__(self, connection: Connection, dag_id: int, plan: Plan, log: IO[str]) -> None:
        self.connection, self.id, self.plan, self.log = connection, dag_id, plan, log
        self.news = self._sync(DagReport())  # which, after `retry`, lets what failed wait again
        nodes = retry_while_away(lambda: connection.get(f"dags/{dag_id}/"))["nodes"]
        self.flow = Flow(plan.graph, msgspec.convert(nodes, list[NodeProgress]))
        self.scripts = Scripts(self.flow, dag_id, log)
        self.notes: dict[str, None] = {}
        self._put_off: set[int] = set()  # refused for now, and tried again when a node ends
        # A dead runner may have submitted these, or have had to wait for their event logs.
        self._uncertain = set(self.flow.at[Step.SUBMITTING])
        self._with_logs = self._uncertain | self.flow.at[Step.RUNNING]
        for number in self.flow.at[Step.POST]:
            self.scripts.job_counts[number] = (self._cluster_of(number) or {}).get("size", 0)

    def run(self) -> None:
        flow = self.flow
        while not self.news.over:
            flow.removed, flow.abort = self.news.removed, flow.abort or self.news.abort
            for ended in self.news.ended:
                self._jobs_ended(ended)
            self.scripts.reap()
            if not self.news.paused:
                flow.start()
            if not flow.changed and not self.news.paused:
                self.scripts.start()
                self._submit_nodes()
            self._report()

    def _report(self) -> None:
        flow, news = self.flow, self.news
        report = DagReport([flow.progress[number] for number in sorted(flow.changed)])
        report.paused, report.removed = news.paused, news.removed
        report.abort = None if news.abort else flow.abort
        if not (flow.changed or news.paused) and flow.has_ended:
            report.result = flow.result()
            report.result.notes += list(self.notes)[:MOST_NOTES]
            self._say(f"It ends with {report.result.exit_code}. {report.result.reason}")
        for node in report.nodes:
            ids = f" as job cluster {node.job_cluster}" * (node.state is Step.RUNNING)
            self._say(
                f"{self.plan.graph.nodes[node.number].name}: {node.state}{ids}. {node.reason}"
            )
        flow.changed.clear()
        self.news = self._sync(report, self.scripts.pause_seconds or dags.WAIT_SECONDS)
        for number, cluster_id in self.news.job_clusters.items():
            flow.progress[number].job_cluster = cluster_id
        if report.nodes and not self.news.paused and not self.news.removed:
            self.scripts.start()
            self._submit_nodes()

    def _sync(self, report: DagReport, wait: float = 0) -> DagNews:
        def call() -> Any:
            return self.connection.call(
                "POST", f"dags/{self.id}/sync/", report, query={"wait": wait}
            )

        answer = retry_while_away(call, on_outage=lambda error: self._say(f"Waiting: {error}"))
        return msgspec.convert(answer, DagNews, str_keys=True)

    def _jobs_ended(self, ended: NodeEnded) -> None:
        number, value, reason = ended.number, ended.value, ended.reason
        cluster_id = self.flow.progress[number].job_cluster or 0
        if ended.has_results or number in self._with_logs:
            self._with_logs.discard(number)
            problems = []
            with suppress(NotFound):
                problems = retry_while_away(lambda: follower.catch_up(self.connection, cluster_id))
            if problems and not value:  # its children would read what was there before
                value, reason = 1, problems[0]
        self.scripts.job_counts[number] = ended.size
        self.flow.jobs_ended(number, value, reason)
        self._put_off.clear()

    def _submit_nodes(self) -> None:
        flow = self.flow
        numbers = flow.at[Step.SUBMITTING] - self._put_off
        started = time.monotonic()
        for number in sorted(numbers, key=lambda number: flow.progress[number].job_cluster or 0):
            if time.monotonic() - started > dags.WAIT_SECONDS:
                return
            try:
                retry_while_away(lambda number=number: self._submit(number))  # type: ignore[misc]
            except (BadInput, Refused, OSError) as error:
                # A full queue or a cap may have room again once one of the DAG's own nodes ends.
                is_lasting = isinstance(error, Forbidden | NotFound) or not isinstance(
                    error, Refused
                )
                if flow.at[Step.RUNNING] and not is_lasting:
                    self._put_off.add(number)
                    flow.put_off(number, str(error))
                else:
                    flow.jobs_ended(number, dags.NOT_SUBMITTED, str(error))
            else:
                flow.submitted(number)
            self._uncertain.discard(number)

    def _submit(self, number: int) -> None:
        node = self.plan.graph.nodes[number]
        stored = self._cluster_of(number) if node.is_dag or number in self._uncertain else None
        self._uncertain.add(number)  # should the answer be lost
        if stored and tickets.may_exist(stored["id"]):
            if node.is_dag and stored["counts"]["FAILED"]:
                control.act(self.connection, "retry", [JobRange(stored["id"])])
            follower.resume(self.connection, stored["id"])
        elif self.flow.is_stopped(number) and not stored:
            raise BadInput("It was stopped before it was submitted.")
        elif node.is_dag:
            self._submit_dag(number, stored)
        else:
            self._submit_jobs(number, stored)

    def _submit_dag(self, number: int, stored: Row | None) -> None:
        plan, warnings = inner_plan(self.plan, number)
        self._note(warnings)
        if stored:
            hand_over(self.connection, stored, plan)
            return
        name, cluster_id = (
            self.plan.graph.nodes[number].name,
            self.flow.progress[number].job_cluster,
        )
        tags = [tag_of(self.id)]
        submit_dag(self.connection, plan, name=name, id=cluster_id, tags=tags, notify=[])

    def _submit_jobs(self, number: int, stored: Row | None) -> None:
        expansion = expand_node(self.plan, self.flow, number, self.id)
        [submission] = expansion.submissions
        if not stored:
            expansion.prepare(self.connection)
            stored = submitting.store(self.connection, submission)
            self._note([*expansion.warnings, *stored["notices"]])
        follower.follow(self.connection, stored, submission)
        if submission.log:
            self._with_logs.add(number)

    def _cluster_of(self, number: int) -> Row | None:
        if cluster_id := self.flow.progress[number].job_cluster:
            with suppress(NotFound):
                return retry_while_away(lambda: self.connection.get(f"job-clusters/{cluster_id}/"))
        return None

    def _note(self, warnings: list[str]) -> None:
        for text in warnings:
            if text[:2000] not in self.notes:
                self.notes[text[:2000]] = None
                self._say(f"Warning: {text}")

    def _say(self, text: str) -> None:
        with suppress(OSError):  # a full disk must not stop the DAG
            print(time.strftime("%Y-%m-%d %H:%M:%S"), text.strip(), file=self.log, flush=True)
