"""CPU, memory and GPU hours by user, queue and period, up to this moment.

Ended containers are already summed by the hour in Usage; running ones are added here.
"""

import csv
import io
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import chain
from typing import Any, NamedTuple

from django.db import connection, transaction
from django.db.models import F, FloatField, Func, Q, Sum, Value
from django.db.models.functions import Trunc, TruncHour
from django.utils import timezone

from clustermgr.core.errors import BadInput
from jobs.models import Container, Usage

PERIODS = ("hour", "day", "month")
GROUPINGS = ("user", "queue", *PERIODS)
HOUR = timedelta(hours=1)
_RESOURCES = ("cpus", "memory_mib", "gpus")


class UsageRow(NamedTuple):
    """What is not grouped by is None."""

    user: str | None
    queue: str | None
    period: datetime | None  # its start
    cpu_hours: float
    memory_gib_hours: float
    gpu_hours: float


def whole_hours(since: datetime, until: datetime) -> tuple[datetime, datetime]:
    """Usage is kept by the hour, so a period is widened to whole ones."""
    return _hour_of(since), _hour_of(until - timedelta.resolution) + HOUR


def totals(
    by: Collection[str],
    since: datetime,
    until: datetime,
    *,
    user: str | None = None,
    queues: Iterable[Any] | None = None,
    zone: tzinfo = UTC,
) -> list[UsageRow]:
    """One row for each combination of `by`. Days and months start at midnight in `zone`."""
    periods = [name for name in PERIODS if name in by]
    if len(periods) > 1:
        raise BadInput(f"Group by one period, not by {' and '.join(periods)}.", field="by")
    period = periods[0] if periods else None
    since, until = whole_hours(since, until)
    sums: defaultdict[tuple[Any, ...], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    with _one_moment():
        for name, queue, start, *seconds in chain(
            _ended(since, until, user, queues, period, zone), _running(since, until, user, queues)
        ):
            key = (
                _start_of(period, start, zone) if period else None,
                name if "user" in by else None,
                queue if "queue" in by else None,
            )
            sums[key] = [total + more for total, more in zip(sums[key], seconds, strict=True)]
    return [
        UsageRow(name, queue, start, cpu / 3600, memory / 1024 / 3600, gpu / 3600)
        for (start, name, queue), (cpu, memory, gpu) in sorted(sums.items())
    ]


def as_csv(rows: Iterable[UsageRow]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(UsageRow._fields)
    for row in rows:
        period = row.period.isoformat() if row.period else ""
        hours = (f"{amount:.4f}" for amount in row[3:])
        writer.writerow([_as_text(row.user), _as_text(row.queue), period, *hours])
    return text.getvalue()


def _as_text(name: str | None) -> str | None:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name and name[0] in "=+-@\t\r" else name


@contextmanager
def _one_moment() -> Iterator[None]:
    """Without one snapshot, a container that ends between the two queries would be missed."""
    is_outermost = not connection.in_atomic_block
    with transaction.atomic(), connection.cursor() as cursor:
        if is_outermost:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        yield


def _ended(
    since: datetime,
    until: datetime,
    user: str | None,
    queues: Any,
    period: str | None,
    zone: tzinfo,
) -> Iterable[tuple[Any, ...]]:
    usage = Usage.objects.filter(hour__gte=since, hour__lt=until)
    usage = usage.filter(_only(user__username=user, queue__in=queues))
    start = Trunc("hour", period, tzinfo=zone) if period else Value(since)
    return usage.values_list("user__username", "queue__path", start).annotate(
        Sum("cpu_seconds"), Sum("memory_mib_seconds"), Sum("gpu_seconds")
    )


def _running(
    since: datetime, until: datetime, user: str | None, queues: Any
) -> Iterator[tuple[Any, ...]]:
    """Hour by hour. Containers that started in the same hour are read as one row."""
    owner, queue = (
        "attempt__application__cluster__owner__username",
        "attempt__application__group__queue",
    )
    now = timezone.now()
    containers = Container.objects.filter(
        _only(**{owner: user, f"{queue}__in": queues}),
        # By way of the attempts, which have an index of just the live ones.
        attempt__ended_at=None,
        ended_at=None,
        started_at__lt=min(until, now),
    )
    first_hour = TruncHour("started_at", tzinfo=UTC)
    late_by = Func(
        F("started_at") - first_hour,
        template="date_part('epoch', %(expressions)s)",
        output_field=FloatField(),
    )
    rows = containers.values_list(owner, f"{queue}__path", first_hour).annotate(
        **{f"booked_{name}": Sum(name) for name in _RESOURCES},
        **{
            f"unused_{name}": Sum(F(name) * late_by, output_field=FloatField())
            for name in _RESOURCES
        },
    )
    for name, path, started, *amounts in rows:
        hour = max(started, since)
        while hour < min(until, now):
            seconds = min(HOUR, now - hour).total_seconds()
            unused = amounts[3:] if hour == started else (0, 0, 0)
            yield (
                name,
                path,
                hour,
                *(
                    booked * seconds - less
                    for booked, less in zip(amounts[:3], unused, strict=True)
                ),
            )
            hour += HOUR


def _only(**conditions: Any) -> Q:
    return Q(**{name: value for name, value in conditions.items() if value is not None})


def _hour_of(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


def _start_of(period: str, moment: datetime, zone: tzinfo) -> datetime:
    start = moment.astimezone(zone).replace(minute=0)
    if period != "hour":
        start = start.replace(hour=0)
    return start.replace(day=1) if period == "month" else start
