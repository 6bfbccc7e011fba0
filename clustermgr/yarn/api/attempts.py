from signal import Signals

from django.contrib.auth.decorators import login_not_required
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_safe
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import caller
from clustermgr.control import actions
from clustermgr.core.errors import BadInput, NotFound
from clustermgr.yarn.api.base import YarnViewSet
from clustermgr.yarn.api.lookup import find_app, parse_id
from clustermgr.yarn.documents import present, stringified, wrapped
from clustermgr.yarn.serializers.attempts import attempt_info, container_info, listed_attempt
from jobs import selection
from jobs.models import Application, Container

SIGNALS = {
    "OUTPUT_THREAD_DUMP": Signals.SIGQUIT,
    "GRACEFUL_SHUTDOWN": Signals.SIGTERM,
    "FORCEFUL_SHUTDOWN": Signals.SIGKILL,
}


def _first_containers(job: Application) -> QuerySet[Container]:
    firsts = Container.objects.filter(attempt__application=job, rank=0)
    return firsts.select_related("attempt", "node").defer("node__facts_json", "node__status_json")


def _find(app_id: str, attempt_id: str) -> tuple[Application, Container]:
    """The job, and the first container of that attempt."""
    job, named = find_app(app_id), parse_id(attempt_id, "appattempt")
    if named[:2] != parse_id(app_id, "application")[:2]:
        raise NotFound("appId and appAttemptId don't match")
    first = _first_containers(job).filter(attempt__number=named.attempt or 0).first()
    if first is None:
        raise NotFound(f"app attempt with id: {attempt_id} not found")
    return job, first


class AttemptViewSet(YarnViewSet):
    def list(self, request: Request, app_id: str) -> Response:
        job = find_app(app_id)
        attempts = [
            listed_attempt(job, first.attempt, first.node.name, self.reader)
            for first in _first_containers(job).order_by("attempt__number")
        ]
        return wrapped("appAttempts", present({"appAttempt": attempts}))

    def retrieve(self, request: Request, app_id: str, attempt_id: str) -> Response:
        job, first = _find(app_id, attempt_id)
        info = attempt_info(job, first.attempt, first.node.name, self.reader)
        return stringified("appAttempt", info)


class ContainerViewSet(YarnViewSet):
    def list(self, request: Request, app_id: str, attempt_id: str) -> Response:
        job, first = _find(app_id, attempt_id)
        containers = first.attempt.containers.select_related("node").order_by("rank")
        infos = [container_info(job, first.attempt, each, self.reader) for each in containers]
        return stringified("containers", {"container": infos})

    def retrieve(
        self, request: Request, app_id: str, attempt_id: str, container_id: str
    ) -> Response:
        job, first = _find(app_id, attempt_id)
        if parse_id(container_id, "container")[:3] != parse_id(attempt_id, "appattempt")[:3]:
            raise NotFound("appAttemptId and containerId don't match")
        container = selection.find_container(container_id)
        return stringified("container", container_info(job, first.attempt, container, self.reader))

    def signal(self, request: Request, container_id: str, command: str) -> Response:
        if command.upper() not in SIGNALS:
            raise BadInput(f"Invalid command {command}. Valid commands are: {', '.join(SIGNALS)}")
        parse_id(container_id, "container")
        container = selection.find_container(container_id)
        actions.signal(container, caller(request), SIGNALS[command.upper()].value)
        return Response()


@login_not_required
@require_safe
def container_logs(request: HttpRequest, container_id: str) -> HttpResponse:
    """Where a NodeManager shows them. The page that this leads to checks who is asking."""
    return redirect("container", container_id)
