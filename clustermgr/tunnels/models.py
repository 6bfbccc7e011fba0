from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Now

from clustermgr.core.frames import Purpose
from jobs.models import JobCluster
from jobs.models.choices import choices
from nodes.models import Node


class Entry(models.Model):
    """Someone went into a job. A browser opens a port many times, so those are counted."""

    cluster = models.ForeignKey(JobCluster, models.CASCADE, related_name="entries", db_index=False)
    index = models.PositiveIntegerField()
    attempt = models.PositiveIntegerField()
    rank = models.PositiveSmallIntegerField()
    user = models.ForeignKey(User, models.PROTECT, related_name="+")
    purpose = models.CharField(max_length=7, choices=choices(Purpose))
    port = models.PositiveIntegerField(null=True, blank=True)
    at = models.DateTimeField(db_default=Now())
    last_at = models.DateTimeField(db_default=Now())
    times = models.PositiveIntegerField(default=1)

    class Meta:
        verbose_name_plural = "entries"
        indexes = [models.Index(name="entry_by_job", fields=["cluster", "index"])]

    def __str__(self) -> str:
        return f"{self.user} {self.deed}"

    @property
    def deed(self) -> str:
        match self.purpose:
            case Purpose.ATTACH:
                deed = "attached to its terminal"
            case Purpose.EXEC:
                deed = "ran a command in it"
            case _:
                deed = f"connected to its port {self.port}"
        return deed + (f", on rank {self.rank}" if self.rank else "")


class PendingCall(models.Model):
    """A client waits at a server for a node's agent. The row goes when they meet or give up."""

    id = models.CharField(max_length=32, primary_key=True)
    node = models.ForeignKey(Node, models.CASCADE, related_name="+")
    call_json = models.JSONField()
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"Call {self.id}"
