"""How long things have run, in seconds. A job's run time is its latest attempt's.

Nothing is known to run on a silent node, so time stops where that node was last heard. If it
comes back with the job still running, the gap counts after all.
"""

from datetime import datetime

from django.db.models import Case, F, FloatField, Func, Max, OuterRef, Subquery, Value, When
from django.db.models.functions import Coalesce
from django.utils import timezone

from clustermgr.core.states import State
from jobs.models import Application, Attempt, Container


def ran_until(now: datetime) -> Coalesce:
    """For a query of containers."""
    return Coalesce("ended_at", "node__silent_since", Value(now))


def of_jobs() -> Case:
    """For a query of jobs, to show or to sort by. Make it anew for each: it holds the time."""
    containers = Container.objects.filter(
        attempt__application=OuterRef("pk"),
        attempt__ended_at=None,
        attempt__started_at__isnull=False,
    )
    seconds = Func(
        Max(ran_until(timezone.now())) - Max("attempt__started_at"),
        template="greatest(date_part('epoch', %(expressions)s), 0)",
        output_field=FloatField(),
    )
    so_far = containers.values("attempt").annotate(seconds=seconds).values("seconds")
    return Case(When(state=State.RUNNING, then=Subquery(so_far)), default=F("run_seconds"))


def of_job(job: Application) -> float | None:
    if job.state != State.RUNNING:
        return job.run_seconds
    return Application.objects.filter(pk=job.pk).values_list(of_jobs(), flat=True).first()


def of_attempt(attempt: Attempt) -> float | None:
    """From its first container's start to its last one's end."""
    end = attempt.ended_at or max(map(_ran_until, attempt.containers.all()), default=None)
    return _between(attempt.started_at, end)


def of_container(container: Container) -> float | None:
    return _between(container.started_at, _ran_until(container))


def _ran_until(container: Container) -> datetime:
    return container.ended_at or container.node.silent_since or timezone.now()


def _between(start: datetime | None, end: datetime | None) -> float | None:
    return max((end - start).total_seconds(), 0) if start and end else None
