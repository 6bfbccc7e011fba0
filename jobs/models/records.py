"""What jobs leave behind: events, output, files and usage."""

from typing import Self

from django.contrib.auth.models import User
from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from clustermgr.core.states import Ending, EventType, State, Stream
from jobs.models.attempts import Container
from jobs.models.choices import choices
from jobs.models.clusters import JobCluster


class Event(models.Model):
    """Something that happened to jobs first to last. Numbered from 1 without gaps per cluster."""

    cluster = models.ForeignKey(JobCluster, models.CASCADE, related_name="events", db_index=False)
    number = models.PositiveIntegerField()
    type = models.CharField(max_length=16, choices=choices(EventType))
    first = models.PositiveIntegerField()
    last = models.PositiveIntegerField()
    at = models.DateTimeField()
    state = models.CharField(
        max_length=9, choices=choices(State), help_text="The jobs' state after the event."
    )
    # Any of: actor, reason, attempt, node, ending, exit_code, signal, cpu_seconds,
    # peak_memory_mib, results (a count), notes, and, if now held, hold_code and hold_subcode.
    detail = models.JSONField(default=dict, blank=True)

    class Meta:
        indexes = [
            # A job's timeline is the events that start at it, and the few that span a range.
            models.Index(name="event_by_job", fields=["cluster", "first"]),
            models.Index(
                name="event_of_a_range", fields=["cluster"], condition=Q(first__lt=F("last"))
            ),
            models.Index(name="event_by_time", fields=["at"]),
            models.Index(
                name="event_by_type",
                fields=["type", "id"],
                condition=~Q(type__in=["EXECUTE", "JOB_TERMINATED"]),  # nearly all are these
            ),
        ]
        constraints = [
            models.UniqueConstraint(name="one_event_per_number", fields=["cluster", "number"]),
        ]

    def __str__(self) -> str:
        return f"Event {self.number} of cluster {self.cluster_id}"


class OutputChunk(models.Model):
    container = models.ForeignKey(Container, models.CASCADE, related_name="output", db_index=False)
    stream = models.CharField(max_length=6, choices=choices(Stream))
    offset = models.PositiveBigIntegerField()
    data = models.BinaryField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                name="one_chunk_per_offset", fields=["container", "stream", "offset"]
            ),
        ]

    def __str__(self) -> str:
        return f"{self.stream} of container {self.container_id} from {self.offset}"


class StoredFileManager(models.Manager["StoredFile"]):
    def get_queryset(self) -> models.QuerySet["StoredFile"]:
        return super().get_queryset().defer("content")


class StoredFile(models.Model):
    """An input or a result, named by its SHA-256."""

    digest = models.CharField(max_length=64, primary_key=True)
    size = models.PositiveBigIntegerField()
    # Knowing a digest is not enough to use a file: one must have uploaded it.
    uploaders = models.ManyToManyField(User, blank=True, related_name="stored_files")
    uploaded_at = models.DateTimeField(default=timezone.now, db_index=True)
    # Small files that come together stay here, where one commit makes them all safe.
    content = models.BinaryField(null=True, help_text="None if it is in Django's storage.")

    objects = StoredFileManager()

    def __str__(self) -> str:
        return self.digest[:12]


class ResultQuerySet(models.QuerySet["Result"]):
    def for_owners(self) -> Self:
        """Checkpoints are for the next attempt, as is what a job returns when it is evicted."""
        job, on_evict = "container__attempt__application", {"return_outputs": "on_exit_or_evict"}
        saves = Q(**{f"{job}__cluster__spec_json__contains": on_evict})
        saves |= Q(**{f"{job}__changes__contains": on_evict})
        interrupted = Q(container__ending__in=(Ending.STOPPED, Ending.EVICTED))
        return self.filter(checkpoint=False).exclude(interrupted & saves)


class Result(models.Model):
    """A file that a container in a scratch folder left for its owner."""

    container = models.ForeignKey(Container, models.CASCADE, related_name="results")
    path = models.TextField()
    file = models.ForeignKey(
        StoredFile,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="results",
        help_text="None for an empty folder.",
    )
    executable = models.BooleanField(default=False)
    checkpoint = models.BooleanField(db_default=False, help_text="For the next attempt alone.")

    objects = ResultQuerySet.as_manager()

    def __str__(self) -> str:
        return self.path


class Usage(models.Model):
    """What ended containers booked and used, by the quarter of an hour. It outlives the jobs."""

    hour = models.DateTimeField()  # the quarter's start; a row of 1.0.0's holds its whole hour
    user = models.ForeignKey(User, models.PROTECT, related_name="usage")
    queue = models.ForeignKey("scheduler.Queue", models.PROTECT, related_name="usage")
    cpu_seconds = models.FloatField("CPU seconds")
    memory_mib_seconds = models.FloatField("memory MiB seconds")
    gpu_seconds = models.FloatField("GPU seconds")
    # Of the booked seconds above, those for which use is known; and that use.
    measured_cpu_seconds = models.FloatField(db_default=0)
    measured_memory_mib_seconds = models.FloatField(db_default=0)
    measured_gpu_seconds = models.FloatField(db_default=0)
    used_cpu_seconds = models.FloatField(db_default=0)
    used_memory_mib_seconds = models.FloatField(db_default=0)
    used_gpu_seconds = models.FloatField(db_default=0)

    class Meta:
        verbose_name_plural = "usage"
        constraints = [
            models.UniqueConstraint(name="one_usage_per_hour", fields=["hour", "user", "queue"]),
        ]

    def __str__(self) -> str:
        return f"Usage at {self.hour:%Y-%m-%d %H:%M}"
