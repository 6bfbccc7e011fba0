"""How far a DAG has come, and what it waits for."""

from collections import Counter
from datetime import timedelta

from django.db.models import Count
from django.utils import timezone

from clustermgr.core.dags import WAIT_SECONDS, Step
from clustermgr.core.units import format_duration, plural
from clustermgr.dags.models import Dag
from jobs.models import JobCluster

SILENCE = timedelta(seconds=3 * WAIT_SECONDS)
NAMED = 3


def counts(dag: Dag) -> Counter[str]:
    return Counter(dict(dag.nodes.values_list("state").annotate(nodes=Count("*"))))


def sentence(dag: Dag) -> str:
    by_state = counts(dag)
    done, failed = by_state[Step.DONE], by_state[Step.FAILED]
    waiting = by_state[Step.WAITING] + by_state[Step.READY]
    others = {"under way": by_state.total() - done - failed - waiting, "failed": failed}
    rest = "".join(f", {count:,} {word}" for word, count in others.items() if count)
    return f"{done:,} of {plural(by_state.total(), 'node')} done{rest}."


def explain(dag: Dag) -> tuple[str, str]:
    """A code and a text, for `why`."""
    silent = timezone.now() - dag.heard_at
    if dag.over or silent > SILENCE:
        how = (
            "has ended"
            if dag.over
            else f"has been silent for {format_duration(silent.total_seconds())}"
        )
        return "dag_runner_away", (
            f"{sentence(dag)} Its runner, on {dag.host}, {how}, so no node starts. "
            f"`clustermgr wait {dag.pk}` on that machine starts it again."
        )
    return "dag", " ".join((sentence(dag), *_under_way(dag), *_failed(dag)))


def _under_way(dag: Dag) -> list[str]:
    running = dag.nodes.filter(state=Step.RUNNING)
    names = dict(running.values_list("job_cluster", "name"))
    live = JobCluster.objects.filter(pk__in=[pk for pk in names if pk], ended_at=None)
    said = [
        f"{names[pk]} {'is held as' if held else 'waits for'} job cluster {pk}."
        for pk, held in live.order_by("-held_count", "pk").values_list("pk", "held_count")[:NAMED]
    ]
    own = dag.nodes.filter(state__in=(Step.SUBMITTING, Step.PRE, Step.POST))
    for node in own.order_by("number")[:NAMED]:
        if node.state != Step.SUBMITTING:
            said.append(f"{node.name} is in its {node.state} script.")
        elif node.reason:
            said.append(f"{node.name} waits to be submitted: {node.reason}")
    return said


def _failed(dag: Dag) -> list[str]:
    failed = dag.nodes.filter(state=Step.FAILED).order_by("number")[:NAMED]
    return [f"{node.name} failed: {node.reason}" for node in failed]
