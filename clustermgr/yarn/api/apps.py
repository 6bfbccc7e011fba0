from typing import Any

from django.db.models import QuerySet
from msgspec import Struct
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import remove_query_param, replace_query_param

from clustermgr.accounts.permissions import caller
from clustermgr.control import why
from clustermgr.control.submit import reserve_application_id, submit
from clustermgr.core.errors import BadInput
from clustermgr.core.ids import YarnId, parse_yarn_id
from clustermgr.core.states import State
from clustermgr.yarn import filters
from clustermgr.yarn.api.base import YarnViewSet
from clustermgr.yarn.api.lookup import find_app
from clustermgr.yarn.documents import present, unwrapped, wrapped
from clustermgr.yarn.errors import named_in_the_request
from clustermgr.yarn.parsers import read
from clustermgr.yarn.serializers.apps import app_infos, app_rows
from clustermgr.yarn.serializers.values import largest_node, resource
from clustermgr.yarn.submission import submission_of
from jobs.models import Application

MAX_LISTED = 10_000


class Identified(Struct, rename="kebab"):
    application_id: str


class AppViewSet(YarnViewSet):
    queryset = Application.objects.order_by("-id")
    filterset_class = filters.AppFilter

    def list(self, request: Request) -> Response:
        jobs = self.filter_queryset(self.get_queryset())
        limit, headers = filters.whole_number(request.query_params, "limit", least=1), {}
        if limit and limit <= MAX_LISTED:
            rows = [*app_rows(jobs)[:limit]]
        else:
            rows, link = self._page(jobs)
            headers = {"Link": f'<{link}>; rel="next"'} if link else {}
        return wrapped("apps", present({"app": [*self._infos(rows)]}), headers=headers)

    def retrieve(self, request: Request, app_id: str) -> Response:
        job = find_app(app_id)
        [info] = self._infos([*app_rows(Application.objects.filter(pk=job.pk))])
        is_waiting = info["state"] == job.state and job.state in (State.SUBMITTED, State.ACCEPTED)
        if is_waiting and self.reader.may_see_private(job.cluster.owner_id):
            info["diagnostics"] = why.explain(job).text
        return wrapped("app", info)

    def new_application(self, request: Request) -> Response:
        fields = {
            "application-id": str(YarnId(self.reader.stamp, reserve_application_id())),
            "maximum-resource-capability": resource(largest_node()),
        }
        return unwrapped("NewApplication", fields)

    def create(self, request: Request) -> Response:
        text = read(request.data, Identified).application_id
        named = parse_yarn_id(text)
        if named is None or named.kind != "application":
            raise BadInput(f"Could not parse application id {text}")
        if named.stamp != self.reader.stamp:
            raise BadInput(f"{text} is another cluster's id. Ask /apps/new-application for one.")
        with named_in_the_request():
            submit(submission_of(request.data), caller(request), application_id=named.application)
        location = request.build_absolute_uri(f"{request.path.rstrip('/')}/{named}")
        return Response(status=202, headers={"Location": location})

    def _infos(self, rows: Any) -> Any:
        left_out = filters.deselected(self.request.query_params)
        return app_infos(rows, self.reader, left_out)

    def _page(self, jobs: QuerySet[Application]) -> tuple[Any, str | None]:
        """Running jobs get their places first. Then the page is put in order, newest first."""
        parameters = self.request.query_params
        running_before = filters.whole_number(parameters, "runningBefore")
        others_before = filters.whole_number(parameters, "othersBefore")
        running = _before(jobs.filter(state=State.RUNNING), running_before)
        others = _before(jobs.exclude(state=State.RUNNING), others_before)
        rows = [*app_rows(running)[: MAX_LISTED + 1]]
        rows += app_rows(others)[: MAX_LISTED + 1 - len(rows)]
        link = None
        if len(rows) > MAX_LISTED:
            first_left_out = rows.pop()
            link = remove_query_param(self.request.build_absolute_uri(), "limit")
            if first_left_out.state == State.RUNNING:
                link = replace_query_param(link, "runningBefore", first_left_out.pk + 1)
            else:
                link = replace_query_param(link, "runningBefore", 0)
                link = replace_query_param(link, "othersBefore", first_left_out.pk + 1)
        # A job that ended between the two queries is in both.
        return sorted({row.pk: row for row in rows}.values(), key=lambda row: -row.pk), link


def _before(jobs: QuerySet[Application], job_id: int | None) -> QuerySet[Application]:
    return jobs if job_id is None else jobs.filter(pk__lt=job_id)
