"""Filters that put jobs the way people read them."""

from collections.abc import Container

from django import template
from django.utils.text import capfirst

from clustermgr.core.states import State
from clustermgr.web.templatetags.words import spaced
from jobs import run_times
from jobs.models import Application
from jobs.selection import yarn_id

register = template.Library()
register.filter("yarn_id", yarn_id)
register.filter("attempt_seconds", run_times.of_attempt)
register.filter("container_seconds", run_times.of_container)


@register.filter
def note(job: Application, open_owners: Container[int]) -> str:
    """Why a job waits or went wrong, from its row alone. Others see only the kind of cause."""
    if job.state == State.RUNNING:
        return ""
    if job.state == State.FINISHED:
        text, kind = " ".join(job.notes or ()), ""
    elif job.state == State.ACCEPTED:
        text, kind = job.group.reason, job.group.reason_code
    elif job.state == State.SUBMITTED and job.hold_code is None and not job.not_before:
        text = kind = "waits for another job cluster"
    else:
        text, kind = job.diagnostics, job.ending if job.state == State.FAILED else ""
    return str(capfirst(text[:300] if job.cluster.owner_id in open_owners else spaced(kind)))


@register.filter
def tone_of_reason(code: str) -> str:
    return {"held": "held", "removed": "removed", "set_aside": "warning"}.get(code, "idle")
