"""CPU, memory and GPU hours by user, queue and period, up to this moment.

Ended containers are already summed in Usage; running ones are added here.
"""

import csv
import io
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from itertools import chain
from operator import truediv
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db import connection, transaction
from django.db.models import F, FloatField, Q, Sum, Value
from django.db.models.functions import Coalesce, Trunc
from django.utils import timezone

from clustermgr.core.errors import BadInput, NotFound
from jobs import billing, run_times
from jobs.models import Container, JobGroup, Usage

PERIODS = ("hour", "day", "month")
GROUPINGS = ("user", "queue", *PERIODS)
_NO_AMOUNTS = (0.0,) * len(billing.Rates._fields)
_SECONDS_PER_UNIT = (3600, 1024 * 3600, 3600) * 3  # CPU, GiB and GPU hours
_STEP = timedelta(seconds=billing.STEP_SECONDS)
_STRIDES = {"hour": _STEP, "day": timedelta(hours=18), "month": timedelta(days=20)}  # skip none


class UsageRow(NamedTuple):
    """What is not grouped by is None."""

    user: str | None
    queue: str | None
    period: datetime | None  # its start
    cpu_hours: float
    memory_gib_hours: float
    gpu_hours: float
    # Use is known only of runs that have ended, and not of all of those.
    measured_cpu_hours: float = 0
    measured_memory_gib_hours: float = 0
    measured_gpu_hours: float = 0
    used_cpu_hours: float = 0
    used_memory_gib_hours: float = 0
    used_gpu_hours: float = 0

    @property
    def cpu_efficiency(self) -> float | None:
        return _ratio(self.used_cpu_hours, self.measured_cpu_hours)

    @property
    def memory_efficiency(self) -> float | None:
        return _ratio(self.used_memory_gib_hours, self.measured_memory_gib_hours)

    @property
    def gpu_efficiency(self) -> float | None:
        return _ratio(self.used_gpu_hours, self.measured_gpu_hours)


def added(rows: Iterable[UsageRow]) -> UsageRow:
    amounts = zip(_NO_AMOUNTS, *(row[3:] for row in rows), strict=True)
    return UsageRow(None, None, None, *map(sum, amounts))


def _ratio(used: float, measured: float) -> float | None:
    return used / measured if measured else None


def widened(since: datetime, until: datetime, zone: tzinfo = UTC) -> tuple[datetime, datetime]:
    """Usage is kept in steps, so an end that falls within one goes out to the zone's whole hour."""
    if since > until:
        raise BadInput("The period ends before it starts.", field="since")
    if since.timestamp() % billing.STEP_SECONDS:
        since = _start_of("hour", since, zone)
    if until.timestamp() % billing.STEP_SECONDS:
        until = _end_of("hour", until, zone)
    return since, until


def totals(
    by: Collection[str],
    since: datetime,
    until: datetime,
    *,
    user: str | None = None,
    queues: Iterable[Any] | None = None,
    zone: tzinfo = UTC,
) -> list[UsageRow]:
    """One row for each combination of `by`. Hours, days and months start as they do in `zone`."""
    periods = [name for name in PERIODS if name in by]
    if len(periods) > 1:
        raise BadInput(f"Group by one period, not by {' and '.join(periods)}.", field="by")
    period = periods[0] if periods else None
    since, until = widened(since.astimezone(UTC), until.astimezone(UTC), zone)
    queue_ids = None if queues is None else {queue.pk for queue in queues}
    asked = _Question(since, until, _user_id(user) if user else None, queue_ids, period, zone)
    sums: defaultdict[tuple[Any, ...], list[float]] = defaultdict(lambda: list(_NO_AMOUNTS))
    with _one_moment():
        for name, queue, moment, *seconds in chain(_ended(asked), _running(asked)):
            key = (
                _start_of(period, moment, zone) if period else None,
                name if "user" in by else None,
                queue if "queue" in by else None,
            )
            sums[key] = [total + more for total, more in zip(sums[key], seconds, strict=True)]
    return [
        UsageRow(
            name, queue, start and start.astimezone(zone), *map(truediv, seconds, _SECONDS_PER_UNIT)
        )
        for (start, name, queue), seconds in sorted(sums.items())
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


class _Question(NamedTuple):
    since: datetime
    until: datetime
    user_id: int | None
    queue_ids: set[int] | None
    period: str | None
    zone: tzinfo


def _user_id(name: str) -> int:
    alike = dict(User.objects.filter(username__iexact=name).values_list("username", "pk"))
    if not alike:
        raise NotFound(f'There is no user "{name}".', field="user")
    if name not in alike and len(alike) > 1:
        raise BadInput(f'"{name}" could be {" or ".join(sorted(alike))}.', field="user")
    return alike.get(name) or alike.popitem()[1]


def _ended(asked: _Question) -> Iterable[tuple[Any, ...]]:
    usage = Usage.objects.filter(hour__gte=asked.since, hour__lt=asked.until)
    usage = usage.filter(_only(user=asked.user_id, queue__in=asked.queue_ids))
    moment: Any = Value(asked.since)
    if asked.period == "hour":
        moment = F("hour")  # truncating on the wall clock would merge the hour that autumn repeats
    elif asked.period:
        moment = Trunc("hour", asked.period, tzinfo=asked.zone)
    return usage.values_list("user__username", "queue__path", moment).annotate(
        *(Sum(name) for name in billing.Rates._fields)
    )


def _running(asked: _Question) -> Iterator[tuple[Any, ...]]:
    job = "attempt__application"
    containers = Container.objects.filter(
        _only(**{f"{job}__cluster__owner": asked.user_id}),
        # By way of the attempts, which have an index of just the live ones.
        attempt__ended_at=None,
        ended_at=None,
        started_at__lt=asked.until,
    ).values_list(
        *(f"{job}__cluster__owner__username", f"{job}__group__queue", "attempt__moves"),
        *("started_at", run_times.ran_until(timezone.now()), "cpus", "memory_mib"),
        Coalesce("gpu_fraction", "gpus", output_field=FloatField()),
    )
    live_groups = JobGroup.objects.filter(cluster__ended_at=None)
    paths = dict(live_groups.values_list("queue", "queue__path").distinct())
    for name, queue_id, moves, started, ended, *booked in containers:
        start, end = max(started, asked.since).timestamp(), min(ended, asked.until).timestamp()
        for queue, *span in billing.by_queue(start, end, moves, queue_id):
            if asked.queue_ids is None or queue in asked.queue_ids:
                for moment, seconds in _by_period(asked, *span):
                    yield (
                        name,
                        paths[queue],
                        moment,
                        *(amount * seconds for amount in billing.Rates(*booked)),
                    )


def _by_period(asked: _Question, start: float, end: float) -> Iterator[tuple[datetime, float]]:
    """A moment in each period that a run touches, and its seconds there."""
    while start < end:
        moment, edge = datetime.fromtimestamp(start, UTC), end
        if asked.period:
            edge = min(_end_of(asked.period, moment, asked.zone).timestamp(), end)
        yield moment, edge - start
        start = edge


def _only(**conditions: Any) -> Q:
    return Q(**{name: value for name, value in conditions.items() if value is not None})


@lru_cache(maxsize=4096)
def _start_of(period: str, moment: datetime, zone: tzinfo) -> datetime:
    """In UTC, since times in one zone compare and add by the wall clock."""
    if period != "hour":
        local = moment.astimezone(zone)
        day = 1 if period == "month" else local.day
        return datetime(local.year, local.month, day, tzinfo=zone).astimezone(UTC)
    start = datetime.fromtimestamp(moment.timestamp() // _STEP.seconds * _STEP.seconds, UTC)
    offset = start.astimezone(zone).utcoffset()
    # Where the clocks change by half an hour, an hour starts there too.
    while (
        start.astimezone(zone).minute >= 15
        and (start - _STEP).astimezone(zone).utcoffset() == offset
    ):
        start -= _STEP
    return start


@lru_cache(maxsize=4096)
def _end_of(period: str, moment: datetime, zone: tzinfo) -> datetime:
    start = end = _start_of(period, moment, zone)
    while (later := _start_of(period, end, zone)) == start:
        end += _STRIDES[period]
    return later
