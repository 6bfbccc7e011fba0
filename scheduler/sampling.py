"""The history that the queues' charts are drawn from."""

from collections import defaultdict

from django.utils import timezone
from msgspec.structs import asdict

from scheduler.models import Queue, QueueSample
from scheduler.queue_loads import Load, group_loads

SAMPLE_SECONDS = 60


def sample_queues() -> None:
    """Note each busy queue's use."""
    now = timezone.now()
    loads: defaultdict[str, Load] = defaultdict(Load)
    for group in group_loads(by_node=True):
        loads[group.queue].count(group)
    QueueSample.objects.bulk_create(
        QueueSample(
            at=now,
            queue=queue,
            running=loads[queue.path].running,
            waiting=loads[queue.path].waiting,
            **asdict(loads[queue.path].used),
        )
        for queue in Queue.objects.filter(path__in=loads).only("path")
    )
