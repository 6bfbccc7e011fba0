"""What jobs used against what they booked, and what to ask for next time."""

import math
import os
import re
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import Count, F, FloatField, Max, Q, QuerySet, Sum, Value
from django.db.models.functions import Cast, Coalesce, Extract, Greatest, Now
from django.utils import timezone

from clustermgr.core.specs import JobSpec
from clustermgr.core.states import LIVE_STATES, Ending, State
from clustermgr.core.units import format_duration, format_size
from jobs.models import Application, Container, JobCluster, JobGroup
from nodes.models import Node

MEMORY_MARGIN, TIME_MARGIN = 1.25, 1.5
LEAST_MEMORY_MIB, LEAST_SECONDS = 128, 300
WORTH_SAYING = 2  # booked so many times what would do
FAR_MORE, FAR_MORE_MIB, FAR_MORE_SECONDS = 4, 1024, 3600
RECENT, RECENT_CLUSTERS, RECENT_RUNS, LARGEST_RECENT = timedelta(days=30), 30, 3, 2000
_INTERPRETER = re.compile(r"(python|ba|da|z)[\d.]*(sh)?|sh|Rscript|julia|perl|node|torchrun|env")


class Use(NamedTuple):
    """Over some jobs' attempts: the most that any used or booked, or 0 if it is not known."""

    jobs: int
    succeeded: int
    cpus: float
    sampled_cpus: float
    memory_mib: int
    seconds: float
    gpu_memory_mib: int
    gpu_read_seconds: float
    gpu_busy_seconds: float
    booked_cpus: int
    booked_memory_mib: int
    booked_gpus: int
    # Of jobs that stand failed for lack of it
    too_little_memory_mib: int
    too_few_seconds: float


def for_jobs(cluster: JobCluster, job: Application | None = None) -> dict[str, Any]:
    """The options wait for the last job's end, since any of them may be the largest."""
    jobs = cluster.jobs.filter(pk=job.pk) if job else cluster.jobs.all()
    containers = _started(jobs)
    use = _measure(containers)
    needs = [group.needs for group in JobGroup.objects.filter(pk__in=jobs.values("group"))]
    limit = max((each.time_limit_seconds or 0 for each in needs), default=0)
    share = max((each.gpu_share_mib or 0 for each in needs), default=0)
    gpu_mib = share or (_card_mib(containers) if use.booked_gpus else 0)
    is_over = not jobs.filter(state__in=LIVE_STATES).exists()
    warned = containers.filter(series__warning__gt="").values_list("series__warning", flat=True)
    return {
        "jobs": use.jobs,
        "rows": _rows(use, limit, gpu_mib) if use.jobs else [],
        "options": " ".join(_options(use, limit, gpu_mib)) if is_over else "",
        "warning": warned.filter(ended_at=None).first() or "",
    }


def notice(owner_id: int, spec: JobSpec) -> str | None:
    """One line, if the owner's recent runs of the same program say that this asks amiss."""
    if not (spec.memory_mib or spec.time_limit_seconds or spec.gpus):
        return None
    program = _program(spec.command)
    latest = JobCluster.objects.filter(owner=owner_id).order_by("-pk")
    alike = [
        pk
        for pk, command, ended_at, size in latest.values_list(
            "pk", "spec_json__command", "ended_at", "size"
        )[:RECENT_CLUSTERS]
        if ended_at and ended_at > timezone.now() - RECENT and size <= LARGEST_RECENT
        if _program(command) == program
    ]
    if not alike:
        return None
    containers = _started(Application.objects.filter(cluster__in=alike[:RECENT_RUNS]))
    finding = _amiss(_measure(containers), spec, containers)
    return finding and f"Your recent runs of {program[-1][:60]} {finding}."


def _amiss(use: Use, spec: JobSpec, containers: QuerySet[Container]) -> str | None:
    memory, limit = spec.memory_mib, spec.time_limit_seconds
    if memory and memory <= use.too_little_memory_mib:
        had, option = use.too_little_memory_mib, _memory_option(use)
        return f"ran out of memory with {format_size(had)}. Consider {option}"
    if limit and limit <= use.too_few_seconds:
        had_time = format_duration(use.too_few_seconds)
        return f"ran out of time after {had_time}. Consider {_time_option(use)}"
    if not use.succeeded or use.too_little_memory_mib or use.too_few_seconds:
        return None
    if memory and use.memory_mib and _is_far_more(memory, use.memory_mib, FAR_MORE_MIB):
        used = f"{format_size(use.memory_mib)} at most, and this asks for {format_size(memory)}"
        return f"used {used}. {_memory_option(use)} may start sooner"
    if spec.gpus == use.booked_gpus == 1 and use.gpu_memory_mib:
        asked = spec.gpu_share_mib or _card_mib(containers)
        if _is_far_more(asked, use.gpu_memory_mib, FAR_MORE_MIB):
            used = f"{format_size(use.gpu_memory_mib)} of a GPU's memory at most"
            return f"used {used}. {_share_option(use)} may start sooner"
    if limit and _is_far_more(limit, use.seconds, FAR_MORE_SECONDS):
        took = f"{format_duration(use.seconds)} at most, and this asks for {format_duration(limit)}"
        return f"took {took}. {_time_option(use)} may start sooner"
    return None


def _is_far_more(asked: float, used: float, least_difference: float) -> bool:
    return asked >= max(FAR_MORE * used, used + least_difference)


def _program(command: list[str]) -> list[str]:
    """An interpreter says little without what it runs."""
    words = []
    for word in command[:10]:
        if not word.startswith("-"):
            words.append(word if " " in word else os.path.basename(word))
            if not _INTERPRETER.fullmatch(words[-1]):
                break
    return [" ".join(word.split()) for word in words] or [""]


def _started(jobs: QuerySet[Application]) -> QuerySet[Container]:
    return Container.objects.filter(attempt__application__in=jobs).exclude(started_at=None)


def _measure(containers: QuerySet[Container]) -> Use:
    elapsed = Coalesce("ended_at", Now()) - F("started_at")
    timed = containers.annotate(ran=Cast(Extract(elapsed, "epoch"), FloatField()))

    def failed_by(ending: Ending) -> Q:
        job = "attempt__application"
        return Q(ending=ending, **{f"{job}__ending": ending}) & ~Q(
            **{f"{job}__state": State.FINISHED}
        )

    found = timed.aggregate(
        jobs=Count("attempt__application", distinct=True),
        succeeded=Count("pk", filter=Q(attempt__succeeded=True)),
        mean_cpus=Max(F("cpu_seconds") / Greatest("ran", Value(1.0))),
        sampled_cpus=Max("series__peak_cpus"),
        peak_mib=Max("peak_memory_mib"),
        seconds=Max("ran"),
        gpu_memory_mib=Max("series__peak_gpu_memory_mib"),
        gpu_read_seconds=Sum("series__gpu_read_seconds"),
        gpu_busy_seconds=Sum("series__gpu_busy_seconds"),
        booked_cpus=Max("cpus"),
        booked_memory_mib=Max("memory_mib"),
        booked_gpus=Max("gpus"),
        too_little_memory_mib=Max("memory_mib", filter=failed_by(Ending.OUT_OF_MEMORY)),
        too_few_seconds=Max("ran", filter=failed_by(Ending.OUT_OF_TIME)),
    )
    known = {name: value or 0 for name, value in found.items()}
    cpus, memory_mib = max(known.pop("mean_cpus"), known["sampled_cpus"]), known.pop("peak_mib")
    return Use(cpus=cpus, memory_mib=memory_mib, **known)


def _card_mib(containers: QuerySet[Container]) -> int:
    """The smallest card of the nodes where they ran."""
    nodes = Node.objects.filter(pk__in=containers.values("node"))
    cards = (gpu for node in nodes if node.facts_json for gpu in node.facts.gpus)
    return min((gpu.memory_mib for gpu in cards), default=0)


def _rows(use: Use, limit: int, gpu_mib: int) -> list[dict[str, str]]:
    rows = [("CPUs", f"{round(use.cpus, 1):g}", str(use.booked_cpus))]
    if use.memory_mib:
        rows.append(("Memory", format_size(use.memory_mib), format_size(use.booked_memory_mib)))
    rows.append(
        ("Time", format_duration(use.seconds), format_duration(limit) if limit else "no limit")
    )
    if use.gpu_read_seconds:
        load = f"{use.gpu_busy_seconds / use.gpu_read_seconds:.0%} on average"
        rows.append(("GPU load", load, f"{use.booked_gpus} GPU{'s' * (use.booked_gpus > 1)}"))
    if use.gpu_memory_mib:
        booked = format_size(gpu_mib) if gpu_mib else "a whole GPU"
        rows.append(("GPU memory", format_size(use.gpu_memory_mib), booked))
    return [{"what": what, "used": used, "booked": booked} for what, used, booked in rows]


def _options(use: Use, limit: int, gpu_mib: int) -> list[str]:
    # A job that was cut short might have gone on to need more of anything.
    may_lower = bool(use.succeeded) and not (use.too_little_memory_mib or use.too_few_seconds)
    cpus, options = max(1, math.ceil(use.cpus - 0.1)), []
    if may_lower and use.sampled_cpus and WORTH_SAYING * cpus <= use.booked_cpus:
        options.append(f"--cpus {cpus}")
    memory, booked = _round_size(use.memory_mib * MEMORY_MARGIN), use.booked_memory_mib
    is_amiss = use.memory_mib > booked or WORTH_SAYING * memory <= booked >= FAR_MORE_MIB
    if use.too_little_memory_mib or (may_lower and use.memory_mib and is_amiss):
        options.append(_memory_option(use))
    seconds = _round_time(use.seconds * TIME_MARGIN)
    is_amiss = WORTH_SAYING * seconds <= limit if limit else use.seconds >= 60
    if use.too_few_seconds or (may_lower and is_amiss):
        options.append(_time_option(use))
    share = _round_size(use.gpu_memory_mib * MEMORY_MARGIN)
    if (
        may_lower
        and use.booked_gpus == 1
        and use.gpu_memory_mib
        and WORTH_SAYING * share <= gpu_mib
    ):
        options.append(_share_option(use))
    return options


def _memory_option(use: Use) -> str:
    wanted = max(use.memory_mib * MEMORY_MARGIN, 2 * use.too_little_memory_mib)
    return f"--memory {_size_text(_round_size(wanted))}"


def _share_option(use: Use) -> str:
    return f"--gpu-share {_size_text(_round_size(use.gpu_memory_mib * MEMORY_MARGIN))}"


def _time_option(use: Use) -> str:
    minutes = _round_time(max(use.seconds * TIME_MARGIN, 2 * int(use.too_few_seconds))) // 60
    return f"--time {minutes}m" if minutes % 60 else f"--time {minutes // 60}h"


def _round_size(mib: float) -> int:
    step = 1024 if mib > 1024 else LEAST_MEMORY_MIB
    return max(1, math.ceil(mib / step)) * step


def _size_text(mib: int) -> str:
    return f"{mib}M" if mib % 1024 else f"{mib // 1024}G"


def _round_time(seconds: float) -> int:
    step = 3600 if seconds > 7200 else LEAST_SECONDS
    return max(1, math.ceil(seconds / step)) * step
