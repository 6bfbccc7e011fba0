"""The chore that submits the schedules that are due."""

import logging
from collections.abc import Callable

from django.db import InterfaceError, OperationalError, transaction
from django.utils import timezone

from clustermgr.control.submit import submit
from clustermgr.core.errors import ClusterError
from clustermgr.core.times import next_cron_time
from clustermgr.core.units import format_duration
from clustermgr.schedules.keeping import submission_of
from clustermgr.schedules.models import Run, Schedule
from clustermgr.web.queries import Argument, Compiled

log = logging.getLogger(__name__)
EVERY_SECONDS = 5
LATE_SECONDS = 60
_DUE = Compiled(
    Schedule.objects.filter(next_at__lte=Argument("now"))
    .order_by("next_at")
    .values_list("pk", flat=True)
)
RUNS_KEPT = 100


def chore() -> tuple[float, Callable[[], None]]:
    return EVERY_SECONDS, fire_due


def fire_due() -> None:
    now = timezone.now()
    for pk in _DUE.all(now=now):
        due = Schedule.objects.filter(next_at__lte=now)
        # The job cluster, its record and the next time commit together, so a time fires once
        # whichever scheduler dies, and however many believe that they lead.
        with transaction.atomic():
            if schedule := due.select_for_update(skip_locked=True).filter(pk=pk).first():
                _fire(schedule)


def _fire(schedule: Schedule) -> None:
    assert schedule.next_at is not None
    now, run = timezone.now(), Run(schedule=schedule, due_at=schedule.next_at)
    is_repeat = schedule.runs.filter(due_at=run.due_at).exists()  # the clock was set back
    schedule.next_at = None  # one that has no next time is left paused
    try:
        with transaction.atomic():
            # From now, so that after downtime one run stands for all that were missed.
            schedule.next_at = next_cron_time(schedule.cron, schedule.time_zone, now)
            if not is_repeat:
                _submit(schedule, run)
    except (OperationalError, InterfaceError):
        raise
    except ClusterError as refusal:
        run.outcome, run.detail = Run.Outcome.REFUSED, str(refusal)
    except Exception as error:
        log.exception("Schedule %d could not be submitted", schedule.pk)
        run.outcome, run.detail = Run.Outcome.REFUSED, f"A fault of ours: {type(error).__name__}."
    if (late := (now - run.due_at).total_seconds()) > LATE_SECONDS:
        lateness = f"It came {format_duration(late)} late, and stands for all times since."
        run.detail = f"{run.detail} {lateness}".lstrip()
    if not is_repeat:
        run.save()
    schedule.save(update_fields=["next_at", "last_cluster"])
    old = schedule.runs.order_by("-due_at").values("pk")[RUNS_KEPT:]
    Run.objects.filter(pk__in=old).delete()


def _submit(schedule: Schedule, run: Run) -> None:
    last = schedule.last_cluster
    if last and last.ended_at is None:
        run.outcome, run.detail = Run.Outcome.SKIPPED, f"Job cluster {last.pk} had not ended."
    elif not schedule.owner.is_active:
        run.outcome, run.detail = Run.Outcome.REFUSED, "Its owner is disabled."
    else:
        cluster = submit(submission_of(schedule), schedule.owner).cluster
        run.outcome, run.cluster, schedule.last_cluster = Run.Outcome.SUBMITTED, cluster, cluster
