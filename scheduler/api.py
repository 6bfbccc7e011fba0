from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts import users
from clustermgr.accounts.permissions import (
    AdministratorsWrite,
    IsUser,
    caller,
    require_administrator,
)
from clustermgr.core.errors import NotFound
from clustermgr.web.api import ApiViewSet, UndecodedJson, body, query
from scheduler import queue_files, queue_report, rules_report
from scheduler.admission import Admission
from scheduler.filters import QueueFilter
from scheduler.models import Queue
from scheduler.queues import commands, current_tree
from scheduler.queues.changes import Changed
from scheduler.queues.tree import DEFAULT_QUEUE
from scheduler.serializers import DryRunQuery, QueueSerializer, RulesQuery

XML = "application/xml"


class AnyBytes(UndecodedJson):
    """The file's own declaration says how it is encoded, whatever the request calls it."""

    media_type = "*/*"


class QueueViewSet(ApiViewSet):
    """Queues, with their shares and use. Name one by its path, or by a unique end of it."""

    queryset = Queue.objects.only("path")
    serializer_class = QueueSerializer
    filterset_class = QueueFilter
    permission_classes = [AdministratorsWrite]
    lookup_field = "name"
    ordering = "path"

    def list(self, request: Request) -> Response:
        """Queues by path. A retired one is listed only while it holds jobs."""
        report = queue_report.report()
        rows = self.filter_queryset(self.get_queryset().filter(path__in=report.queues))
        page = [report.queues[queue.path] for queue in self.paginate_queryset(rows) or ()]
        shown = QueueSerializer(page, many=True, context=_context(request, report))
        return self.get_paginated_response(shown.data)

    def retrieve(self, request: Request, name: str) -> Response:
        """One queue."""
        report = queue_report.report()
        path = report.tree.find(name).path
        if path not in report.queues:
            raise NotFound(f"Queue {path} is retired.")
        shown = QueueSerializer(report.queues[path], context=_context(request, report))
        return Response(shown.data)

    @extend_schema(parameters=[DryRunQuery], request=commands.NewQueue, responses={201: Changed})
    def create(self, request: Request) -> Response:
        """Add a queue. The answer says in plain words what now holds."""
        dry_run = query(request, DryRunQuery)["dry_run"]
        changed = commands.add(body(request, commands.NewQueue), caller(request), dry_run=dry_run)
        return Response(changed, status=200 if dry_run else 201)

    @extend_schema(parameters=[DryRunQuery], request=commands.QueueEdit, responses=Changed)
    def partial_update(self, request: Request, name: str) -> Response:
        """Change, stop, start or retire a queue."""
        dry_run, asked = query(request, DryRunQuery)["dry_run"], body(request, commands.QueueEdit)
        return Response(commands.edit(name, asked, caller(request), dry_run=dry_run))

    @extend_schema(parameters=[RulesQuery], responses=rules_report.Rules)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def rules(self, request: Request, name: str) -> Response:
        """The rules that bind the caller in a queue, and how much of each is in use."""
        user, queue = caller(request), current_tree().find(name)
        if queue.retired:
            raise NotFound(f"Queue {queue} is retired.")
        if (other := query(request, RulesQuery).get("user", user.username)) != user.username:
            require_administrator(user, "see another user's caps")
            user = users.find(other)
        rules = rules_report.rules_for(queue_report.report(), queue, user)
        usual = Admission(user).usual_path()
        return Response(rules_report.Rules(queue.path, user.username, usual, rules))

    @extend_schema(responses=commands.ShownSettings)
    @action(["GET"], detail=False, url_path="settings")
    def scheduler_settings(self, request: Request) -> Response:
        """The scheduler in use, preemption, and the limits on shared things such as licences."""
        return Response(commands.settings())

    @extend_schema(parameters=[DryRunQuery], request=commands.SettingsEdit, responses=Changed)
    @scheduler_settings.mapping.patch
    def edit_settings(self, request: Request) -> Response:
        """Change them. A new scheduler takes over the shares."""
        dry_run, asked = (
            query(request, DryRunQuery)["dry_run"],
            body(request, commands.SettingsEdit),
        )
        return Response(commands.edit_settings(asked, caller(request), dry_run=dry_run))

    @extend_schema(
        parameters=[DryRunQuery], request={XML: {"type": "string"}}, responses=queue_files.Imported
    )
    @action(["POST"], detail=False, url_path="import", parser_classes=[AnyBytes])
    def import_file(self, request: Request) -> Response:
        """Replace the queues with those of a capacity-scheduler.xml or fair-scheduler.xml."""
        dry_run = query(request, DryRunQuery)["dry_run"]
        data: Any = request.data
        return Response(queue_files.import_file(data or b"", caller(request), dry_run=dry_run))

    @extend_schema(responses={(200, XML): {"type": "string"}})
    @action(["GET"], detail=False, permission_classes=[IsUser])
    def export(self, request: Request) -> HttpResponse:
        """A file that imports to the same queues."""
        name, content = queue_files.export_file()
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return HttpResponse(content, content_type=XML, headers=headers)


def _context(request: Request, report: queue_report.Report) -> dict[str, Any]:
    default = Admission(caller(request)).usual_path() if request.user.pk else DEFAULT_QUEUE
    return {"report": report, "default": default}
