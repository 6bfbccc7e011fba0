"""The queue tree. `scheduler.queues.checks` says what is valid."""

import time
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from clustermgr.core.specs import MAX_MIB, MAX_SECONDS
from nodes.models import NodeLabel
from scheduler.policies.config import Ordering

ROOT = "root"
EVERY = "*"  # in a list of users or labels

FRACTION = [MinValueValidator(0), MaxValueValidator(1)]
FACTOR = [MinValueValidator(0), MaxValueValidator(1_000_000)]
PRIORITY = [MinValueValidator(-1_000_000), MaxValueValidator(1_000_000)]


def _names(help_text: str) -> Any:
    return ArrayField(
        models.CharField(max_length=255), default=list, blank=True, help_text=help_text
    )


def optional_count(verbose_name: str, help_text: str) -> Any:
    return models.PositiveIntegerField(verbose_name, null=True, blank=True, help_text=help_text)


def _seconds(help_text: str) -> Any:
    return models.PositiveIntegerField(
        null=True, blank=True, validators=[MaxValueValidator(MAX_SECONDS)], help_text=help_text
    )


def _run_time(verbose_name: str, help_text: str) -> Any:
    validators = [MinValueValidator(1), MaxValueValidator(MAX_SECONDS)]
    return models.PositiveIntegerField(
        verbose_name, null=True, blank=True, validators=validators, help_text=help_text
    )


class Queue(models.Model):
    """One queue. Jobs go in leaves. Amounts are text, which `queues.notation` reads."""

    path = models.CharField(max_length=255, unique=True)
    parent = models.ForeignKey(
        "self", models.PROTECT, null=True, blank=True, related_name="children"
    )
    retired = models.BooleanField(
        default=False, help_text="Takes no new jobs and has no guarantee. Kept for its history."
    )
    stopped = models.BooleanField(
        default=False, help_text="It and the queues below it take no new jobs. Theirs run on."
    )

    # Who may use it. A right on a queue holds on every queue below it.
    submit_users = _names("Who may submit. * is everyone.")
    submit_groups = _names("Groups whose members may submit.")
    administer_users = _names("Who may also manage other people's jobs. * is everyone.")
    administer_groups = _names("Groups whose members may also manage other people's jobs.")
    default_for_users = _names("Whose jobs go here unless they name a queue. * is everyone.")
    default_for_groups = _names("Groups whose members' jobs go here unless they name a queue.")

    # Rules that hold here and on every queue below, under every scheduler.
    max_per_user = models.JSONField(
        default=dict, blank=True, help_text="Caps on what each user may have, here and below."
    )
    max_time_seconds = _run_time("longest run time", "The most that a job may ask for.")
    default_time_seconds = _run_time(
        "default run time", "For a job that names none. Empty: the parent's, or the longest."
    )
    max_interactive_time_seconds = _run_time("longest shell", "For shells and notebooks.")
    idle_gpu_time_seconds = _run_time(
        "idle GPU time",
        "How long a job may leave its GPUs idle. Its owner is told at half. Empty: the parent's.",
    )
    idle_gpu_action = models.CharField(
        "idle GPU action",
        max_length=4,
        blank=True,
        choices=[("stop", "Stop the job"), ("warn", "Only warn its owner")],
        help_text="At the end of that time. Empty: the parent's, or stop.",
    )

    # What its jobs get and may ask for.
    default_memory_mib = models.PositiveIntegerField(
        "default memory (MiB)",
        null=True,
        blank=True,
        validators=[MinValueValidator(1), MaxValueValidator(MAX_MIB)],
        help_text="Booked by a job that names none. Empty: the parent's, or 512.",
    )
    default_priority = models.IntegerField(default=0, validators=PRIORITY)
    largest_container = models.CharField(
        max_length=255, blank=True, help_text="Such as [memory=64Gi,vcores=8]. Empty: the parent's."
    )
    default_lifetime_seconds = _seconds(
        "Jobs are removed this long after submission. Empty: the parent's. 0: never."
    )
    max_lifetime_seconds = _seconds("The longest lifetime. Empty: the parent's. 0: no limit.")
    labels = models.CharField(
        max_length=10_000,
        blank=True,
        help_text="The node labels that its jobs may ask for, with commas between. "
        "* is all and - is none. Empty: the parent's.",
    )
    default_label = models.CharField(max_length=255, blank=True)

    # Both schedulers.
    ordering = models.CharField(
        max_length=20,
        # Under the capacity scheduler, fair ordering of a parent's children is by utilization.
        choices=[(each.value,) * 2 for each in Ordering if each is not Ordering.UTILIZATION],
        default=Ordering.FAIR.value,
        help_text="How it chooses among its children or, in a leaf, among its jobs.",
    )
    size_based_weight = models.BooleanField(
        default=False, help_text="Fair ordering favours larger job clusters."
    )
    maximum = models.CharField(
        max_length=255,
        blank=True,
        help_text="Such as 50% or [gpus=16]. A percentage is of the parent's maximum under the "
        "capacity scheduler, and of the whole cluster under the fair one.",
    )
    max_running = optional_count(
        "max running", "Job clusters that may run at once, here and below."
    )
    max_applications = optional_count("max job clusters", "Unfinished ones. More are refused.")
    preemptable = models.BooleanField(default=True, help_text="Off also covers the queues below.")
    user_weights = models.JSONField(default=dict, blank=True, help_text='Such as {"ada": 2}.')

    # The capacity scheduler.
    capacity = models.CharField(
        max_length=255,
        default="1w",
        help_text="Its part of the parent's guarantee: 30%, a weight such as 2w, "
        "or [memory=64Gi,vcores=16,gpus=2].",
    )
    allow_zero_capacity_sum = models.BooleanField(
        default=False, help_text="Its children may all have 0%, or have more while it has none."
    )
    label_capacities = models.JSONField(
        default=dict, blank=True, help_text='Its capacity on labelled nodes: {"gpu": "50%"}.'
    )
    divides_labels = models.BooleanField(
        "children's capacities cover labels",
        default=False,
        help_text="On a label for which none of them states a capacity, they have their usual one.",
    )
    label_maximums = models.JSONField(
        default=dict, blank=True, help_text='Its maximum on labelled nodes: {"gpu": "80%"}.'
    )
    priority = models.IntegerField(
        default=0, validators=PRIORITY, help_text="Among siblings, under priority-utilization."
    )
    minimum_user_limit_percent = models.FloatField(
        default=100,
        validators=[MinValueValidator(0), MaxValueValidator(100)],
        help_text="However many users compete, each may have this much of the queue.",
    )
    user_limit_factor = models.FloatField(
        null=True,
        blank=True,
        validators=FACTOR,
        help_text="One user may have this many times the guarantee. Empty: up to the maximum.",
    )
    preempt_between_users = models.BooleanField(default=True)

    # The fair scheduler.
    weight = models.FloatField(default=1, validators=FACTOR)
    minimum = models.CharField(
        max_length=255, blank=True, help_text="Such as [memory=64Gi,vcores=16]."
    )
    min_share_timeout_seconds = _seconds(
        "Preempt after this long below the minimum. Empty: the parent's, or never."
    )
    fair_share_timeout_seconds = _seconds(
        "Preempt after this long below the threshold. Empty: the parent's, or never."
    )
    fair_share_threshold = models.FloatField(
        null=True,
        blank=True,
        validators=FRACTION,
        help_text="A fraction of the fair share. Empty: the parent's, or 0.5.",
    )

    # Queues made on demand.
    makes_children = models.BooleanField(
        default=False, help_text="It is a parent, and placement rules may make queues below it."
    )
    max_children = models.PositiveIntegerField(default=1000, help_text="Made on demand.")
    child_template = models.JSONField(
        default=dict, blank=True, help_text='Their fields, such as {"maximum": "25%"}.'
    )
    on_demand = models.BooleanField("made on demand", default=False)

    class Meta:
        ordering = ["path"]

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def parent_path(self) -> str:
        return self.path.rpartition(".")[0]


class LabelUse(models.Model):
    """A queue names a label, which therefore cannot be deleted."""

    queue = models.ForeignKey(Queue, models.CASCADE, related_name="+")
    label = models.ForeignKey(NodeLabel, models.PROTECT, related_name="uses")

    def __str__(self) -> str:
        return f"Queue {self.queue} names label {self.label}"


def new_revision() -> int:
    # From the clock, so that a number never comes back after a rollback or a restored backup.
    return time.time_ns() // 1000
