from functools import cached_property
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from clustermgr.core.ids import JobRange
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources, asked_for
from clustermgr.core.specs import JobSpec
from clustermgr.core.states import Status
from clustermgr.core.units import plural
from nodes.models import THIS_TRANSACTION


class JobCluster(models.Model):
    """One submission. Its row lock guards every group, job, attempt and event below it."""

    owner = models.ForeignKey(User, models.PROTECT, related_name="job_clusters", db_index=False)
    name = models.CharField(max_length=255)
    queue = models.ForeignKey(
        "scheduler.Queue",
        models.PROTECT,
        related_name="job_clusters",
        help_text="Where it was submitted or last moved to. Each job's own is its group's.",
    )
    application_type = models.CharField(max_length=20, default="BATCH")
    tags = ArrayField(models.CharField(max_length=100), default=list, blank=True)
    spec_json = models.JSONField("spec")
    variables = ArrayField(models.CharField(max_length=255), default=list, blank=True)
    files = models.ManyToManyField("jobs.StoredFile", blank=True, related_name="job_clusters")
    max_running = models.PositiveIntegerField(null=True, blank=True)
    blocked = models.BooleanField(default=False, help_text="It waits for other job clusters.")
    after_each = models.BooleanField(default=False, help_text="Each job waits for another's.")
    is_dag = models.BooleanField(default=False, help_text="Its one job stands for a DAG.")
    has_periodic_policy = models.BooleanField(default=False)
    set_aside = models.TextField(
        default="", blank=True, help_text="What failed in its policies, dependencies or lifetime."
    )
    idempotency_key = models.CharField(max_length=255, blank=True)
    request_digest = models.CharField(max_length=64, blank=True)
    submitted_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True, blank=True)

    size = models.PositiveIntegerField()
    submitted_count = models.PositiveIntegerField(default=0)
    held_count = models.PositiveIntegerField(default=0, help_text="Among the submitted.")
    accepted_count = models.PositiveIntegerField(default=0)
    running_count = models.PositiveIntegerField(default=0)
    finished_count = models.PositiveIntegerField(default=0)
    failed_count = models.PositiveIntegerField(default=0)
    killed_count = models.PositiveIntegerField(default=0)
    last_event = models.PositiveIntegerField(default=0)
    has_notes = models.BooleanField(default=False)
    notify = models.JSONField(
        null=True,
        blank=True,
        editable=False,
        help_text="When to tell its owner, and what they have been told.",
    )

    has_results = models.BooleanField(default=False, help_text="Its jobs left files to fetch.")
    followed = models.BooleanField(default=False, help_text="Its follower says when they are home.")
    delivered_event = models.PositiveIntegerField(default=0, help_text="They are, up to this one.")
    delivered_at = models.DateTimeField(null=True, blank=True)
    delivery_problem = models.TextField(default="", blank=True)
    sources = models.JSONField(
        null=True, blank=True, help_text="Where its inputs were read, until they are up to date."
    )
    awaits_inputs = models.BooleanField(default=False, help_text="Its follower is to send them.")

    class Meta:
        indexes = [
            models.Index(name="cluster_by_owner", fields=["owner", "id"]),
            models.Index(name="cluster_by_end", fields=["ended_at"]),
            models.Index(
                name="cluster_with_dependencies",
                fields=["id"],
                condition=Q(ended_at=None) & (Q(blocked=True) | Q(after_each=True)),
            ),
        ]
        constraints = [
            models.CheckConstraint(
                name="counts_add_up",
                condition=Q(
                    size=F("submitted_count")
                    + F("accepted_count")
                    + F("running_count")
                    + F("finished_count")
                    + F("failed_count")
                    + F("killed_count")
                ),
            ),
            models.UniqueConstraint(
                name="one_cluster_per_key",
                fields=["owner", "idempotency_key"],
                condition=~Q(idempotency_key=""),
            ),
        ]

    def __str__(self) -> str:
        return f"Cluster {self.pk} : {plural(self.size, 'job')}"

    @cached_property
    def spec(self) -> JobSpec:
        return msgspec.convert(self.spec_json, JobSpec)

    @property
    def live_count(self) -> int:
        return self.submitted_count + self.accepted_count + self.running_count

    @property
    def is_gated(self) -> bool:
        """Whether a job that is free to go on stays blocked, until something else lets it."""
        return self.blocked or self.after_each or self.is_dag

    @property
    def status_counts(self) -> dict[Status, int]:
        return {
            Status.HELD: self.held_count,
            Status.IDLE: self.submitted_count - self.held_count + self.accepted_count,
            Status.RUNNING: self.running_count,
            Status.COMPLETED: self.finished_count,
            Status.FAILED: self.failed_count,
            Status.REMOVED: self.killed_count,
        }


class Dependency(models.Model):
    """A job cluster starts only when jobs of another have succeeded, failed or ended."""

    cluster = models.ForeignKey(JobCluster, models.CASCADE, related_name="dependencies")
    # Retention keeps a job cluster while another still waits for it.
    on = models.ForeignKey(JobCluster, models.CASCADE, related_name="dependents")
    first = models.PositiveIntegerField(null=True, blank=True, help_text="None: all of its jobs.")
    last = models.PositiveIntegerField(null=True, blank=True)
    needs_success = models.BooleanField()
    needs_failure = models.BooleanField(default=False)
    each = models.BooleanField(default=False, help_text="Job N waits only for the other's job N.")
    seen_event = models.PositiveIntegerField(default=0, help_text="The other's, followed so far.")
    awaits_delivery = models.BooleanField(
        default=False, help_text="The other's results must also be home."
    )

    class Meta:
        verbose_name_plural = "dependencies"

    def __str__(self) -> str:
        return f"{self.cluster_id} after {self.on_id}"

    @property
    def jobs(self) -> JobRange:
        return JobRange(self.on_id, self.first, self.last)

    @property
    def until(self) -> str:
        """As in `specs.After`."""
        if self.needs_success:
            return "each" if self.each else "success"
        return "failure" if self.needs_failure else "end"

    @property
    def wording(self) -> str:
        if self.each:
            return f"after each job of {self.on_id}"
        outcomes = {"success": "has succeeded", "failure": "has failed", "end": "has ended"}
        return f"after {self.jobs} {outcomes[self.until]}"


class JobGroupQuerySet(models.QuerySet["JobGroup"]):
    def update(self, **values: Any) -> int:
        """With no values, it only has the scheduler read them again."""
        return super().update(**values, changed_in=THIS_TRANSACTION)


class JobGroup(models.Model):
    """A job cluster's jobs with equal queue, priority and needs. The scheduler reads only these."""

    cluster = models.ForeignKey(JobCluster, models.CASCADE, related_name="groups")
    queue = models.ForeignKey("scheduler.Queue", models.PROTECT, related_name="job_groups")
    priority = models.IntegerField(default=0)
    needs_json = models.JSONField("needs")
    memory_mib = models.PositiveIntegerField("booked memory (MiB)")
    vacated = models.BooleanField(default=False, help_text="It was empty after the last move.")

    waiting = models.PositiveIntegerField(default=0, help_text="ACCEPTED, and not on standby.")
    standby = models.PositiveIntegerField(default=0)
    running = models.PositiveIntegerField(default=0)
    waiting_since = models.DateTimeField(default=timezone.now)
    reason_code = models.CharField(max_length=40, blank=True)
    reason = models.TextField(blank=True)
    expected_start = models.DateTimeField(null=True, blank=True)
    # The transaction that last changed what the scheduler reads, which rereads only those groups.
    changed_in = models.BigIntegerField(db_default=0, db_index=True, editable=False)

    objects = JobGroupQuerySet.as_manager()

    def __str__(self) -> str:
        return f"Group {self.pk} of cluster {self.cluster_id}"

    @cached_property
    def needs(self) -> Needs:
        return msgspec.convert(self.needs_json, Needs)

    @property
    def request(self) -> Resources:
        """What each of a job's containers books."""
        return Resources(self.needs.cpus, self.memory_mib, self.needs.gpus)

    @property
    def asks_for(self) -> str:
        return asked_for(self.request, self.needs.gpu_share_mib, self.needs.gpu_model)
