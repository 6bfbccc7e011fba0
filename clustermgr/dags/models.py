from django.db import models
from django.db.models import Q
from django.utils import timezone

from clustermgr.core.dags import Step
from jobs.models import JobCluster
from jobs.models.choices import choices

WITH_JOBS = Q(state__in=(Step.SUBMITTING.value, Step.RUNNING.value))


class Dag(models.Model):
    """Its runner's memory. The job cluster's one job stands for all of it."""

    cluster = models.OneToOneField(JobCluster, models.CASCADE, primary_key=True, related_name="dag")
    links = models.JSONField(help_text="Pairs of parents and children, by their numbers.")
    final = models.PositiveIntegerField(null=True, blank=True, help_text="The node that runs last.")
    host = models.CharField(max_length=255, help_text="Where its runner is.")
    heard_at = models.DateTimeField(default=timezone.now)
    abort = models.JSONField(null=True, blank=True)
    over = models.BooleanField(default=False, help_text="Its runner has given its result.")

    def __str__(self) -> str:
        return f"DAG {self.pk}"


class DagNode(models.Model):
    dag = models.ForeignKey(Dag, models.CASCADE, related_name="nodes", db_index=False)
    number = models.PositiveIntegerField()
    name = models.CharField(max_length=255)
    state = models.CharField(max_length=10, choices=choices(Step))
    retries_used = models.PositiveIntegerField(default=0)
    # No foreign key: the id is recorded before the job cluster is made, so that it is made once.
    job_cluster = models.BigIntegerField(null=True, blank=True)
    value = models.IntegerField(null=True, blank=True, help_text="What its jobs returned.")
    reason = models.TextField(default="", blank=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(name="one_node_per_number", fields=["dag", "number"])
        ]
        indexes = [models.Index(name="dag_node_with_jobs", fields=["dag"], condition=WITH_JOBS)]

    def __str__(self) -> str:
        return f"Node {self.name} of DAG {self.dag_id}"
