from typing import Self

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources, asked_for
from clustermgr.core.states import Ending
from jobs.models.applications import ENDED_UNUSUALLY, Application
from jobs.models.choices import choices
from jobs.models.clusters import JobGroup
from nodes.models import Node


class Stop(models.IntegerChoices):
    """Why an attempt was asked to stop. A higher one replaces a lower."""

    NONE = 0, "none"
    SIBLING = 1, "another of its containers failed"
    PREEMPT = 2, "preempted"
    HOLD = 3, "held"
    REMOVE = 4, "removed"


class Attempt(models.Model):
    """One run of a job."""

    application = models.ForeignKey(
        Application, models.CASCADE, related_name="attempts", db_index=False
    )
    number = models.PositiveIntegerField()
    placed_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    notice = models.TextField(db_default="", blank=True, help_text="Of a coming preemption.")
    stop = models.PositiveSmallIntegerField(choices=Stop, db_default=0)
    stop_reason = models.TextField(db_default="", blank=True)
    stop_hold_code = models.PositiveSmallIntegerField(null=True, blank=True)
    stop_hold_subcode = models.IntegerField(db_default=0)
    requeued = models.BooleanField(db_default=False, help_text="It runs again, however it ends.")
    ending = models.CharField(max_length=30, choices=choices(Ending), db_default="", blank=True)
    succeeded = models.BooleanField(db_default=False)
    diagnostics = models.TextField(db_default="", blank=True)
    # Set at its end. Groups go only with their job cluster, and a check would slow every report.
    group = models.ForeignKey(
        JobGroup,
        models.DO_NOTHING,
        null=True,
        blank=True,
        related_name="+",
        db_index=False,
        db_constraint=False,
    )
    moves = models.JSONField(
        null=True, blank=True, help_text="The time and the id of each queue that it left."
    )

    class Meta:
        indexes = [
            models.Index(
                name="attempt_by_ending", fields=["ending", "id"], condition=ENDED_UNUSUALLY
            ),
            models.Index(
                name="attempt_after_the_first", fields=["number", "id"], condition=Q(number__gt=1)
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                name="one_attempt_per_number", fields=["application", "number"]
            ),
            models.UniqueConstraint(
                name="one_live_attempt_per_job", fields=["application"], condition=Q(ended_at=None)
            ),
            models.CheckConstraint(
                name="ended_attempts_say_how", condition=Q(ended_at=None) | ~Q(ending="")
            ),
        ]

    def __str__(self) -> str:
        return f"Attempt {self.number} of application {self.application_id}"

    @property
    def state(self) -> str:
        """In YARN's words."""
        if self.ended_at is None:
            return "RUNNING" if self.started_at else "ALLOCATED"
        if self.succeeded:
            return "FINISHED"
        return "KILLED" if self.stop > Stop.SIBLING else "FAILED"

    @property
    def needs(self) -> Needs | None:
        """The terms that it ran on. 1.0.0 did not record them, so after an edit they are lost."""
        if self.group:
            return self.group.needs
        job = self.application
        is_last = self.ended_at is None or (job.ended_at and self.number == job.attempt_count)
        return job.group.needs if is_last or job.cluster.groups.count() == 1 else None


class ContainerQuerySet(models.QuerySet["Container"]):
    def given_room(self) -> Self:
        """Now or in the past. That leaves out standbys, which people do not count as runs."""
        return self.filter(standby=False)


class Container(models.Model):
    """One process tree on one node."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="containers", db_index=False)
    rank = models.PositiveSmallIntegerField(db_default=0)
    node = models.ForeignKey(Node, models.PROTECT, related_name="containers", db_index=False)
    node_version = models.BigIntegerField(help_text="The node's version when it was placed.")
    cpus = models.PositiveIntegerField("CPUs")
    memory_mib = models.PositiveIntegerField("memory (MiB)")
    gpus = models.PositiveIntegerField("GPUs")
    gpu_indexes = ArrayField(models.PositiveSmallIntegerField(), blank=True, default=list)
    gpu_share_mib = models.PositiveIntegerField("GPU share (MiB)", null=True, blank=True)
    gpu_fraction = models.FloatField("fraction of its GPU", null=True, blank=True)
    standby = models.BooleanField(help_text="Sent ahead and not started, so it books nothing.")
    signals = ArrayField(models.PositiveSmallIntegerField(), null=True, blank=True)

    started_at = models.DateTimeField(null=True, blank=True)
    ended_at = models.DateTimeField(null=True, blank=True)
    ending = models.CharField(max_length=30, choices=choices(Ending), db_default="", blank=True)
    exit_code = models.IntegerField(null=True, blank=True)
    signal = models.PositiveSmallIntegerField(null=True, blank=True)
    exit_status = models.IntegerField(db_default=-1000, help_text="As YARN numbers it.")
    cpu_seconds = models.FloatField("CPU seconds", db_default=0)
    peak_memory_mib = models.PositiveIntegerField("peak memory (MiB)", db_default=0)
    message = models.TextField(db_default="", blank=True)
    notes = ArrayField(models.TextField(), null=True, blank=True)
    machine = models.CharField(
        max_length=255, db_default="", blank=True, help_text="The machine that a pool chose."
    )
    stdout_bytes = models.PositiveBigIntegerField(db_default=0)
    stderr_bytes = models.PositiveBigIntegerField(db_default=0)

    objects = ContainerQuerySet.as_manager()

    class Meta:
        indexes = [
            # Serves a node's live containers (no end yet) and its recent history alike.
            models.Index(name="container_by_node", fields=["node", "ended_at"]),
            models.Index(
                name="container_by_ending", fields=["ending", "id"], condition=ENDED_UNUSUALLY
            ),
            # Nearly always empty: those that wait in a pool, or for their inputs.
            models.Index(
                name="container_waiting_to_start",
                fields=["attempt"],
                condition=Q(started_at=None, ended_at=None) & ~Q(message=""),
            ),
        ]
        constraints = [
            models.UniqueConstraint(name="one_container_per_rank", fields=["attempt", "rank"]),
        ]

    def __str__(self) -> str:
        return f"Container {self.pk}"

    @property
    def state(self) -> str:
        """In YARN's words."""
        if self.ended_at:
            return "COMPLETE"
        return "RUNNING" if self.started_at else "NEW"

    @property
    def booked(self) -> Resources:
        return Resources(self.cpus, self.memory_mib, self.gpus)

    @property
    def booked_in_words(self) -> str:
        return asked_for(self.booked, self.gpu_share_mib, None)


class GpuLeaseQuerySet(models.QuerySet["GpuLease"]):
    def in_shares(self) -> float:
        """How many GPUs their shares come to."""
        return self.aggregate(gpus=models.Sum("container__gpu_fraction", default=0))["gpus"]


class GpuLease(models.Model):
    """A live holder of a GPU, or of a share of it. The row goes when the container ends."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="gpu_leases")
    index = models.PositiveSmallIntegerField()
    container = models.ForeignKey(Container, models.CASCADE, related_name="gpu_leases")
    share_mib = models.PositiveIntegerField(null=True, blank=True, help_text="None: the whole GPU.")

    objects = GpuLeaseQuerySet.as_manager()

    class Meta:
        verbose_name = "GPU lease"
        constraints = [
            models.UniqueConstraint(
                name="one_holder_per_gpu", fields=["node", "index"], condition=Q(share_mib=None)
            )
        ]

    def __str__(self) -> str:
        return f"GPU {self.index} of node {self.node_id}"
