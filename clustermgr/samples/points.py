"""A series as points, which grow wider with age. Merging keeps both the mean and the peak."""

from collections.abc import Iterable, Sequence
from itertools import groupby

import msgspec
from msgspec import Struct

from clustermgr.core.samples import SAMPLE_SECONDS, Sample

# A point is at most this many times older than it is wide. A month is then about 350 points.
AGE_PER_WIDTH = 24


class GpuPoint(Struct, array_like=True):
    index: int
    read_seconds: int  # for how long its load is known
    percent: float | None
    peak_percent: int | None
    memory_mib: int | None


class Point(Struct, array_like=True):
    start: int  # in seconds since the container's
    end: int
    seconds: int  # how much of that was sampled
    cpus: float
    peak_cpus: float
    memory_mib: int
    gpus: list[GpuPoint]


_ENCODER = msgspec.json.Encoder()
_SAMPLES, _POINTS = msgspec.json.Decoder(Sample), msgspec.json.Decoder(Point)


def as_lines(entries: Iterable[Sample] | Iterable[Point]) -> str:
    return _ENCODER.encode_lines(entries).decode()


def read(older: str, recent: str) -> list[Point]:
    points = _POINTS.decode_lines(older)
    for sample in _SAMPLES.decode_lines(recent):
        if not points or sample.second > points[-1].end:  # a sync may be repeated
            points.append(_point_of(sample))
    return points


def thinned(points: Sequence[Point]) -> list[Point]:
    """Into buckets of 2ⁿ samples, so that a later thinning only ever joins whole ones."""

    def bucket(point: Point) -> tuple[int, int]:
        samples = (points[-1].end - point.end) // (AGE_PER_WIDTH * SAMPLE_SECONDS)
        width = SAMPLE_SECONDS << max(0, samples.bit_length() - 1)
        return width, (point.end - 1) // width

    return [merged(list(alike)) for _, alike in groupby(points, bucket)]


def merged(points: Sequence[Point]) -> Point:
    if len(points) == 1:
        return points[0]
    seconds = sum(point.seconds for point in points)
    by_index: dict[int, list[GpuPoint]] = {}
    for gpu in (gpu for point in points for gpu in point.gpus):
        by_index.setdefault(gpu.index, []).append(gpu)
    return Point(
        start=points[0].start,
        end=points[-1].end,
        seconds=seconds,
        cpus=round(sum(point.cpus * point.seconds for point in points) / seconds, 3),
        peak_cpus=max(point.peak_cpus for point in points),
        memory_mib=max(point.memory_mib for point in points),
        gpus=[_merged_gpu(readings) for readings in by_index.values()],
    )


def gpu_load(points: Sequence[Point], index: int, seconds: int) -> float:
    """A GPU's mean load in percent, over the series' last seconds. No reading counts as 100."""
    since, spare = points[-1].end - seconds, 0.0
    for point in points:
        inside = min(1, (point.end - since) / max(1, point.end - point.start))
        for gpu in point.gpus if inside > 0 else ():
            if gpu.index == index and gpu.percent is not None:
                spare += inside * gpu.read_seconds * (100 - gpu.percent)
    return 100 - spare / seconds


def _point_of(sample: Sample) -> Point:
    seconds = sample.seconds
    gpus = [
        GpuPoint(
            gpu.index,
            0 if gpu.percent is None else seconds,
            gpu.percent,
            gpu.percent,
            gpu.memory_mib,
        )
        for gpu in sample.gpus
    ]
    start = sample.second - seconds
    return Point(start, sample.second, seconds, sample.cpus, sample.cpus, sample.memory_mib, gpus)


def _merged_gpu(readings: list[GpuPoint]) -> GpuPoint:
    seconds = sum(each.read_seconds for each in readings)
    busy = sum((each.percent or 0) * each.read_seconds for each in readings)
    return GpuPoint(
        index=readings[0].index,
        read_seconds=seconds,
        percent=round(busy / seconds, 2) if seconds else None,
        peak_percent=largest(each.peak_percent for each in readings),
        memory_mib=largest(each.memory_mib for each in readings),
    )


def largest(readings: Iterable[int | None]) -> int | None:
    return max((reading for reading in readings if reading is not None), default=None)
