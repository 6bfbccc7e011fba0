from django.conf import settings
from django.http import HttpResponseBase
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import caller, require_private
from clustermgr.core.errors import Forbidden, Unreachable
from clustermgr.core.frames import Purpose
from clustermgr.tunnels import entering, relay
from clustermgr.tunnels.models import Entry
from clustermgr.web.api import ApiViewSet, query
from clustermgr.web.errors import Problem
from jobs import selection


class OpenQuery(serializers.Serializer):
    purpose = serializers.ChoiceField([purpose.value for purpose in Purpose])
    rank = serializers.IntegerField(default=0, min_value=0, max_value=999)
    port = serializers.IntegerField(required=False, min_value=1, max_value=65535)


class EntrySerializer(serializers.ModelSerializer):
    user = serializers.CharField(source="user.username")
    deed = serializers.CharField(help_text="What they did, to follow their name.")

    class Meta:
        model = Entry
        fields = ["at", "last_at", "times", "user", "purpose", "deed", "attempt", "rank", "port"]


class EntriesSerializer(serializers.Serializer):
    results = EntrySerializer(many=True)


class TunnelViewSet(ApiViewSet):
    lookup_url_kwarg = "job"

    @extend_schema(responses=EntriesSerializer)
    def retrieve(self, request: Request, job: str) -> Response:
        """Who has gone into a job, and how. Private."""
        found = selection.find_job(job)
        require_private(request.user, found.cluster.owner_id, "who has gone into a job")
        return Response(EntriesSerializer({"results": entering.entries(found)}).data)

    @extend_schema(parameters=[OpenQuery], responses={101: None})
    @action(["GET"], detail=True)
    def open(self, request: Request, job: str) -> HttpResponseBase:
        """A WebSocket into a running job. A plain GET gets the same refusals, or else 426."""
        if getattr(request.auth, "read_only", False):
            raise Forbidden("This token is read-only. Going into a job needs one that may write.")
        # A browser sends our cookies with any site's WebSocket, and no CSRF token.
        ours = (None, settings.SERVER_URL, f"{request.scheme}://{request.get_host()}")
        if request.headers.get("Origin") not in ours:
            raise Forbidden("A page from another site may not go into a job.")
        asked, found = query(request, OpenQuery), selection.find_job(job)
        try:
            visit = entering.allow(
                caller(request), found, Purpose(asked["purpose"]), asked["rank"], asked.get("port")
            )
        except Unreachable as away:
            return Problem(503, str(away)).response()
        relay.hand_over(request._request, visit)
        return relay.NOT_UPGRADED.response()
