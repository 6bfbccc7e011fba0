from django.contrib.auth.models import User
from django.db import models
from django.db.models import OuterRef, Prefetch, Q, Subquery
from django.utils import timezone

from jobs.models import JobCluster, StoredFile


class ScheduleQuerySet(models.QuerySet["Schedule"]):
    def listed(self) -> "ScheduleQuerySet":
        """With `last_run`, and without the submission, which can run to megabytes."""
        latest = Run.objects.filter(schedule=OuterRef("schedule")).order_by("-due_at")
        runs = Run.objects.listed().filter(pk=Subquery(latest.values("pk")[:1]))
        light = self.select_related("owner").defer("submission")
        return light.prefetch_related(Prefetch("runs", runs, to_attr="latest_runs"))


class Schedule(models.Model):
    owner = models.ForeignKey(User, models.PROTECT, related_name="schedules")
    name = models.CharField(max_length=255)
    cron = models.CharField(max_length=255)
    time_zone = models.CharField(max_length=64)
    submission = models.JSONField()
    files = models.ManyToManyField(StoredFile, blank=True, related_name="schedules")
    next_at = models.DateTimeField(null=True, blank=True, db_index=True, help_text="None: paused.")
    last_cluster = models.ForeignKey(
        JobCluster, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    created_at = models.DateTimeField(default=timezone.now)
    idempotency_key = models.CharField(max_length=255, blank=True)

    objects = ScheduleQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                name="one_schedule_per_key",
                fields=["owner", "idempotency_key"],
                condition=~Q(idempotency_key=""),
            ),
        ]

    def __str__(self) -> str:
        return f"Schedule {self.pk}"

    @property
    def paused(self) -> bool:
        return self.next_at is None

    @property
    def last_run(self) -> "Run | None":
        return next(iter(self.latest_runs), None)  # type: ignore[attr-defined]


class RunQuerySet(models.QuerySet["Run"]):
    def listed(self) -> "RunQuerySet":
        runs = self.select_related("cluster").defer("cluster__spec_json", "cluster__sources")
        return runs.order_by("-due_at")


class Run(models.Model):
    """One time that a schedule was due."""

    class Outcome(models.TextChoices):
        SUBMITTED = "submitted"
        SKIPPED = "skipped"
        REFUSED = "refused"

    schedule = models.ForeignKey(Schedule, models.CASCADE, related_name="runs", db_index=False)
    due_at = models.DateTimeField()
    outcome = models.CharField(max_length=9, choices=Outcome)
    cluster = models.ForeignKey(
        JobCluster, models.SET_NULL, null=True, blank=True, related_name="+"
    )
    detail = models.TextField(blank=True, help_text="Private: a refusal may quote the job.")

    objects = RunQuerySet.as_manager()

    class Meta:
        constraints = [
            models.UniqueConstraint(name="one_run_per_time", fields=["schedule", "due_at"]),
        ]

    def __str__(self) -> str:
        return f"Run of schedule {self.schedule_id} at {self.due_at:%Y-%m-%d %H:%M}"

    @property
    def result(self) -> str:
        """In a few words, as it stands now."""
        if self.cluster is None:
            return "pruned" if self.outcome == self.Outcome.SUBMITTED else self.outcome
        counts = self.cluster.status_counts.items()
        words = ", ".join(f"{jobs:,} {status.lower()}" for status, jobs in counts if jobs)
        return f"{self.cluster.pk}: {words}"
