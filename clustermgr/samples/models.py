from django.contrib.postgres.fields import ArrayField
from django.db import models

from jobs.models import Container


class Series(models.Model):
    """A container's samples. One that is too short for a sample has no row."""

    # Retention deletes it. A check of the key would wait for whoever has the container's row.
    container = models.OneToOneField(
        Container, models.DO_NOTHING, primary_key=True, related_name="series", db_constraint=False
    )
    last_second = models.PositiveIntegerField()
    latest = models.TextField(help_text="The last sample, as JSON.")
    # Apart, so that adding a sample does not rewrite the rest.
    recent = models.TextField(help_text="A line of JSON for each sample since the last thinning.")
    older = models.TextField(db_default="", help_text="A line of JSON for each thinned point.")
    peak_cpus = models.FloatField("peak CPUs")
    gpu_read_seconds = models.FloatField("GPU seconds with a reading")
    gpu_busy_seconds = models.FloatField("GPU seconds at full load")
    peak_gpu_memory_mib = models.PositiveIntegerField("peak GPU memory (MiB)")
    used_gpus = ArrayField(
        models.IntegerField(), verbose_name="GPUs that had any load, or no reading"
    )
    warning = models.TextField(db_default="", blank=True, help_text="That its GPUs are idle.")
    warned_at = models.DateTimeField(null=True, blank=True)

    class Meta:
        verbose_name_plural = "series"
        indexes = [
            models.Index(
                "container", condition=models.Q(warned_at__isnull=False), name="series_warned"
            )
        ]

    def __str__(self) -> str:
        return f"Series of container {self.pk}"
