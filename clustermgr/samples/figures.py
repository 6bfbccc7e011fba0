"""Series as the API and /metrics give them."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from clustermgr.core.ids import job_id
from clustermgr.samples import points
from clustermgr.samples.models import Series
from clustermgr.samples.points import Point
from jobs.models import Application, Container
from nodes.models import Node

FRESH = timedelta(minutes=3)  # an older sample says nothing of the present
ON_THEIR_WAY = timedelta(seconds=50)  # a sum that reached to the present would end in a dip
NODE_POINTS, MOST_CONTAINERS_OF_A_NODE = 120, 1000
_BOOKED = ("cpus", "memory_mib", "gpus", "gpu_share_mib")

Row = dict[str, Any]


class Totals(NamedTuple):
    """Of the running containers that have a fresh sample, and of their GPUs that have a reading."""

    containers: int
    cpus: float
    booked_cpus: int
    memory_mib: int
    booked_memory_mib: int
    gpus: float  # a GPU at half load is half of one
    booked_gpus: int
    gpu_memory_mib: int


def of_attempt(attempt_id: int | None) -> Row:
    started = Container.objects.filter(attempt=attempt_id).exclude(started_at=None).order_by("rank")
    rows = list(_values(started, "ended_at", "series__older", "series__recent", "series__warning"))
    containers = [
        _identity(row)
        | {
            "ended_at": row["ended_at"],
            "points": [_shown(point, row["started_at"]) for point in _points(row)],
        }
        for row in rows
    ]
    warning = next(filter(None, (row["series__warning"] for row in rows)), "")
    return {"containers": containers, "warning": warning}


def running(node: Node | None = None) -> Iterator[Row]:
    containers = _running().filter(node=node) if node else _running()
    named = containers.annotate(
        cluster=F("attempt__application__cluster"),
        index=F("attempt__application__index"),
        name=F("attempt__application__cluster__name"),
        owner=F("attempt__application__cluster__owner__username"),
        queue=F("attempt__application__group__queue__path"),
    )
    now, columns = timezone.now(), ("cluster", "index", "name", "owner", "queue")
    for row in _values(named.order_by("pk"), *columns, "series__latest", "series__warning"):
        latest = _fresh(row["series__latest"], row["started_at"], now)
        yield {
            "job": job_id(row["cluster"], row["index"]),
            **{key: row[key] for key in ("name", "owner", "queue")},
            **_identity(row),
            "latest": latest and _shown(latest, row["started_at"]),
            "warning": row["series__warning"] or "",
        }


def totals() -> Totals:
    now, sampled = timezone.now(), _running().exclude(series=None)
    rows = sampled.values_list(
        "series__latest", "started_at", "node", "cpus", "memory_mib", named=True
    )
    fresh = [(point, row) for row in rows if (point := _fresh(row[0], row.started_at, now))]
    # Jobs that share a card each report the whole card's load.
    loads = {
        (row.node, gpu.index): gpu.percent
        for point, row in fresh
        for gpu in point.gpus
        if gpu.percent is not None
    }
    return Totals(
        containers=len(fresh),
        cpus=round(sum(point.cpus for point, _ in fresh), 2),
        booked_cpus=sum(row.cpus for _, row in fresh),
        memory_mib=sum(point.memory_mib for point, _ in fresh),
        booked_memory_mib=sum(row.memory_mib for _, row in fresh),
        gpus=sum(loads.values()) / 100,
        booked_gpus=len(loads),
        gpu_memory_mib=sum(gpu.memory_mib or 0 for point, _ in fresh for gpu in point.gpus),
    )


def idle_warning(jobs: QuerySet[Application]) -> str:
    """That the first of these jobs to do so leaves GPUs idle."""
    warned = Series.objects.filter(
        warned_at__isnull=False, container__ended_at=None, container__attempt__application__in=jobs
    )
    return warned.values_list("warning", flat=True).first() or ""


def of_node(node: Node, span: timedelta) -> list[Row]:
    """The sum of its latest sampled containers, each weighed by its time in a step."""
    until = timezone.now() - ON_THEIR_WAY
    lately = node.containers.filter(Q(ended_at=None) | Q(ended_at__gt=until - span))
    lately = lately.filter(series__isnull=False, started_at__lt=until).order_by("-pk")
    rows = list(_values(lately, "series__older", "series__recent")[:MOST_CONTAINERS_OF_A_NODE])
    if not rows:
        return []
    since = max(until - span, min(row["started_at"] for row in rows))
    step = (until - since).total_seconds() / NODE_POINTS
    sums: defaultdict[int, _Step] = defaultdict(_Step)
    for row in rows:
        offset = (row["started_at"] - since).total_seconds()
        for point in _points(row):
            start, end = (offset + point.start) / step, (offset + point.end) / step
            for number in range(max(0, int(start)), min(NODE_POINTS, int(end) + 1)):
                if (part := min(end, number + 1) - max(start, number)) > 0:
                    sums[number].add(row, point, part)
    return [
        {"at": since + timedelta(seconds=(number + 1) * step), "seconds": step} | each.shown()
        for number, each in sorted(sums.items())
    ]


class _Step:
    def __init__(self) -> None:
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._loads: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)
        self._gpu_memory: defaultdict[int, float] = defaultdict(float)

    def add(self, row: Row, point: Point, part: float) -> None:
        self._sums["cpus"] += part * point.cpus
        self._sums["memory_mib"] += part * point.memory_mib
        self._sums["booked_cpus"] += part * row["cpus"]
        self._sums["booked_memory_mib"] += part * row["memory_mib"]
        for gpu in point.gpus:
            self._loads[gpu.index] += [] if gpu.percent is None else [(part, gpu.percent)]
            if gpu.memory_mib is not None:
                self._gpu_memory[gpu.index] += part * gpu.memory_mib

    def shown(self) -> Row:
        gpus = [
            {
                "index": index,
                "percent": _mean(loads),
                "memory_mib": round(self._gpu_memory[index]) if index in self._gpu_memory else None,
            }
            for index, loads in sorted(self._loads.items())
        ]
        return {name: round(value, 2) for name, value in self._sums.items()} | {"gpus": gpus}


def _mean(weighed: list[tuple[float, float]]) -> float | None:
    weight = sum(part for part, _ in weighed)
    return round(sum(part * value for part, value in weighed) / weight, 1) if weight else None


def _running() -> QuerySet[Container]:
    nodes = Node.objects.values("pk")  # so that the index of each node's live containers serves
    return Container.objects.filter(node__in=nodes, ended_at=None).exclude(started_at=None)


def _values(containers: QuerySet[Container], *more: str) -> QuerySet[Container, Row]:
    return containers.values("rank", "node__name", "started_at", *_BOOKED, *more)


def _identity(row: Row) -> Row:
    return {
        "rank": row["rank"],
        "node": row["node__name"],
        "started_at": row["started_at"],
        "booked": {key: row[key] for key in _BOOKED},
    }


def _points(row: Row) -> list[Point]:
    return points.read(row["series__older"] or "", row["series__recent"] or "")


def _fresh(latest: str | None, started_at: datetime | None, now: datetime) -> Point | None:
    for point in points.read("", latest or ""):
        if started_at and started_at + timedelta(seconds=point.end) > now - FRESH:
            return point
    return None


def _shown(point: Point, started_at: datetime) -> Row:
    return {
        "at": started_at + timedelta(seconds=point.end),
        "seconds": point.end - point.start,
        "cpus": point.cpus,
        "peak_cpus": point.peak_cpus,
        "memory_mib": point.memory_mib,
        "gpus": [
            {key: getattr(gpu, key) for key in ("index", "percent", "peak_percent", "memory_mib")}
            for gpu in point.gpus
        ],
    }
