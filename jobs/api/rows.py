"""The rows that the serializers read, each list in a fixed number of queries.

Joins bring only the columns that are shown: a job cluster's spec can run to megabytes.
"""

from collections.abc import Iterable
from typing import Any

from django.contrib.auth.models import AnonymousUser, User
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import F, OuterRef, Prefetch, QuerySet, Subquery, TextField, Value
from django.db.models.fields.json import KT
from django.db.models.functions import Coalesce, JSONObject
from django.utils.functional import SimpleLazyObject

from clustermgr.accounts.permissions import may_see_private
from clustermgr.core.errors import NotFound
from clustermgr.core.specs import Transfer
from clustermgr.web.api import ApiViewSet
from clustermgr.web.queries import Argument, Compiled
from jobs import run_times, summary
from jobs.models import Application, Attempt, Container, Dependency, JobCluster, JobGroup
from nodes.models import Installation


class StampedViewSet(ApiViewSet):
    """Gives its serializers the number that YARN ids start with."""

    def get_serializer_context(self) -> dict[str, Any]:
        stamp = SimpleLazyObject(lambda: str(Installation.load().stamp))
        return {**super().get_serializer_context(), "stamp": stamp}


_OF_A_DEPENDENCY = ("first", "last", "needs_success", "needs_failure", "each")


def clusters() -> QuerySet[JobCluster]:
    dependencies = Dependency.objects.filter(cluster=OuterRef("pk")).order_by("pk")
    return JobCluster.objects.defer("spec_json", "sources").annotate(
        owner_name=F("owner__username"),
        queue_path=F("queue__path"),
        queues=summary.queue_paths(),
        command=F("spec_json__command"),
        transfer=Coalesce(
            KT("spec_json__transfer"), Value(Transfer.AUTO.value), output_field=TextField()
        ),
        waits_for=ArraySubquery(
            dependencies.values(
                json=JSONObject(on_id="on", **{name: name for name in _OF_A_DEPENDENCY})
            )
        ),
    )


_SHOWN_CLUSTER = Compiled(clusters().filter(pk=Argument("id")))
_BARE_CLUSTER = Compiled(JobCluster.objects.defer("spec_json", "sources").filter(pk=Argument("id")))


def find_cluster(number: str | int, *, bare: bool = False) -> Any:
    """One of `clusters`, or with `bare` just its own row."""
    if cluster := (_BARE_CLUSTER if bare else _SHOWN_CLUSTER).first(id=int(number)):
        return cluster
    raise NotFound(f"There is no job cluster {number}. `clustermgr q` lists them.")


def jobs() -> QuerySet[Application]:
    """Call it for each request: run times are as of the call."""
    latest = Container.objects.given_room().filter(attempt__application=OuterRef("pk"), rank=0)
    return Application.objects.annotate(
        name=F("cluster__name"),
        owner_id=F("cluster__owner_id"),
        owner_name=F("cluster__owner__username"),
        submitted_at=F("cluster__submitted_at"),
        variables=F("cluster__variables"),
        run_time=run_times.of_jobs(),
        node=Subquery(latest.order_by("-attempt__number").values("node__name")[:1]),
    ).prefetch_related(Prefetch("group", JobGroup.objects.select_related("queue")))


def attempts() -> QuerySet[Attempt]:
    return Attempt.objects.annotate(
        cluster_id=F("application__cluster_id"),
        index=F("application__index"),
        owner_id=F("application__cluster__owner_id"),
    )


def containers() -> QuerySet[Container]:
    return Container.objects.annotate(
        attempt_number=F("attempt__number"),
        application_id=F("attempt__application_id"),
        cluster_id=F("attempt__application__cluster_id"),
        index=F("attempt__application__index"),
        owner_id=F("attempt__application__cluster__owner_id"),
        node_name=F("node__name"),
    )


def without_private_reasons(
    events: Iterable[dict[str, Any]], user: User | AnonymousUser, owners: dict[int, int]
) -> list[dict[str, Any]]:
    """A reason or a note may quote a command. `owners` gives each job cluster's."""
    own = {cluster for cluster, owner in owners.items() if may_see_private(user, owner)}
    shown = list(events)
    for event in shown:
        if event["cluster"] not in own:
            event["detail"].pop("reason", None)
            event["detail"].pop("notes", None)
    return shown
