"""What jobs used against what they booked, and what to ask for next time."""

import math
import os
import re
from datetime import timedelta
from typing import Any

from django.utils import timezone

from clustermgr.core.specs import JobSpec
from clustermgr.core.states import LIVE_STATES
from clustermgr.core.units import format_duration, format_size, plural
from clustermgr.samples import figures
from clustermgr.samples.use import Use, measure
from jobs import causes
from jobs.models import Application, JobCluster, JobGroup

MEMORY_MARGIN, TIME_MARGIN = 1.25, 1.5
LEAST_MEMORY_MIB, LEAST_SECONDS = 128, 300
WORTH_SAYING = 2  # booked so many times what would do
BUSY_GPU = 0.75  # with a higher mean load, sharing its card would only slow a job
FAR_MORE, FAR_MORE_MIB, FAR_MORE_SECONDS = 4, 1024, 3600
RECENT, RECENT_CLUSTERS, RECENT_RUNS, LARGEST_RECENT = timedelta(days=30), 30, 3, 2000
_INTERPRETER = re.compile(r"(python|ba|da|z)[\d.]*(sh)?|sh|Rscript|julia|perl|node|torchrun|env")


def for_jobs(cluster: JobCluster, job: Application | None = None) -> dict[str, Any]:
    """The options wait for the last job's end, since any of them may be the largest."""
    jobs = cluster.jobs.filter(pk=job.pk) if job else cluster.jobs.all()
    use = measure(jobs)
    groups = [job.group] if job else JobGroup.objects.filter(pk__in=jobs.values("group"))
    limit = max((group.needs.time_limit_seconds or 0 for group in groups), default=0)
    is_over = job.state not in LIVE_STATES if job else cluster.ended_at is not None
    return {
        "jobs": use.jobs,
        "rows": _rows(use, limit) if use.jobs else [],
        "options": " ".join(_options(use, limit)) if is_over else "",
        "warning": figures.idle_warning(jobs) if use.gpu_read_seconds and not is_over else "",
    }


def notice(owner_id: int, spec: JobSpec) -> str | None:
    """One line, if the owner's recent runs of the same program say that this asks amiss."""
    if not (spec.memory_mib or spec.time_limit_seconds or spec.gpus or spec.gpu_share_mib):
        return None
    program = _program(spec.command)
    if program[-1].startswith('eval "$'):  # what it runs is in its environment, as with `sbatch`
        return None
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
    use = measure(Application.objects.filter(cluster__in=alike[:RECENT_RUNS]))
    finding = _too_little(use, spec) or (_too_much(use, spec) if use.is_whole else None)
    return finding and f"Your recent runs of {program[-1][:60]} {finding}."


def _too_little(use: Use, spec: JobSpec) -> str | None:
    if 0 < (spec.memory_mib or 0) <= use.outgrown_mib:
        said, option = f"memory with {format_size(use.outgrown_mib)}", _memory_option(use)
    elif 0 < (spec.gpu_share_mib or 0) <= use.too_little_share_mib:
        said, option = f"GPU memory with {format_size(use.too_little_share_mib)}", _gpu_option(use)
    elif 0 < (spec.time_limit_seconds or 0) <= use.too_few_seconds:
        said, option = f"time after {format_duration(use.too_few_seconds)}", _time_option(use)
    else:
        return None
    return f"ran out of {said}" + (f". Consider {option}" if option else "")


def _too_much(use: Use, spec: JobSpec) -> str | None:
    memory, limit = spec.memory_mib or 0, spec.time_limit_seconds or 0
    # What they would have booked, had they asked for these GPUs.
    on_gpus = use._replace(
        booked_gpus=1 if spec.gpu_share_mib else spec.gpus, booked_share_mib=spec.gpu_share_mib or 0
    )
    gpu_option = _gpu_option(on_gpus) if on_gpus.booked_gpus == use.booked_gpus else ""
    if gpu_option and _has_spare_gpus(use):
        said, option = f"used {use.gpus} of {plural(use.booked_gpus, 'GPU')}", gpu_option
    elif _is_far_more(memory, use.memory_mib, FAR_MORE_MIB):
        said = (
            f"used {format_size(use.memory_mib)} at most, and this asks for {format_size(memory)}"
        )
        option = _memory_option(use)
    elif gpu_option and _is_far_more(on_gpus.booked_gpu_mib, use.gpu_memory_mib, FAR_MORE_MIB):
        said = f"used {format_size(use.gpu_memory_mib)} of a GPU's memory at most"
        option = gpu_option
    elif _is_far_more(limit, use.seconds, FAR_MORE_SECONDS):
        took = format_duration(use.seconds)
        said = f"took {took} at most, and this asks for {format_duration(limit)}"
        option = _time_option(use)
    else:
        return None
    return f"{said}. {option} may start sooner"


def _is_far_more(asked: float, used: float, least_difference: float) -> bool:
    return used > 0 and asked >= max(FAR_MORE * used, used + least_difference)


def _program(command: list[str]) -> list[str]:
    """An interpreter says little without what it runs."""
    words = []
    for word in command[:10]:
        if not word.startswith("-"):
            words.append(word if " " in word else os.path.basename(word))
            if not _INTERPRETER.fullmatch(words[-1]):
                break
    return [" ".join(word.split()) for word in words] or [""]


def _rows(use: Use, limit: int) -> list[dict[str, str]]:
    rows = []
    if use.memory_mib:  # or its node has said nothing yet
        rows.append(
            ("CPUs", f"{round(use.cpus, 1 if use.cpus >= 1 else 2):g}", str(use.booked_cpus))
        )
        rows.append(("Memory", format_size(use.memory_mib), format_size(use.booked_memory_mib)))
    rows.append(
        ("Time", format_duration(use.seconds), format_duration(limit) if limit else "no limit")
    )
    if use.gpu_read_seconds:
        booked = "a share" if use.booked_share_mib else plural(use.booked_gpus, "GPU")
        rows.append(("GPU load", f"{use.gpu_load:.0%} on average", booked))
    if use.gpu_memory_mib:
        booked = format_size(use.booked_gpu_mib) if use.booked_gpu_mib else "a whole GPU"
        rows.append(("GPU memory", format_size(use.gpu_memory_mib), booked))
    return [{"what": what, "used": used, "booked": booked} for what, used, booked in rows]


def _options(use: Use, limit: int) -> list[str]:
    cpus = max(1, math.ceil(use.cpus - 0.1))
    # A mean alone would hide a short stretch that needs them all.
    has_spare_cpus = use.sampled_cpus and WORTH_SAYING * cpus <= use.booked_cpus
    memory, booked = _with_margin(use.memory_mib), use.booked_memory_mib
    has_spare_memory = use.memory_mib and max(WORTH_SAYING * memory, FAR_MORE_MIB) <= booked
    is_memory_amiss = has_spare_memory or use.outgrown_mib or use.memory_mib > booked
    seconds = _round_time(use.seconds * TIME_MARGIN)
    is_time_amiss = WORTH_SAYING * seconds <= limit if limit else use.seconds >= 60
    options = []
    if use.is_whole and has_spare_cpus:
        options.append(f"--cpus {cpus}")
    if use.too_little_memory_mib or (use.is_whole and is_memory_amiss):
        options.append(_memory_option(use))
    if use.too_few_seconds or (use.is_whole and is_time_amiss):
        options.append(_time_option(use))
    if use.too_little_share_mib or use.is_whole:
        options.append(_gpu_option(use))
    return [option for option in options if option]


def _memory_option(use: Use) -> str:
    """Empty if they ran out, and no node has more."""
    mib = _with_margin(max(use.memory_mib, use.outgrown_mib))
    if had_mib := use.too_little_memory_mib:
        # Another of them may have been given more, and have needed it.
        mib = max(causes.more_memory(had_mib), mib if use.booked_memory_mib > had_mib else 0)
    return f"--memory {causes.spelt(mib)}" if mib > had_mib else ""


def _gpu_option(use: Use) -> str:
    """Empty if what they booked was right, or it cannot be told."""
    if use.too_little_share_mib:
        return causes.more_gpu_memory(max(use.gpu_memory_mib, use.too_little_share_mib))
    if _has_spare_gpus(use):
        return f"--gpus {use.gpus}"
    share = _with_margin(use.gpu_memory_mib)
    may_share = use.booked_share_mib or (use.booked_gpus == 1 and use.gpu_load <= BUSY_GPU)
    if may_share and use.gpu_memory_mib and WORTH_SAYING * share <= use.booked_gpu_mib:
        return f"--gpu-share {causes.spelt(share)}"
    return ""


def _has_spare_gpus(use: Use) -> bool:
    """A short run could have done all its work after its last sample."""
    is_known = use.gpu_read_seconds and use.seconds >= LEAST_SECONDS and not use.booked_share_mib
    return bool(is_known) and use.gpus < use.booked_gpus


def _time_option(use: Use) -> str:
    minutes = _round_time(max(use.seconds * TIME_MARGIN, 2 * int(use.too_few_seconds))) // 60
    return f"--time {minutes}m" if minutes % 60 else f"--time {minutes // 60}h"


def _with_margin(peak_mib: int) -> int:
    mib = peak_mib * MEMORY_MARGIN
    step = 1024 if mib > 1024 else LEAST_MEMORY_MIB
    return max(1, math.ceil(mib / step)) * step


def _round_time(seconds: float) -> int:
    step = 3600 if seconds > 7200 else LEAST_SECONDS
    return max(1, math.ceil(seconds / step)) * step
