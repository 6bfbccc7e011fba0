"""What some jobs used and booked, over all their attempts."""

from typing import NamedTuple

from django.db.models import Count, F, FloatField, Max, Q, QuerySet, Sum, Value
from django.db.models.functions import Cast, Coalesce, Extract, Greatest, Now

from clustermgr.core.states import Ending, State
from jobs.models import Application, Container
from nodes.models import Node

_JOB = "attempt__application"


class Use(NamedTuple):
    """The most that any used or booked, or 0 if it is not known."""

    jobs: int
    succeeded: int
    mean_cpus: float
    sampled_cpus: float
    memory_mib: int
    seconds: float
    gpus: int  # that had any load, or no reading
    gpu_memory_mib: int
    gpu_read_seconds: float
    gpu_busy_seconds: float
    booked_cpus: int
    booked_memory_mib: int
    booked_gpus: int
    booked_share_mib: int
    card_mib: int  # the smallest of the nodes where they ran
    outgrown_mib: int  # memory that an attempt ran out of, even if a later one had enough
    # Of jobs that stand failed for lack of it
    too_little_memory_mib: int
    too_little_share_mib: int
    too_few_seconds: float

    @property
    def cpus(self) -> float:
        return max(self.mean_cpus, self.sampled_cpus)

    @property
    def gpu_load(self) -> float:
        """The mean, from 0 to 1."""
        return self.gpu_busy_seconds / self.gpu_read_seconds if self.gpu_read_seconds else 0

    @property
    def booked_gpu_mib(self) -> int:
        return self.booked_share_mib or self.card_mib

    @property
    def is_whole(self) -> bool:
        """A job that was cut short might have gone on to need more of anything."""
        lacks = (self.too_little_memory_mib, self.too_little_share_mib, self.too_few_seconds)
        return bool(self.succeeded) and not any(lacks)


def measure(jobs: QuerySet[Application]) -> Use:
    containers = Container.objects.filter(attempt__application__in=jobs).exclude(started_at=None)
    elapsed = Coalesce("ended_at", Now()) - F("started_at")
    timed = containers.annotate(ran=Cast(Extract(elapsed, "epoch"), FloatField()))
    found = timed.aggregate(
        jobs=Count(_JOB, distinct=True),
        succeeded=Count("pk", filter=Q(attempt__succeeded=True)),
        mean_cpus=Max(F("cpu_seconds") / Greatest("ran", Value(1.0))),
        sampled_cpus=Max("series__peak_cpus"),
        peak_mib=Max("peak_memory_mib"),
        seconds=Max("ran"),
        used_gpus=Max("series__used_gpus__len"),
        gpu_memory_mib=Max(Greatest("series__peak_gpu_memory_mib", f"{_JOB}__peak_gpu_memory_mib")),
        gpu_read_seconds=Sum("series__gpu_read_seconds"),
        gpu_busy_seconds=Sum("series__gpu_busy_seconds"),
        booked_cpus=Max("cpus"),
        booked_memory_mib=Max("memory_mib"),
        booked_gpus=Max(Greatest("gpus", "gpu_indexes__len")),  # a share counts as one
        booked_share_mib=Max("gpu_share_mib"),
        outgrown_mib=Max("memory_mib", filter=Q(ending=Ending.OUT_OF_MEMORY)),
        too_little_memory_mib=Max(
            Greatest("memory_mib", "peak_memory_mib"), filter=_failed_by(Ending.OUT_OF_MEMORY)
        ),
        too_little_share_mib=Max("gpu_share_mib", filter=_failed_by(Ending.OUT_OF_GPU_MEMORY)),
        too_few_seconds=Max("ran", filter=_failed_by(Ending.OUT_OF_TIME)),
    )
    known = {name: value or 0 for name, value in found.items()}
    return Use(
        # An aggregate may not have a column's name.
        memory_mib=known.pop("peak_mib"),
        gpus=known.pop("used_gpus"),
        card_mib=_card_mib(containers) if known["booked_gpus"] else 0,
        **known,
    )


def _failed_by(ending: Ending) -> Q:
    has_succeeded = Q(**{f"{_JOB}__state": State.FINISHED})
    return Q(ending=ending, **{f"{_JOB}__ending": ending}) & ~has_succeeded


def _card_mib(containers: QuerySet[Container]) -> int:
    nodes = Node.objects.filter(pk__in=containers.values("node"))
    cards = (gpu for node in nodes if node.facts for gpu in node.facts.gpus)
    return min((gpu.memory_mib for gpu in cards), default=0)
