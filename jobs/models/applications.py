from functools import cached_property

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q

from clustermgr.core import specs
from clustermgr.core.ids import job_id
from clustermgr.core.states import Ending, State, Status, final_status_of, status_of
from jobs.models.choices import choices
from jobs.models.clusters import JobCluster, JobGroup

ENDED_UNUSUALLY = ~Q(ending__in=["", Ending.EXITED.value])
_HAS_ENDED = Q(ended_at__isnull=False)


class Application(models.Model):
    """One job. Its row holds only what differs from its job cluster's, and its last result."""

    # Jobs and groups come and go only with their job cluster, under its lock. Checking either key
    # for each row would add half to the cost of accepting a large array.
    cluster = models.ForeignKey(
        JobCluster, models.CASCADE, related_name="jobs", db_index=False, db_constraint=False
    )
    index = models.PositiveIntegerField()
    group = models.ForeignKey(
        JobGroup, models.CASCADE, related_name="jobs", db_index=False, db_constraint=False
    )
    values = models.JSONField(null=True, blank=True, help_text="One per variable of its cluster.")
    changes = models.JSONField(null=True, blank=True)

    state = models.CharField(max_length=9, choices=choices(State))
    state_since = models.DateTimeField()
    standby = models.BooleanField(
        db_default=False, help_text="ACCEPTED, with an attempt sent ahead to a node."
    )
    hold_code = models.PositiveSmallIntegerField(
        null=True, blank=True, help_text="HTCondor's code. Set only while the job is held."
    )
    hold_subcode = models.IntegerField(db_default=0)
    diagnostics = models.TextField(
        db_default="", blank=True, help_text="Why it is held, was removed, or last failed."
    )
    attempt_count = models.PositiveIntegerField(db_default=0)
    retries_used = models.PositiveIntegerField(db_default=0)
    timeouts_used = models.PositiveIntegerField(db_default=0)
    expires_at = models.DateTimeField(null=True, blank=True, help_text="YARN's LIFETIME.")
    not_before = models.DateTimeField(null=True, blank=True, help_text="It is deferred until then.")
    start_by = models.DateTimeField(null=True, blank=True, help_text="Or else it is held.")

    started_at = models.DateTimeField(null=True, blank=True)  # of its first attempt
    ended_at = models.DateTimeField(null=True, blank=True)
    ending = models.CharField(max_length=30, choices=choices(Ending), db_default="", blank=True)
    exit_code = models.IntegerField(null=True, blank=True)
    signal = models.PositiveSmallIntegerField(null=True, blank=True)
    run_seconds = models.FloatField(null=True, blank=True)  # while it runs, see `run_times`
    peak_memory_mib = models.PositiveIntegerField(null=True, blank=True)
    peak_gpu_memory_mib = models.PositiveIntegerField(null=True, blank=True)
    notes = ArrayField(models.TextField(), null=True, blank=True)

    class Meta:
        indexes = [
            # Serves the scheduler's "next waiting jobs", and a job cluster's failures.
            models.Index(name="job_by_group", fields=["group", "state", "index"]),
            models.Index(
                name="job_by_state", fields=["state", "id"], condition=~Q(state="ACCEPTED")
            ),
            models.Index(
                name="job_by_expiry", fields=["expires_at"], condition=Q(expires_at__isnull=False)
            ),
            models.Index(
                name="job_backing_off", fields=["not_before"], condition=Q(not_before__isnull=False)
            ),
            models.Index(
                name="job_by_window", fields=["start_by"], condition=Q(start_by__isnull=False)
            ),
            # For filters whose matches are few or old. A job enters these once, as it ends.
            models.Index(name="job_by_end", fields=["ended_at"], condition=_HAS_ENDED),
            models.Index(name="job_by_ending", fields=["ending", "id"], condition=ENDED_UNUSUALLY),
            models.Index(
                name="job_by_exit_code", fields=["exit_code", "id"], condition=Q(exit_code__gt=0)
            ),
            GinIndex(
                name="job_by_value",
                fields=["values"],
                opclasses=["jsonb_path_ops"],
                condition=_HAS_ENDED & Q(values__isnull=False),
            ),
        ]
        constraints = [
            models.UniqueConstraint(name="one_job_per_index", fields=["cluster", "index"]),
            models.CheckConstraint(
                name="only_submitted_jobs_are_held",
                condition=Q(hold_code__isnull=True) | Q(state="SUBMITTED"),
            ),
            models.CheckConstraint(
                name="only_accepted_jobs_stand_by", condition=Q(standby=False) | Q(state="ACCEPTED")
            ),
        ]

    def __str__(self) -> str:
        return self.job_id

    @property
    def job_id(self) -> str:
        return job_id(self.cluster_id, self.index)

    @property
    def status(self) -> Status:
        return status_of(self.state, held=self.hold_code is not None)

    @property
    def final_status(self) -> str:
        return final_status_of(self.state)

    @property
    def sweep_values(self) -> dict[str, str]:
        """The job's own values, without those that only programs need."""
        return {name: value for name, value in self._all_values.items() if name[0] != "_"}

    @cached_property
    def spec(self) -> specs.JobSpec:
        """The job as it runs: edited, and with its placeholders filled."""
        spec = self.group.needs.applied_to(specs.changed(self.cluster.spec, self.changes))
        return specs.filled(
            spec, cluster=self.cluster_id, index=self.index, values=self._all_values
        )

    @property
    def _all_values(self) -> dict[str, str]:
        return dict(zip(self.cluster.variables, self.values or (), strict=False))
