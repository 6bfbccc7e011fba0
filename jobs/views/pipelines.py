"""The picture of a DAG, or of the job clusters that dependencies tie together."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from django import forms
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import may_see_private
from clustermgr.core import dags
from clustermgr.core.errors import NotFound
from clustermgr.core.states import Status
from clustermgr.core.units import plural
from clustermgr.web import graphs
from clustermgr.web.forms import cleaned
from jobs import pipeline_sql, sql
from jobs.models import Dependency, JobCluster

MAX_CLUSTERS = 5000
LIVE_STEPS = 20_000  # a larger picture costs too much to read every few seconds
LISTED_STEPS = 100
# The first that a box holds gives it its colour.
_BY_INTEREST = (
    *(Status.FAILED, Status.HELD, Status.RUNNING),
    *(Status.IDLE, Status.REMOVED, Status.COMPLETED),
)
_IN_A_DAG = {
    dags.Step.PRE: (Status.RUNNING, "PRE script"),
    dags.Step.POST: (Status.RUNNING, "POST script"),
    dags.Step.DONE: (Status.COMPLETED, "done"),
    dags.Step.FAILED: (Status.FAILED, "failed"),
}


class Step(NamedTuple):
    name: str
    status: Status
    words: str
    cluster: int | None = None
    reason: str = ""


class Box(NamedTuple):
    name: str
    status: Status
    words: str
    url: str
    is_folded: bool


class Opened(forms.Form):
    box = forms.IntegerField(min_value=0, required=False)


def is_in_a_pipeline(cluster: JobCluster) -> bool:
    return cluster.is_dag or Dependency.objects.filter(Q(cluster=cluster) | Q(on=cluster)).exists()


@page(public=True)
def pipeline(request: HttpRequest, cluster_id: int) -> HttpResponse:
    cluster = JobCluster.objects.filter(pk=cluster_id).first()
    if cluster is None:
        raise NotFound(f"There is no job cluster {cluster_id}. Old ones are pruned.")
    if is_dag := cluster.is_dag and hasattr(cluster, "dag"):
        steps, links = _dag(cluster, may_see_private(request.user, cluster.owner_id))
    else:
        steps, links = _chain(cluster)
    folded = graphs.fold([step.name for step in steps], links)
    members = [[steps[number] for number in box] for box in folded.boxes]
    context = {
        "title": f"The pipeline of job cluster {cluster.pk}",
        "section": "clusters",
        "live": len(steps) <= LIVE_STEPS,
        "cluster": cluster,
        "summary": _counted(steps),
        "size": len(steps),
        "is_cut_short": not is_dag and len(steps) == MAX_CLUSTERS,
        "boxes": [_box(number, box) for number, box in enumerate(members)],
        "links": folded.links,
    }
    number = cleaned(Opened(request.GET))["box"]
    if number is not None and number < len(members):
        in_order = sorted(members[number], key=lambda step: _BY_INTEREST.index(step.status))
        context["opened"] = Paginator(in_order, LISTED_STEPS).get_page(request.GET.get("page"))
    return render(request, "jobs/pipeline.html", context)


def _chain(cluster: JobCluster) -> tuple[list[Step], list[graphs.Link]]:
    ids = sorted(
        pk for (pk,) in sql.run(pipeline_sql.TIED_TO, cluster=cluster.pk, limit=MAX_CLUSTERS)
    )
    clusters = _clusters(ids)
    numbers = {pk: number for number, pk in enumerate(clusters)}
    children = defaultdict(set)
    for child, parent in Dependency.objects.filter(cluster__in=ids).values_list("cluster", "on"):
        if child in numbers and parent in numbers:
            children[numbers[parent]].add(numbers[child])
    steps = [_of_cluster(f"{pk} · {each.name}", each) for pk, each in clusters.items()]
    return steps, [([parent], sorted(after)) for parent, after in children.items()]


def _dag(cluster: JobCluster, private: bool) -> tuple[list[Step], list[graphs.Link]]:
    columns = ("name", "state", "job_cluster", "reason")
    nodes = list(cluster.dag.nodes.order_by("number").values_list(*columns))
    queued = _clusters([pk for _, state, pk, _ in nodes if state == dags.Step.RUNNING])
    otherwise = (Status.REMOVED, "not run") if cluster.ended_at else (Status.IDLE, "waiting")
    steps = []
    for number, (name, state, pk, reason) in enumerate(nodes):
        name, reason = (name, reason) if private else (f"node {number}", "")
        if pk in queued:
            steps.append(_of_cluster(name, queued[pk]))
        else:
            # Its id is drawn before the job cluster is made.
            made = None if state in (dags.Step.SUBMITTING, dags.Step.RUNNING) else pk
            steps.append(Step(name, *_IN_A_DAG.get(state, otherwise), made, reason))
    return steps, cluster.dag.links


def _clusters(ids: Sequence[int]) -> dict[int, JobCluster]:
    return JobCluster.objects.defer("spec_json").order_by("pk").in_bulk(ids)


def _of_cluster(name: str, cluster: JobCluster) -> Step:
    counts = cluster.status_counts
    status = next(status for status in _BY_INTEREST if counts[status])
    share = f"{counts[status]:,} of {cluster.size:,} " if cluster.size > 1 else ""
    return Step(name, status, share + status.lower(), cluster.pk)


def _counted(steps: Sequence[Step]) -> dict[Status, int]:
    counts = Counter(step.status for step in steps)
    return {status: counts[status] for status in _BY_INTEREST if counts[status]}


def _box(number: int, steps: list[Step]) -> Box:
    first, listing = steps[0], f"?box={number}#opened"
    if len(steps) == 1:
        # Why a DAG's node failed, as in a script, is in the listing and not in its job cluster.
        leads_on = first.cluster and not first.reason
        url = reverse("job-cluster", args=[first.cluster]) if leads_on else listing
        return Box(first.name, first.status, first.words, url, is_folded=False)
    counts, stems = _counted(steps), {graphs.stem(step.name) for step in steps}
    name = f"{min(stems)} ({len(steps):,})" if len(stems) == 1 else plural(len(steps), "step")
    words = ", ".join(f"{count:,} {status.lower()}" for status, count in counts.items())
    return Box(name, next(iter(counts)), words, listing, is_folded=True)
