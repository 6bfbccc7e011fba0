"""A job's history: what happened to it, and who went into it."""

from datetime import datetime
from heapq import merge
from typing import Any, NamedTuple

from django.db.models import F

from clustermgr.core.states import EventType, State
from jobs import summary
from jobs.models import Application, Event

STEPS_SHOWN = 40  # of events, and again of entries
_EVENT_WORDS = {
    EventType.SUBMIT: ("Submitted", "idle"),
    EventType.EXECUTE: ("Started", "running"),
    EventType.JOB_EVICTED: ("Ended, to run again", "warning"),
    EventType.JOB_ABORTED: ("Removed", "removed"),
    EventType.JOB_HELD: ("Held", "held"),
    EventType.JOB_RELEASED: ("Released", "idle"),
    EventType.JOB_READY: ("What it waited for ended", "idle"),
    EventType.JOB_REOPENED: ("Retried", "idle"),
    EventType.JOB_EDITED: ("Edited", "idle"),
}


class Step(NamedTuple):
    id: str
    at: datetime
    words: str
    tone: str
    detail: dict[str, Any]


def timeline(job: Application, *, private: bool) -> list[Step]:
    """The latest steps, oldest first."""
    # By the bare column, PostgreSQL would walk back through all of the job cluster's events.
    events = list(summary.timeline(job).order_by(-F("number"))[:STEPS_SHOWN])
    steps = [Step(f"event-{e.number}", e.at, *_words(e), e.detail or {}) for e in reversed(events)]
    entries = _entries(job) if private and job.attempt_count else []
    return list(merge(steps, entries, key=lambda step: step.at))


def _words(event: Event) -> tuple[str, str]:
    if event.type != EventType.JOB_TERMINATED:
        return _EVENT_WORDS[EventType(event.type)]
    return ("Finished", "finished") if event.state == State.FINISHED else ("Failed", "failed")


def _entries(job: Application) -> list[Step]:
    entries = job.cluster.entries.filter(index=job.index).select_related("user").order_by("-pk")
    return [
        Step(
            f"entry-{entry.pk}",
            entry.at,
            f"{entry}, {entry.times:,} times" if entry.times > 1 else str(entry),
            "info",
            {"attempt": entry.attempt},
        )
        for entry in reversed(entries[:STEPS_SHOWN])
    ]
