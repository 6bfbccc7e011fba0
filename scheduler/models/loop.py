"""What the scheduler's loop writes about itself and the cluster."""

from datetime import timedelta

from django.db import models
from django.db.models import Q
from django.utils import timezone

from scheduler.models.queues import Queue

LEASE = timedelta(seconds=6)


class Lease(models.Model):
    """Which scheduler process leads. Every plan commits only under the epoch it was made in."""

    epoch = models.BigIntegerField(default=0)
    holder = models.CharField(max_length=300, blank=True, help_text="Its host and process id.")
    taken_at = models.DateTimeField(null=True, blank=True)
    renewed_at = models.DateTimeField(null=True, blank=True)
    pass_seconds = models.FloatField(default=0, help_text="How long its last pass took.")

    class Meta:
        constraints = [models.CheckConstraint(name="one_lease", condition=Q(id=1))]

    def __str__(self) -> str:
        return f"Epoch {self.epoch}: {self.holder or 'nobody'}"

    @classmethod
    def load(cls) -> "Lease":
        return cls.objects.get_or_create(pk=1)[0]

    @property
    def is_held(self) -> bool:
        return self.renewed_at is not None and timezone.now() - self.renewed_at < LEASE


class QueueSample(models.Model):
    """A busy leaf queue at one moment, for the charts of use over time. Idle ones get no row."""

    at = models.DateTimeField(db_index=True)
    queue = models.ForeignKey(Queue, models.CASCADE, related_name="samples")
    cpus = models.PositiveIntegerField("CPUs")
    memory_mib = models.PositiveBigIntegerField("memory (MiB)")
    gpus = models.PositiveIntegerField("GPUs")
    running = models.PositiveIntegerField()
    waiting = models.PositiveBigIntegerField()

    def __str__(self) -> str:
        return f"Queue {self.queue_id} at {self.at:%Y-%m-%d %H:%M}"
