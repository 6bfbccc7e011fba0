"""The scheduler's settings, and users' exceptions to the queues' caps."""

from typing import Any

from django.contrib.auth.models import User
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import F, Q, Value
from django.db.models.functions import Greatest
from django.db.models.signals import post_delete, post_save

from clustermgr.web import topics
from nodes.models import NodeLabel
from scheduler.models.queues import FACTOR, FRACTION, PRIORITY, Queue, new_revision, optional_count


class SchedulerSettings(models.Model):
    class Kind(models.TextChoices):
        CAPACITY = "capacity", "Capacity Scheduler"
        FAIR = "fair", "Fair Scheduler"
        FIFO = "fifo", "Default Scheduler"
        NONE = "none", "No scheduler"

    kind = models.CharField("scheduler", max_length=8, choices=Kind, default=Kind.CAPACITY.value)
    revision = models.BigIntegerField(
        default=new_revision,
        editable=False,
        help_text="Rises with every change to queues, labels or settings.",
    )

    placement_rules = models.JSONField(
        default=list,
        blank=True,
        help_text='Tried in order, such as [{"queue": "%specified"}, {"group": "ml", "queue": '
        '"ml"}]. When none decides, a job goes to the queue it names, or to root.default.',
    )
    max_applications = optional_count(
        "max job clusters",
        "Unfinished ones. The capacity scheduler gives each queue its guarantee's part of this.",
    )
    max_priority = models.IntegerField(
        null=True, blank=True, validators=PRIORITY, help_text="Higher ones are lowered to this."
    )
    user_max_running = optional_count("max running per user", "Job clusters that may run at once.")
    max_running_by_user = models.JSONField(
        default=dict, blank=True, help_text='Exceptions to that, such as {"ada": 30}.'
    )
    shared_limits = models.JSONField(
        default=dict, blank=True, help_text="How many there are of things that jobs name in --uses."
    )
    keep_per_gpu = models.JSONField(
        "keep per GPU",
        default=dict,
        blank=True,
        help_text="What each free GPU keeps on its node from ordinary jobs that use no GPU.",
    )
    dominant_resource = models.BooleanField(
        default=True, help_text="Compare use by the scarcest resource. Off: by memory alone."
    )
    usage_half_life_seconds = models.PositiveIntegerField(
        default=24 * 3600, help_text="How fast past use is forgotten. 0: it does not count."
    )

    preemption = models.BooleanField(
        default=False, help_text="Stop and requeue jobs to give a starved queue its share."
    )
    preemption_observe_only = models.BooleanField(
        "observe only", default=False, help_text="Say what would be preempted, and do nothing."
    )
    preemption_between_users = models.BooleanField("also between a queue's users", default=True)
    preemption_interval_seconds = models.FloatField(
        "seconds between rounds",
        default=3,
        validators=[MinValueValidator(0.1), MaxValueValidator(86400)],
    )
    preemption_notice_seconds = models.FloatField(
        "seconds of notice", default=15, validators=[MinValueValidator(0), MaxValueValidator(86400)]
    )
    preemption_total_per_round = models.FloatField(
        "most per round", default=0.1, validators=FRACTION, help_text="A fraction of the cluster."
    )
    preemption_max_ignored_over_capacity = models.FloatField(
        "excess to ignore", default=0.1, validators=FACTOR, help_text="A fraction of a guarantee."
    )
    preemption_natural_termination_factor = models.FloatField(
        "part of the excess per round", default=0.2, validators=FRACTION
    )
    preemption_utilization_threshold = models.FloatField(
        "utilization threshold",
        default=0.8,
        validators=FRACTION,
        help_text="The fair scheduler preempts only in a cluster that is this full.",
    )

    class Meta:
        verbose_name_plural = "scheduler settings"
        constraints = [models.CheckConstraint(name="one_scheduler_settings", condition=Q(id=1))]

    def __str__(self) -> str:
        return self.get_kind_display()

    @classmethod
    def load(cls) -> "SchedulerSettings":
        return cls.objects.get_or_create(pk=1)[0]


class CapException(models.Model):
    """One user's own caps, in place of the queues' caps of the same kinds."""

    user = models.OneToOneField(User, models.CASCADE, related_name="+")
    caps = models.JSONField()
    until = models.DateTimeField(null=True, blank=True, help_text="Empty: until it is removed.")

    def __str__(self) -> str:
        return f"Caps of {self.user}"


def raise_revision(**_: Any) -> None:
    """Tell every process that its copy of the queues, labels and settings is stale."""
    SchedulerSettings.objects.update(revision=Greatest(F("revision") + 1, Value(new_revision())))
    topics.notify(scheduler=True)


# Signals, because labels are written by an app that cannot import this one.
for model in (Queue, SchedulerSettings, CapException, NodeLabel):
    post_save.connect(raise_revision, model)
    post_delete.connect(raise_revision, model)
