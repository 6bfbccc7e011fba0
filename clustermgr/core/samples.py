"""What a running container uses, as its node measures it every few seconds."""

from msgspec import Struct

SAMPLE_SECONDS = 10  # so a job that is shorter has none
MAX_SAMPLES_PER_SYNC = 20_000


class GpuReading(Struct, array_like=True):
    """None is a figure that could not be read, which is not the same as 0."""

    index: int
    percent: int | None = None
    memory_mib: int | None = None


class Sample(Struct, array_like=True):
    container: int
    second: int  # since the container started
    seconds: int  # how far back from there it reaches
    cpus: float  # the mean
    memory_mib: int  # the peak, less cache that the kernel could drop
    gpus: list[GpuReading] = []
