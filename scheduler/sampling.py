"""The history that the queues' charts are drawn from."""

from collections import Counter, defaultdict

from django.utils import timezone

from jobs.models import JobGroup
from scheduler.models import QueueSample

SAMPLE_SECONDS = 60


def sample_queues() -> None:
    """Note each busy queue's use."""
    now = timezone.now()
    totals: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for group in JobGroup.objects.filter(cluster__ended_at=None):
        used = group.request * (group.running * group.needs.nodes)
        totals[group.queue_id].update(
            cpus=used.cpus,
            memory_mib=used.memory_mib,
            gpus=used.gpus,
            running=group.running,
            waiting=group.waiting + group.standby,
        )
    QueueSample.objects.bulk_create(
        QueueSample(at=now, queue_id=queue_id, **total)
        for queue_id, total in totals.items()
        if total.total()
    )
