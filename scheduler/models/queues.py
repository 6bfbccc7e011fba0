from django.db import models


class Queue(models.Model):
    path = models.CharField(max_length=255, unique=True)
    parent = models.ForeignKey(
        "self", models.PROTECT, null=True, blank=True, related_name="children"
    )
    retired = models.BooleanField(default=False)
    default_memory_mib = models.PositiveIntegerField(default=512)

    def __str__(self) -> str:
        return self.path


class SchedulerSettings(models.Model):
    class Kind(models.TextChoices):
        CAPACITY = "capacity", "Capacity Scheduler"
        FAIR = "fair", "Fair Scheduler"
        FIFO = "fifo", "Default Scheduler"
        NONE = "none", "No scheduler"

    kind = models.CharField(max_length=8, choices=Kind, default=Kind.CAPACITY)

    def __str__(self) -> str:
        return self.get_kind_display()

    @classmethod
    def load(cls) -> "SchedulerSettings":
        return cls.objects.get_or_create(pk=1)[0]
