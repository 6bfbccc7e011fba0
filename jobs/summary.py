"""What a job cluster came to: its failures by cause, and what it used beside what it asked."""

from itertools import islice
from typing import NamedTuple

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import Avg, Count, F, Max, Min, Q, QuerySet

from clustermgr.core.ids import JobRange, runs
from clustermgr.core.states import Ending, State
from clustermgr.core.units import format_duration
from jobs.models import Application, Event, JobCluster

CAUSES_SHOWN = 20
RANGES_SHOWN = 50
EXAMPLES_SHOWN = 10
# Past this many ended jobs, the measures are of the first ones only.
MEASURED_JOBS = 50_000


class Example(NamedTuple):
    job: str
    values: dict[str, str]
    diagnostics: str


class Failure(NamedTuple):
    """The failed jobs that ended in the same way."""

    ending: str
    exit_code: int | None
    signal: int | None
    jobs: int
    cause: str  # the first such job's diagnostics
    advice: str
    ids: list[str]  # ranges, such as 12.3-7
    more_ids: bool
    examples: list[Example]


class Spread(NamedTuple):
    least: float
    mean: float
    most: float


class Measures(NamedTuple):
    jobs: int  # how many were measured
    run_seconds: Spread | None
    peak_memory_mib: Spread | None
    time_limit_seconds: int | None  # the largest that any of its jobs asked for
    memory_mib: int | None  # likewise


def jobs_in(cluster: JobCluster, *states: State) -> QuerySet[Application]:
    """Through the groups, whose index covers the state, so that other jobs are not read."""
    return Application.objects.filter(group__in=cluster.groups.all(), state__in=states)


def failures(cluster: JobCluster) -> list[Failure]:
    """The commonest cause comes first."""
    if not cluster.failed_count:
        return []
    causes = list(
        jobs_in(cluster, State.FAILED)
        .values("ending", "exit_code", "signal")
        .annotate(jobs=Count("*"), indexes=ArrayAgg("index", order_by="index"))
        .order_by("-jobs", "ending", "exit_code")[:CAUSES_SHOWN]
    )
    wanted = [index for cause in causes for index in cause["indexes"][:EXAMPLES_SHOWN]]
    shown = {
        job.index: job for job in cluster.jobs.filter(index__in=wanted).select_related("group")
    }
    found = []
    for cause in causes:
        jobs = [shown[index] for index in cause["indexes"][:EXAMPLES_SHOWN] if index in shown]
        if not jobs:  # pruned between the two queries
            continue
        ids = [
            str(JobRange(cluster.pk, *run))
            for run in islice(runs(cause["indexes"]), RANGES_SHOWN + 1)
        ]
        found.append(
            Failure(
                *(cause["ending"], cause["exit_code"], cause["signal"], cause["jobs"]),
                cause=jobs[0].diagnostics,
                advice=advice(jobs[0], _shortest_name(cluster, cause["jobs"], ids)),
                ids=ids[:RANGES_SHOWN],
                more_ids=len(ids) > RANGES_SHOWN,
                examples=[Example(job.job_id, job.sweep_values, job.diagnostics) for job in jobs],
            )
        )
    return found


def _shortest_name(cluster: JobCluster, jobs: int, ids: list[str]) -> str:
    """For a command to paste. The whole job cluster stands in for a list that is too long."""
    is_all_failures = jobs == cluster.failed_count and len(ids) > 1
    return str(cluster.pk) if is_all_failures or len(ids) > EXAMPLES_SHOWN else ",".join(ids)


def advice(job: Application, ids: str) -> str:
    """What to do about a failed job, and about the others in `ids` that failed like it."""
    retry = f"clustermgr retry {ids}"
    match job.ending:
        case Ending.OUT_OF_MEMORY:
            mib = 2 * max(job.group.memory_mib, job.peak_memory_mib or 0)
            size = f"{-(-mib // 1024)}G" if mib >= 1024 else f"{mib}M"
            return f"Give it more: `{retry} --memory {size}`."
        case Ending.OUT_OF_TIME:
            longer = format_duration(2 * (job.group.needs.time_limit_seconds or 0))
            return f"Give it longer: `{retry} --time {longer.replace(' ', '')}`."
        case Ending.EXITED:
            return f"Read `clustermgr logs --stderr {job.job_id}`, fix the cause, then `{retry}`."
        case Ending.CANNOT_START | Ending.TRANSFER_FAILED:
            return f"Check the paths that it names, then `{retry}` or submit it again."
    return f"Run it again with `{retry}`."


def measures(cluster: JobCluster) -> Measures:
    ended = jobs_in(cluster, State.FINISHED, State.FAILED).filter(run_seconds__isnull=False)
    columns = ("run_seconds", "peak_memory_mib")
    totals = ended.values(*columns)[:MEASURED_JOBS].aggregate(
        jobs=Count("*"),
        **{f"{name}_{kind.name}": kind(name) for name in columns for kind in (Min, Avg, Max)},
    )
    run_seconds, peak_memory_mib = (
        Spread(*(totals[f"{name}_{kind}"] for kind in ("Min", "Avg", "Max")))
        if totals["jobs"]
        else None
        for name in columns
    )
    needs = [group.needs for group in cluster.groups.all()]
    return Measures(
        totals["jobs"],
        run_seconds,
        peak_memory_mib,
        max((each.time_limit_seconds or 0 for each in needs), default=0) or None,
        max((each.memory_mib or 0 for each in needs), default=0) or None,
    )


def timeline(job: Application) -> QuerySet[Event]:
    """Every event that touched the job, oldest first."""
    spanning = Q(first__lt=F("last")) & Q(first__lt=job.index, last__gte=job.index)
    return Event.objects.filter(Q(first=job.index) | spanning, cluster=job.cluster_id).order_by(
        "number"
    )
