"""Charts and advice for the pages of the apps below, which cannot import this one."""

import math
from collections.abc import Callable, Collection, Iterator
from datetime import datetime, timedelta
from typing import Any

from django import template
from django.utils import timezone

from clustermgr.samples import advice, figures
from clustermgr.samples.figures import Row
from clustermgr.web import charts
from clustermgr.web.charts import Chart, Readings
from jobs.models import Application, Container, JobCluster
from nodes.models import Node

register = template.Library()

STEPS = 120
NODE_SPAN = timedelta(hours=6)
ADVISED_JOBS = 20_000  # each refresh reads all their containers


@register.inclusion_tag("samples/charts.html")
def container_figures(container: Container) -> dict[str, Any]:
    of_attempt = figures.of_attempt(container.attempt_id)
    own = next((each for each in of_attempt["containers"] if each["rank"] == container.rank), None)
    booked = {"booked_cpus": container.cpus, "booked_memory_mib": container.memory_mib}
    points = [point | booked for point in own["points"]] if own else []
    gpu_mib = container.gpu_share_mib or _card_mib(container.node, container.gpu_indexes)
    is_one_of_several = len(of_attempt["containers"]) > 1
    return {
        "charts": dict(_charts(points, gpu_mib)),
        "of": f"Of rank {container.rank}. Each container's page has its own." * is_one_of_several,
    }


@register.inclusion_tag("samples/charts.html")
def node_figures(node: Node) -> dict[str, Any]:
    charted = dict(_charts(figures.of_node(node, NODE_SPAN), _card_mib(node, range(node.gpus))))
    return {"charts": charted, "of": "Its jobs together, over the last six hours at most."}


@register.inclusion_tag("samples/advice.html")
def used_against_booked(cluster: JobCluster, job: Application | None = None) -> dict[str, Any]:
    if job is None and cluster.size > ADVISED_JOBS:
        return {"too_large": cluster.pk}
    said = advice.for_jobs(cluster, job)
    return said | {"warning": ""} if job else said  # a job's page has it among its notes


def _card_mib(node: Node, indexes: Collection[int]) -> int:
    cards = node.facts.gpus if indexes and node.facts else ()
    return max((gpu.memory_mib for gpu in cards if gpu.index in indexes), default=0)


def _charts(points: list[Row], gpu_mib: int) -> Iterator[tuple[str, Chart]]:
    if not points:
        return
    steps = _Steps(points)
    indexes = sorted({gpu["index"] for point in points for gpu in point["gpus"]})

    def of_gpus(name: str) -> dict[str, Readings]:
        return {f"GPU {index}": steps.highest(_of_gpu(index, name)) for index in indexes}

    def used(name: str) -> tuple[dict[str, Readings], Readings]:
        booked = steps.highest(lambda point: point[f"booked_{name}"])
        return {"Used": steps.highest(lambda point: point[name])}, booked

    whole = [gpu_mib] * STEPS if gpu_mib else []
    drawn = {
        "CPUs": charts.lines(*used("cpus"), steps.borders),
        "Memory": _in_bytes(*used("memory_mib"), steps.borders),
        "GPU load": charts.lines(of_gpus("percent"), [100] * STEPS, steps.borders, unit="%"),
        "GPU memory": _in_bytes(of_gpus("memory_mib"), whole, steps.borders),
    }
    yield from ((title, chart) for title, chart in drawn.items() if chart)


def _of_gpu(index: int, name: str) -> Callable[[Row], float | None]:
    return lambda point: next((gpu[name] for gpu in point["gpus"] if gpu["index"] == index), None)


def _in_bytes(mibs: dict[str, Readings], booked: Readings, borders: list[str]) -> Chart | None:
    peak = max((each or 0 for row in (*mibs.values(), booked) for each in row), default=0)
    unit, size = ("GiB", 1024) if peak >= 1024 else ("MiB", 1)

    def scaled(row: Readings) -> Readings:
        return [each and each / size for each in row]

    values = {name: scaled(row) for name, row in mibs.items()}
    return charts.lines(values, scaled(booked), borders, unit=unit)


class _Steps:
    """Equal steps over points that grow wider with age."""

    def __init__(self, points: list[Row]) -> None:
        start: datetime = points[0]["at"] - timedelta(seconds=points[0]["seconds"])
        span = max(points[-1]["at"] - start, timedelta(seconds=1))
        width = span / STEPS
        self._covered = []
        for point in points:
            # Rounded, so that a point that ends on a border does not spill over it.
            end = round((point["at"] - start) / width, 3)
            first = round(end - point["seconds"] / width.total_seconds(), 3)
            self._covered.append((point, range(max(int(first), 0), min(math.ceil(end), STEPS))))
        form = "%H:%M:%S" if span < timedelta(minutes=10) else "%H:%M"
        form = "%-d %b %H:%M" if span > timedelta(days=1) else form
        times = (timezone.localtime(start + width * step) for step in range(STEPS + 1))
        self.borders = [f"{time:{form}}" for time in times]

    def highest(self, read: Callable[[Row], float | None]) -> Readings:
        row: list[float | None] = [None] * STEPS
        for point, steps in self._covered:
            if (value := read(point)) is not None:
                for step in steps:
                    row[step] = max(row[step] or 0, value)
        return row
