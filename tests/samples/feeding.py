"""Running jobs with a made-up past, and their samples."""

from datetime import timedelta

from django.utils import timezone

from clustermgr.core.samples import SAMPLE_SECONDS, GpuReading, Sample
from clustermgr.samples import recording
from jobs.models import Container


def running(pool, *command, **spec):
    job = pool.submit_job(*command, **spec)
    pool.schedule()
    pool.agent_of(job).start_all()
    return job


def feed(job, seconds, *, cpus=1.0, memory_mib=100, gpus=(), gpu_memory_mib=None):
    """So many more seconds pass for the job. `gpus` has each one's load."""
    container = Container.objects.filter(attempt__application=job).latest("pk")
    last = container.series.last_second if hasattr(container, "series") else 0
    container.started_at = timezone.now() - timedelta(seconds=last + seconds)
    container.save(update_fields=["started_at"])
    readings = [
        GpuReading(index, load, gpu_memory_mib)
        for index, load in zip(container.gpu_indexes, gpus, strict=False)
    ]
    samples = [
        Sample(container.pk, second + SAMPLE_SECONDS, SAMPLE_SECONDS, cpus, memory_mib, readings)
        for second in range(last, last + seconds, SAMPLE_SECONDS)
    ]
    recording.record(container.node_id, samples)
    return samples
