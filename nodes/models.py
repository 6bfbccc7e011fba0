import secrets
import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import msgspec
from django.contrib.auth.models import User
from django.core.validators import RegexValidator
from django.db import models
from django.db.models import Q
from django.utils import timezone

from clustermgr.accounts.models import Token
from clustermgr.core.errors import NotFound
from clustermgr.core.messages import NodeFacts, NodeStatus
from clustermgr.core.resources import Resources
from clustermgr.core.states import ACTIVE_NODE_STATES, NodeState
from clustermgr.web.queries import Compiled

THIS_TRANSACTION = models.Func(function="txid_current", output_field=models.BigIntegerField())


def new_stamp() -> int:
    return time.time_ns() // 1_000_000


def new_epoch() -> str:
    return secrets.token_hex(8)


class Installation(models.Model):
    """The one row that says which cluster this database is."""

    stamp = models.BigIntegerField(default=new_stamp, help_text="The number in every YARN id.")
    epoch = models.CharField(
        max_length=16, default=new_epoch, help_text="Drawn again when a backup is restored."
    )
    # Nodes are timed against this clock, which stands still while no server is listening.
    listening_seconds = models.FloatField(default=0)
    listened_at = models.DateTimeField(default=timezone.now)
    listening_since = models.DateTimeField(default=timezone.now)
    heartbeat_seconds = models.FloatField(default=1)

    class Meta:
        constraints = [models.CheckConstraint(name="one_installation", condition=Q(id=1))]

    def __str__(self) -> str:
        return f"Cluster {self.stamp}"

    @classmethod
    def load(cls) -> "Installation":
        return _INSTALLATION.first() or cls.objects.get_or_create(pk=1)[0]


_INSTALLATION = Compiled(Installation.objects.all())


class NodeLabel(models.Model):
    """Names a partition of the nodes."""

    name = models.CharField(
        max_length=255,
        unique=True,
        validators=[
            RegexValidator(
                r"\A[A-Za-z0-9][A-Za-z0-9_-]*\Z",
                "A label has letters, digits, - and _, and starts with a letter or digit.",
            )
        ],
    )
    exclusive = models.BooleanField(
        default=True,
        help_text="An exclusive label's nodes run only jobs that ask for it. "
        "Otherwise they lend their idle room to jobs that ask for no label.",
    )

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class NodeQuerySet(models.QuerySet["Node"]):
    def active(self) -> "NodeQuerySet":
        return self.filter(state__in=ACTIVE_NODE_STATES)

    def named(self, name: str) -> "Node":
        """Find a node by `host:0`, or by the bare host name."""
        node = self.filter(name=name.removesuffix(":0")).first()
        if node is None:
            raise NotFound(f'There is no node "{name}". `clustermgr nodes` lists them.')
        return node


class Node(models.Model):
    """A machine with an agent, or a whole HTCondor pool."""

    name = models.CharField(max_length=255, unique=True)
    token = models.OneToOneField(Token, models.SET_NULL, null=True, blank=True, related_name="node")
    instance = models.CharField(max_length=64, blank=True)
    label = models.ForeignKey(
        NodeLabel, models.PROTECT, null=True, blank=True, related_name="nodes"
    )
    state = models.CharField(
        max_length=15, choices=[(state.value,) * 2 for state in NodeState], default="NEW"
    )
    state_since = models.DateTimeField(default=timezone.now)
    health_report = models.TextField(blank=True)
    retired = models.BooleanField(default=False, help_text="Removed, but kept for its history.")

    cpus = models.PositiveIntegerField("CPUs", default=0)
    memory_mib = models.PositiveBigIntegerField("memory (MiB)", default=0)
    gpus = models.PositiveIntegerField("GPUs", default=0)
    resized = models.BooleanField(
        default=False, help_text="An administrator's size stands in for the agent's."
    )
    booked_cpus = models.PositiveIntegerField("booked CPUs", default=0)
    booked_memory_mib = models.PositiveBigIntegerField("booked memory (MiB)", default=0)
    booked_gpus = models.PositiveIntegerField("booked GPUs", default=0)
    container_count = models.PositiveIntegerField(default=0)

    facts_json = models.JSONField("facts", null=True, blank=True)
    previous_boot_id = models.CharField(max_length=64, blank=True)
    status_json = models.JSONField("status", default=dict, blank=True)
    status_sent_at = models.FloatField(default=0, help_text="On the agent's clock.")
    heard_at = models.DateTimeField(default=timezone.now)
    heard_at_listening_seconds = models.FloatField(default=0)
    silent_since = models.DateTimeField(
        null=True, blank=True, help_text="Set once it has missed three heartbeats."
    )

    # A drain outlives the node's absence, so it is kept apart from the state.
    drained_at = models.DateTimeField(null=True, blank=True)
    drained_by = models.ForeignKey(User, models.SET_NULL, null=True, blank=True, related_name="+")
    drain_reason = models.TextField(blank=True)
    drain_deadline = models.DateTimeField(null=True, blank=True)
    withheld_gpus = models.JSONField(
        "withheld GPUs", db_default={}, default=dict, blank=True, help_text="Reasons, by Gpu.key."
    )
    set_aside_until = models.DateTimeField(null=True, blank=True)
    set_aside_reason = models.TextField(blank=True)
    # Jobs that failed here and then succeeded elsewhere, while nothing succeeded here.
    suspect_failures = models.PositiveIntegerField(db_default=0, default=0)

    version = models.BigIntegerField(default=0, help_text="Counts changes to its desired work.")
    # The transaction that last changed what the scheduler reads, which rereads only those nodes.
    changed_in = models.BigIntegerField(default=0, db_index=True, editable=False)

    objects = NodeQuerySet.as_manager()

    class Meta:
        indexes = [models.Index(name="node_by_state", fields=["state", "name"])]

    def __str__(self) -> str:
        return self.name

    def save(self, *, update_fields: Iterable[str] | None = None, **options: Any) -> None:
        self.changed_in = THIS_TRANSACTION
        fields = None if update_fields is None else [*update_fields, "changed_in"]
        super().save(update_fields=fields, **options)

    @property
    def yarn_id(self) -> str:
        return f"{self.name}:0"

    @property
    def is_active(self) -> bool:
        return self.state in ACTIVE_NODE_STATES

    @property
    def capacity(self) -> Resources:
        return Resources(self.cpus, self.memory_mib, self.gpus)

    @property
    def booked(self) -> Resources:
        return Resources(self.booked_cpus, self.booked_memory_mib, self.booked_gpus)

    @property
    def drained_gpus(self) -> dict[int, str]:
        """The reasons, by index."""
        withheld = self.withheld_gpus
        gpus = self.facts.gpus if withheld and self.facts else ()
        return {gpu.index: withheld[key] for gpu in gpus for key in gpu.keys if key in withheld}

    @cached_property
    def facts(self) -> NodeFacts | None:
        return msgspec.convert(self.facts_json, NodeFacts) if self.facts_json else None

    @cached_property
    def status(self) -> NodeStatus:
        return msgspec.convert(self.status_json, NodeStatus)
