"""Removing, holding, releasing, retrying, moving and editing jobs, each after a confirmation."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from django import forms
from django.contrib import messages
from django.contrib.auth.models import AnonymousUser, User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import caller
from clustermgr.control import actions
from clustermgr.control.actions import Outcome
from clustermgr.core.errors import BadInput, NotFound
from clustermgr.core.ids import JobRange
from clustermgr.core.states import LIVE_STATES, Status
from clustermgr.core.units import plural
from clustermgr.web.forms import posted, refusals_in, way_back
from jobs import selection
from jobs.forms import EditForm, MoveForm, ReasonForm, RetryForm, TermsForm
from jobs.models import JobCluster
from jobs.selection import Criteria

CLUSTERS_SHOWN = 10


class Action(NamedTuple):
    done: str
    consequence: str
    form: type[forms.Form]
    run: Callable[..., Outcome]  # given the ranges, the actor and what `form` answers


ACTIONS = {
    "retry": Action(
        "Retried",
        "Failed jobs run again. A field left empty stays as it was.",
        RetryForm,
        actions.retry,
    ),
    "release": Action(
        "Released",
        "Held jobs wait for room again.",
        forms.Form,
        actions.release,
    ),
    "hold": Action(
        "Held",
        "Running jobs are stopped, and start from the beginning once they are released.",
        ReasonForm,
        actions.hold,
    ),
    "requeue": Action(
        "Requeued",
        "Running jobs are stopped, and wait for room again. This uses no retry.",
        forms.Form,
        actions.requeue,
    ),
    "move": Action(
        "Moved",
        "Running jobs go on running, and count against the new queue.",
        MoveForm,
        actions.edit,
    ),
    "edit": Action(
        "Edited",
        "A field left empty stays as it was. Running jobs take only a time limit and a priority.",
        EditForm,
        actions.edit,
    ),
    "remove": Action(
        "Removed",
        "Running jobs are stopped, and waiting ones never start. This cannot be undone.",
        ReasonForm,
        actions.remove,
    ),
}


def offered(
    user: User | AnonymousUser, cluster: JobCluster, counts: Mapping[Status, int]
) -> list[str]:
    """The actions that this user may take, and that would change some of the jobs."""
    if not (isinstance(user, User) and actions.may_manage(user, cluster)):
        return []
    names = [name for name in ACTIONS if any(map(counts.get, actions.APPLIES_TO[name]))]
    if "requeue" in names and cluster.spec.interactive:
        names.remove("requeue")
    if cluster.set_aside and "release" not in names:
        return ["release", *names]
    return [name for name in names if name != "release" or actions.can_release(cluster)]


@page(posts=True)
def act(request: HttpRequest, name: str) -> HttpResponse:
    if name not in ACTIONS:
        raise NotFound(f'There is no action "{name}". They are {", ".join(ACTIONS)}.')
    action, back = ACTIONS[name], way_back(request, "applications")
    ranges = selection.parse(request.GET.getlist("ids"))
    if not ranges:
        raise BadInput("No job was chosen. Go back and tick at least one.")
    actor, only = caller(request), Criteria(cause=request.GET.get("cause", ""))
    # It also refuses whoever lacks the right, before they fill in the form.
    expected = actions.preview(name, ranges, actor, only=only)
    suggested = {"queue": _queue_of(ranges)} if name == "move" else request.GET.dict()
    form = action.form(posted(request), initial=suggested)
    if form.is_valid():
        answers = [form.edit()] if isinstance(form, TermsForm) else form.cleaned_data.values()
        with refusals_in(form):
            _report(request, action, action.run(ranges, actor, *answers, only=only))
            return redirect(back)
    wanted = {jobs.cluster for jobs in ranges}
    clusters = JobCluster.objects.filter(pk__in=wanted).select_related("owner").defer("spec_json")
    shown = list(clusters.order_by("pk")[:CLUSTERS_SHOWN])
    count = expected.changed + expected.stopping
    verb = f"{name.title()} {plural(count, 'job')}" if count else None
    if not count and name == "release" and clusters.exclude(set_aside="").exists():
        verb = "Apply its policies again"
    context = {
        "title": f"{name.title()} {_in_words(ranges, only)}?",
        "verb": verb,
        "grave": name == "remove",
        "count": count,
        "expected": expected,
        "consequence": action.consequence if count else "",
        "form": form if count or form.errors else None,
        "back": back,
        "subjects": [(cluster, _jobs_of(cluster, ranges)) for cluster in shown],
        "more_clusters": len(wanted) - len(shown),
    }
    return render(request, "jobs/confirm.html", context)


def _queue_of(ranges: list[JobRange]) -> str | None:
    """None if the live jobs are in several."""
    live = selection.matching(ranges).filter(state__in=LIVE_STATES)
    paths = live.values_list("group__queue__path", flat=True).distinct()[:2]
    return paths[0] if len(paths) == 1 else None


def _in_words(ranges: list[JobRange], only: Criteria) -> str:
    if only.cause:
        return "the jobs that failed in this way"
    if len(ranges) > 1:
        return "these jobs"
    (jobs,) = ranges
    if jobs.first is None:
        return f"job cluster {jobs}"
    return f"job {jobs}" if jobs.first == jobs.last else f"jobs {jobs}"


def _jobs_of(cluster: JobCluster, ranges: list[JobRange]) -> list[JobRange]:
    """Empty if the whole job cluster is meant."""
    own = [jobs for jobs in ranges if jobs.cluster == cluster.pk]
    return [] if JobRange(cluster.pk) in own else own


def _report(request: HttpRequest, action: Action, outcome: Outcome) -> None:
    sentences = []
    if outcome.changed:
        sentences.append(f"{action.done} {plural(outcome.changed, 'job')}.")
    if outcome.stopping:
        sentences.append(f"Stopping {plural(outcome.stopping, 'running job')}.")
    level = messages.SUCCESS if sentences else messages.WARNING
    if outcome.skipped:
        sentences.append(f"It did not apply to {plural(outcome.skipped, 'job')}.")
    messages.add_message(request, level, " ".join(sentences))
