"""Storing a DAG, and answering its runner."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

import msgspec
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from clustermgr.control import submit
from clustermgr.core import dags
from clustermgr.core.dags import (
    DagNews,
    DagReport,
    DagResult,
    NewDag,
    NodeEnded,
    NodeProgress,
    Step,
)
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import literal
from clustermgr.core.specs import Submission, Transfer
from clustermgr.core.states import Ending, State
from clustermgr.dags.models import WITH_JOBS, Dag, DagNode
from jobs.lifecycle import requests
from jobs.lifecycle.ledger import open_ledger
from jobs.lifecycle.requests import Jobs
from jobs.models import Application, JobCluster

SWEEP_SECONDS = 10
ROWS_PER_STATEMENT = 5000
_PASSED_ON = ("name", "id", "queue", "after", "after_any", "notify")
PROGRESS_FIELDS = NodeProgress.__struct_fields__


@transaction.atomic
def store(new: NewDag, owner: User, idempotency_key: str = "") -> submit.Submitted:
    _check(new)
    submission = Submission(
        command=["clustermgr", "submit", literal(new.name)],
        folder=literal(new.folder),
        transfer=Transfer.ALWAYS,
        application_type="DAG",
        **{name: getattr(new, name) for name in _PASSED_ON},
        tags=[tag[:100] for tag in new.tags],
    )
    submitted = submit.submit(submission, owner, idempotency_key=idempotency_key, is_dag=True)
    if submitted.created:
        dag = Dag.objects.create(
            cluster=submitted.cluster, links=new.links, final=new.final, host=new.host
        )
        states = dict.fromkeys(new.done, Step.DONE)
        nodes = (
            DagNode(dag=dag, number=number, name=name, state=states.get(number, Step.WAITING))
            for number, name in enumerate(new.nodes)
        )
        DagNode.objects.bulk_create(nodes, ROWS_PER_STATEMENT)
    return submitted


def _check(new: NewDag) -> None:
    linked = [*chain.from_iterable(chain.from_iterable(new.links))]
    if len(linked) > dags.MAX_LINKED:
        raise BadInput(f"The links may name {dags.MAX_LINKED:,} nodes in all.", field="links")
    if (highest := max((*linked, *new.done, new.final or 0))) >= len(new.nodes):
        raise BadInput(f"There is no node {highest}: they are 0 to {len(new.nodes) - 1}.")
    _refuse_nul((new.host, *new.nodes))


def _refuse_nul(texts: Iterable[str]) -> None:
    if "\0" in "".join(texts):
        raise BadInput("A name or a reason holds a NUL character.")


def sync(dag_id: int, report: DagReport) -> tuple[DagNews, list[int]]:
    """Record what the runner says. Return its news, and the job clusters that may bring more."""
    results = filter(None, (report.abort, report.result))
    _refuse_nul(chain.from_iterable((result.reason, *result.notes) for result in results))
    _refuse_nul(node.reason for node in report.nodes)
    if sum(node.state is Step.SUBMITTING for node in report.nodes) > dags.MAX_QUEUED:
        message = f"{dags.MAX_QUEUED:,} nodes may be submitted at a time."  # each costs a query
        raise BadInput(message, field="nodes")
    with transaction.atomic():
        dag = Dag.objects.select_for_update(no_key=True).defer("links").get(pk=dag_id)
        cluster = JobCluster.objects.defer("spec_json").get(pk=dag_id)
        if dag.over and not cluster.ended_at:
            _reopen(dag)
        ids = _record(dag, report.nodes) if report.nodes and not dag.over else {}
        if report.abort:
            dag.abort = msgspec.to_builtins(report.abort)
        if report.result and not dag.over:
            dag.over = _end(cluster.pk, report.result)
        dag.heard_at = timezone.now()
        dag.save(update_fields=["abort", "over", "heard_at"])
    if dag.abort or cluster.killed_count:
        _remove_jobs(_stoppable().filter(dag=dag))
    ended, live = _look_at_running(dag)
    news = DagNews(
        paused=not cluster.ended_at and bool(cluster.held_count or cluster.blocked),
        removed=bool(cluster.killed_count),
        over=dag.over,
        abort=msgspec.convert(dag.abort, DagResult | None),
        job_clusters=ids,
        ended=ended,
    )
    return news, [dag_id, *live]


def _reopen(dag: Dag) -> None:
    """After `retry`: what is not done runs again, and so does the FINAL node."""
    again = dag.nodes.filter(~Q(state=Step.DONE) | Q(number=dag.final))
    again.update(state=Step.WAITING, retries_used=0, reason="")
    dag.over, dag.abort = False, None


def _record(dag: Dag, reported: list[NodeProgress]) -> dict[int, int]:
    rows = {row.number: row for row in dag.nodes.filter(number__in=[n.number for n in reported])}
    for node in reported:
        if not (row := rows.get(node.number)):
            raise BadInput(f"DAG {dag.pk} has no node {node.number}.", field="nodes")
        if node.state is Step.SUBMITTING and not node.job_cluster:
            is_repeated = (row.state, row.retries_used) == (node.state, node.retries_used)
            node.job_cluster = row.job_cluster if is_repeated else submit.reserve_cluster_id()
        for name in PROGRESS_FIELDS:
            setattr(row, name, getattr(node, name))
    # An insert that conflicts is several times quicker than bulk_update's CASE for each row.
    DagNode.objects.bulk_create(
        rows.values(),
        ROWS_PER_STATEMENT,
        update_conflicts=True,
        unique_fields=["pk"],
        update_fields=PROGRESS_FIELDS,
    )
    submitting = (node for node in reported if node.state is Step.SUBMITTING)
    return {node.number: node.job_cluster for node in submitting if node.job_cluster}


def _end(cluster_id: int, result: DagResult) -> bool:
    """Return False if it has just been held: it then ends when it is released."""
    with open_ledger([cluster_id], specs=False) as ledger:
        cluster = ledger.clusters[cluster_id]
        jobs = Jobs(ledger, cluster, Application.objects.filter(cluster=cluster))
        requests.end_dag(jobs, result.exit_code, result.reason, result.notes)
        return not cluster.live_count


def _look_at_running(dag: Dag) -> tuple[list[NodeEnded], list[int]]:
    running = dag.nodes.filter(WITH_JOBS, state=Step.RUNNING)
    numbers = dict(running.values_list("job_cluster", "number"))
    # A runner may name any id, so the owner is checked.
    clusters = JobCluster.objects.filter(
        pk__in=running.values("job_cluster"), owner__job_clusters=dag.pk
    ).values_list("pk", "ended_at", "size", "failed_count", "killed_count", "has_results")
    ended, live, failing = [], [], []
    for pk, ended_at, size, failed, killed, has_results in clusters:
        if (number := numbers.pop(pk, None)) is None:
            continue
        if ended_at:
            value, reason = _first_failure(pk) if failed or killed else (0, "")
            ended.append(NodeEnded(number, value, reason, size, has_results))
            continue
        live.append(pk)
        failing += [pk] if failed or killed else []
    _remove(failing, "Removed, as another job of its DAG node did not succeed.")
    for pruned, number in numbers.items():
        ended.append(NodeEnded(number, dags.REMOVED, f"Job cluster {pruned} is no longer kept."))
    return ended, live


def _first_failure(cluster_id: int) -> tuple[int, str]:
    jobs = Application.objects.filter(cluster=cluster_id, state__in=(State.FAILED, State.KILLED))
    if not (job := jobs.order_by("state", "ended_at", "index").first()):  # it was just retried
        return 1, f"Job cluster {cluster_id} failed."
    reason = f"Job {job.job_id}: {job.diagnostics}"[:2000]
    if job.state == State.KILLED:
        return dags.REMOVED, reason
    otherwise = 127 if job.ending == Ending.CANNOT_START else 1
    return -job.signal if job.signal else job.exit_code or otherwise, reason


def stop_removed() -> None:
    """A chore, since a DAG may be removed while its runner is away."""
    _remove_jobs(_stoppable().filter(dag__cluster__killed_count__gt=0))


def _stoppable() -> QuerySet[DagNode]:
    return DagNode.objects.filter(WITH_JOBS).filter(Q(dag__final=None) | ~Q(dag__final=F("number")))


def _remove_jobs(nodes: QuerySet[DagNode]) -> None:
    by_dag: defaultdict[int, list[int]] = defaultdict(list)
    for dag_id, cluster_id in nodes.exclude(job_cluster=None).values_list("dag", "job_cluster"):
        by_dag[dag_id].append(cluster_id or 0)
    for dag_id, ids in by_dag.items():
        own = JobCluster.objects.filter(pk__in=ids, ended_at=None, owner__job_clusters=dag_id)
        _remove(list(own.values_list("pk", flat=True)), f"Removed, as DAG {dag_id} was stopped.")


def _remove(cluster_ids: list[int], reason: str) -> None:
    for cluster_id in cluster_ids:
        with open_ledger([cluster_id], specs=False) as ledger:
            for cluster in ledger.clusters.values():
                jobs = Jobs(ledger, cluster, Application.objects.filter(cluster=cluster))
                requests.remove(jobs, reason, requests.SCHEDULER)
