"""Removing, holding, releasing, retrying, moving and editing jobs, each after a confirmation."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from django import forms
from django.contrib import messages
from django.contrib.auth.models import AnonymousUser, User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import caller
from clustermgr.control import actions
from clustermgr.control.actions import Outcome
from clustermgr.core.errors import BadInput, ClusterError, Forbidden, NotFound
from clustermgr.core.ids import JobRange
from clustermgr.core.states import Status
from clustermgr.core.units import plural
from clustermgr.web.forms import posted, way_back
from jobs import selection
from jobs.forms import EditForm, MoveForm, ReasonForm, RetryForm
from jobs.models import JobCluster

CLUSTERS_SHOWN = 10
_LIVE = (Status.HELD, Status.IDLE, Status.RUNNING)


class Action(NamedTuple):
    done: str
    applies_to: tuple[Status, ...]
    consequence: str
    form: type[forms.Form]
    run: Callable[[list[JobRange], User, Any], Outcome]


ACTIONS = {
    "retry": Action(
        "Retried",
        (Status.FAILED,),
        "Failed jobs run again. A field left empty stays as it was.",
        RetryForm,
        lambda ranges, actor, form: actions.retry(ranges, actor, form.edit()),
    ),
    "release": Action(
        "Released",
        (Status.HELD,),
        "Held jobs wait for room again.",
        forms.Form,
        lambda ranges, actor, _: actions.release(ranges, actor),
    ),
    "hold": Action(
        "Held",
        (Status.IDLE, Status.RUNNING),
        "Running jobs are stopped, and start from the beginning once they are released.",
        ReasonForm,
        lambda ranges, actor, form: actions.hold(ranges, actor, form.cleaned_data["reason"]),
    ),
    "move": Action(
        "Moved",
        _LIVE,
        "Running jobs go on running, and count against the new queue.",
        MoveForm,
        lambda ranges, actor, form: actions.edit(ranges, actor, form.edit()),
    ),
    "edit": Action(
        "Edited",
        _LIVE,
        "A field left empty stays as it was. Running jobs take only a time limit and a priority.",
        EditForm,
        lambda ranges, actor, form: actions.edit(ranges, actor, form.edit()),
    ),
    "remove": Action(
        "Removed",
        _LIVE,
        "Running jobs are stopped, and waiting ones never start. This cannot be undone.",
        ReasonForm,
        lambda ranges, actor, form: actions.remove(ranges, actor, form.cleaned_data["reason"]),
    ),
}


def offered(
    user: User | AnonymousUser, cluster: JobCluster, counts: Mapping[Status, int]
) -> list[str]:
    """The actions that this user may take, and that would change some of the jobs."""
    if not (isinstance(user, User) and actions.may_manage(user, cluster)):
        return []
    return [name for name, action in ACTIONS.items() if any(map(counts.get, action.applies_to))]


@page(posts=True)
def act(request: HttpRequest, name: str) -> HttpResponse:
    if name not in ACTIONS:
        raise NotFound(f'There is no action "{name}". They are {", ".join(ACTIONS)}.')
    action, back = ACTIONS[name], way_back(request, "applications")
    ranges = selection.parse(request.GET.getlist("ids"))
    if not ranges:
        raise BadInput("No job was chosen. Go back and tick at least one.")
    form = action.form(posted(request))
    if form.is_valid():
        try:
            outcome = action.run(ranges, caller(request), form)
        except (Forbidden, NotFound):
            raise
        except ClusterError as error:
            form.add_error(None, str(error))
        else:
            _report(request, action, outcome)
            return redirect(back)
    wanted = {jobs.cluster for jobs in ranges}
    clusters = JobCluster.objects.filter(pk__in=wanted).select_related("owner").defer("spec_json")
    shown = list(clusters.order_by("pk")[:CLUSTERS_SHOWN])
    if not shown:
        raise NotFound(f"There is no job cluster {min(wanted)}.")
    context = {
        "title": f"{name.title()} {_in_words(ranges)}?",
        "verb": name.title(),
        "grave": name == "remove",
        "consequence": action.consequence,
        "form": form,
        "back": back,
        "subjects": [(cluster, _jobs_of(cluster, ranges)) for cluster in shown],
        "more_clusters": len(wanted) - len(shown),
    }
    return render(request, "jobs/confirm.html", context)


def _in_words(ranges: list[JobRange]) -> str:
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
