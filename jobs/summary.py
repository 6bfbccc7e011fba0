"""What a job cluster came to: failures by cause, notes, and what it used beside what it asked."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from django.contrib.postgres.aggregates import ArrayAgg
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Avg, Count, F, Max, Min, OuterRef, Q, QuerySet

from clustermgr.core.ids import JobRange, runs
from clustermgr.core.states import Ending, State
from clustermgr.core.units import format_duration, format_size, plural
from jobs import causes
from jobs.models import Application, Container, Event, JobCluster, JobGroup

CAUSES_SHOWN = 20
RANGES_SHOWN = 50
EXAMPLES_SHOWN = 10
# Past this many ended jobs, the measures are of the first ones only.
MEASURED_JOBS = 50_000
BAD_NODE_FAILURES = 3  # fewer could be chance
_HEADINGS: dict[str, str] = {  # for jobs whose own accounts differ
    Ending.OUT_OF_GPU_MEMORY: "Ran out of GPU memory.",
    Ending.OUT_OF_DISK: "Ran out of disk.",
    Ending.CANNOT_START: "Could not start.",
    Ending.TRANSFER_FAILED: "Their files could not be transferred.",
    Ending.LOST: "Lost with their nodes, and submitted with --no-requeue.",
}


class Example(NamedTuple):
    job: str
    values: dict[str, str]
    diagnostics: str


class Failure(NamedTuple):
    """The failed jobs that ended in the same way."""

    key: str  # selects exactly these jobs: see `causes`
    ending: str
    exit_code: int | None
    signal: int | None
    jobs: int
    cause: str  # true of every one of them
    advice: str
    memory_mib: int | None  # what the advice says to ask for
    time_limit_seconds: int | None  # likewise
    ids: list[str]  # ranges, such as 12.3-7
    more_ids: bool
    examples: list[Example]


class Note(NamedTuple):
    """Something that the owner should know of these jobs, however they ended."""

    text: str
    jobs: int
    ids: list[str]
    more_ids: bool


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


def queue_paths() -> ArraySubquery:
    """For a query of job clusters: every queue that holds some of their jobs."""
    groups = JobGroup.objects.filter(cluster=OuterRef("pk"), vacated=False)
    return ArraySubquery(groups.values("queue__path").order_by("queue__path").distinct())


def failures(cluster: JobCluster) -> list[Failure]:
    """The commonest cause comes first."""
    if not cluster.failed_count:
        return []
    kinds = (
        jobs_in(cluster, State.FAILED)
        .values("ending", "exit_code", "signal")
        .annotate(
            indexes=ArrayAgg("index"),
            group_ids=ArrayAgg("group", distinct=True),
            accounts=ArrayAgg("diagnostics", distinct=True),
            peak=Max("peak_memory_mib", default=0),
            gpu_peak=Max("peak_gpu_memory_mib", default=0),
            longest=Max("run_seconds", default=0),
        )
    )
    by_key: dict[str, list[Any]] = {}
    for kind in kinds:
        key = causes.key_of(kind["ending"], kind["exit_code"], kind["signal"])
        by_key.setdefault(key, []).append(kind)
    indexes = {
        key: sorted(index for kind in alike for index in kind["indexes"])
        for key, alike in by_key.items()
    }
    keys = sorted(by_key, key=lambda key: (-len(indexes[key]), key))[:CAUSES_SHOWN]
    wanted = [index for key in keys for index in indexes[key][:EXAMPLES_SHOWN]]
    shown = {job.index: job for job in cluster.jobs.filter(index__in=wanted)}
    groups = cluster.groups.in_bulk()
    if len(shown) < len(wanted) or not groups:  # it is being pruned
        return []
    return [_failure(cluster, key, by_key[key], indexes[key], shown, groups) for key in keys]


def _failure(
    cluster: JobCluster,
    key: str,
    kinds: list[Any],
    indexes: list[int],
    shown: dict[int, Application],
    groups: dict[int, JobGroup],
) -> Failure:
    ending, examples = kinds[0]["ending"], [shown[index] for index in indexes[:EXAMPLES_SHOWN]]
    own_groups = [groups[pk] for kind in kinds for pk in kind["group_ids"]]
    booked = max(group.memory_mib for group in own_groups)
    limit = max(group.needs.time_limit_seconds or 0 for group in own_groups)
    peak, *others = (max(kind[name] for kind in kinds) for name in ("peak", "gpu_peak", "longest"))
    accounts = {account for kind in kinds for account in kind["accounts"]}
    ids, more_ids = _ranges(cluster, indexes)
    named = _shortest_name(cluster, key, len(indexes), ids)
    advice = causes.advice(
        ending, named, examples[0].job_id, causes.had_by(own_groups, peak, *others)
    )
    exit_code, signal = (
        kinds[0][name] if len({kind[name] for kind in kinds}) == 1 else None
        for name in ("exit_code", "signal")
    )
    return Failure(
        *(key, ending, exit_code, signal, len(indexes)),
        cause=accounts.pop() if len(accounts) == 1 else _heading(key, ending, booked, peak, limit),
        advice=advice.text,
        memory_mib=advice.memory_mib,
        time_limit_seconds=advice.time_limit_seconds,
        ids=ids,
        more_ids=more_ids,
        examples=[Example(job.job_id, job.sweep_values, job.diagnostics) for job in examples],
    )


def _heading(key: str, ending: str, booked: int, peak: int, limit: int) -> str:
    kind, _, number = key.partition("-")
    match ending:
        case Ending.EXITED:
            return (
                f"Exited with code {number}." if kind == "exit" else f"Killed by signal {number}."
            )
        case Ending.OUT_OF_MEMORY:
            asked, reached = format_size(booked), format_size(peak)
            return f"Ran out of memory: they had up to {asked} and reached up to {reached}."
        case Ending.OUT_OF_TIME:
            return f"Reached their time limits, of up to {format_duration(limit)}."
    return _HEADINGS.get(ending, "Stopped, and submitted with --no-requeue.")


def _ranges(cluster: JobCluster, indexes: Iterable[int]) -> tuple[list[str], bool]:
    """The first ranges of these ascending jobs, and whether there are more."""
    ids = [str(JobRange(cluster.pk, *run)) for run in islice(runs(indexes), RANGES_SHOWN + 1)]
    return ids[:RANGES_SHOWN], len(ids) > RANGES_SHOWN


def _shortest_name(cluster: JobCluster, key: str, jobs: int, ids: list[str]) -> str:
    """For a command to paste, which names these jobs and no others. 1.0.0's has no --cause."""
    if jobs == cluster.failed_count and len(ids) > 1:
        return str(cluster.pk)
    return ",".join(ids) if len(ids) <= EXAMPLES_SHOWN else f"{cluster.pk} --cause {key}"


def advice(job: Application) -> str:
    """What to do about one failed job."""
    peaks = job.peak_memory_mib or 0, job.peak_gpu_memory_mib or 0
    had = causes.had_by([job.group], *peaks, job.run_seconds or 0)
    return causes.advice(job.ending, job.job_id, job.job_id, had).text


def notes(cluster: JobCluster) -> list[Note]:
    """Nodes on which its jobs only fail, then what their latest attempts noted."""
    noted: dict[str, list[int]] = {}
    if cluster.has_notes:
        jobs = cluster.jobs.filter(notes__isnull=False).order_by("index")
        for index, texts in jobs.values_list("index", "notes"):
            for text in texts or ():
                noted.setdefault(text, []).append(index)
    commonest = sorted(noted.items(), key=lambda note: -len(note[1]))[:CAUSES_SHOWN]
    return [
        Note(text, len(indexes), *_ranges(cluster, indexes))
        for text, indexes in (*_bad_nodes(cluster), *commonest)
    ]


def _bad_nodes(cluster: JobCluster) -> list[tuple[str, list[int]]]:
    # Each attempt makes two events, so no more than these means that no job ran twice.
    ran_once = cluster.last_event <= 2 * cluster.finished_count + 1
    if not cluster.finished_count or (ran_once and not cluster.failed_count):
        return []
    failed = Q(ending__in=(Ending.EXITED, Ending.CANNOT_START), attempt__succeeded=False)
    nodes = (
        Container.objects.filter(
            attempt__application__cluster=cluster,
            attempt__application__index__lt=MEASURED_JOBS,
            attempt__ended_at__isnull=False,
        )
        .values_list("node__name")
        .annotate(
            successes=Count("pk", filter=Q(attempt__succeeded=True)),
            failures=ArrayAgg("attempt__application__index", filter=failed, default=[]),
        )
        .order_by("node__name")
    )
    elsewhere = sum(successes for _, successes, _ in nodes)
    return [
        (
            f"All {len(failed_jobs):,} runs on {name} failed, while {plural(elsewhere, 'run')} "
            "succeeded on other nodes. That node may be at fault.",
            sorted(set(failed_jobs)),
        )
        for name, successes, failed_jobs in nodes
        if elsewhere and not successes and len(set(failed_jobs)) >= BAD_NODE_FAILURES
    ][:CAUSES_SHOWN]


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
