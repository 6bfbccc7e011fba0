"""Which jobs and records to list. Pages, the API and YARN's dialect share these."""

import operator
from functools import reduce
from typing import Any

from django.db.models import BooleanField, F, Func, Q, QuerySet, Value
from django.db.models.functions import Lower
from django_filters import BooleanFilter, CharFilter, FilterSet, IsoDateTimeFilter

from clustermgr.control.queue_choices import queues_named
from clustermgr.core.states import LIVE_STATES, TRANSIENT_STATES, Ending, EventType, State, Status
from clustermgr.web.filters import ChoiceListFilter, IntegerFilter, TextListFilter
from jobs import selection, sql
from jobs.models import Application, Attempt, Container, Event, JobCluster, JobGroup

Jobs = QuerySet[Application]
Groups = QuerySet[JobGroup]

_SHARED = {"owner", "name", "queue", "types", "tags", "submitted_after", "submitted_before"}
_LIVE: dict[str, set[str]] = {
    "states": {*TRANSIENT_STATES, *LIVE_STATES},
    "status": {Status.HELD, Status.IDLE, Status.RUNNING},
    "final_status": {"UNDEFINED"},
}
_MAX_LISTED_GROUPS = 20_000
_JOBS_BY_STATUS = {
    Status.HELD: Q(state=State.SUBMITTED, hold_code__isnull=False),
    Status.IDLE: Q(state=State.SUBMITTED, hold_code=None) | Q(state=State.ACCEPTED),
    Status.RUNNING: Q(state=State.RUNNING),
    Status.COMPLETED: Q(state=State.FINISHED),
    Status.FAILED: Q(state=State.FAILED),
    Status.REMOVED: Q(state=State.KILLED),
}
_CLUSTERS_BY_STATUS = {
    Status.HELD: Q(held_count__gt=0),
    Status.IDLE: Q(accepted_count__gt=0) | Q(submitted_count__gt=F("held_count")),
    Status.RUNNING: Q(running_count__gt=0),
    Status.COMPLETED: Q(finished_count__gt=0),
    Status.FAILED: Q(failed_count__gt=0),
    Status.REMOVED: Q(killed_count__gt=0),
}
_STATES_BY_FINAL_STATUS = {
    "UNDEFINED": LIVE_STATES,
    "SUCCEEDED": (State.FINISHED,),
    "FAILED": (State.FAILED,),
    "KILLED": (State.KILLED,),
    "ENDED": (),
}


class _IsAnyOf(Func):
    """`__in` with the ids as one array: binding thousands singly costs more than the query."""

    template = "%(expressions)s::bigint[])"
    arg_joiner = " = ANY("
    output_field = BooleanField()


class QueueNameFilter(CharFilter):
    def filter(self, rows: QuerySet[Any], name: str) -> QuerySet[Any]:
        return rows.filter(**{f"{self.field_name}__in": queues_named(name)}) if name else rows


class NodeNameFilter(CharFilter):
    def filter(self, rows: QuerySet[Any], name: str) -> QuerySet[Any]:
        return super().filter(rows, name and name.removesuffix(":0"))


class UnendedFilter(BooleanFilter):
    def __init__(self) -> None:
        super().__init__("ended_at", "isnull", label="Live", help_text="It has not ended.")


def _tagged(tags: list[str]) -> QuerySet[JobCluster]:
    lowered = Func("tags", template="lower(%(expressions)s::text)::varchar[]")
    clusters = JobCluster.objects.alias(lowered=lowered)
    return clusters.filter(lowered__overlap=[tag.lower() for tag in tags])


class JobClusterFilter(FilterSet):
    owner = CharFilter("owner__username", label="Owner")
    name = CharFilter(lookup_expr="icontains", help_text="Part of the name.")
    queue = QueueNameFilter(help_text="A queue, with those below it.")
    live = UnendedFilter()
    status = ChoiceListFilter(
        names=Status, method="with_status", label="Status", help_text="Some job has any of these."
    )
    tags = TextListFilter(method="with_tags", help_text="Any of these tags.")
    submitted_after = IsoDateTimeFilter("submitted_at", "gte", label="Submitted after")
    submitted_before = IsoDateTimeFilter("submitted_at", "lte", label="Submitted before")
    ended_after = IsoDateTimeFilter("ended_at", "gte", label="Ended after")
    ended_before = IsoDateTimeFilter("ended_at", "lte", label="Ended before")

    class Meta:
        model = JobCluster
        fields: list[str] = []

    def with_status(
        self, clusters: QuerySet[JobCluster], _: str, statuses: list[Status]
    ) -> QuerySet[JobCluster]:
        return clusters.filter(reduce(operator.or_, map(_CLUSTERS_BY_STATUS.get, statuses)))

    def with_tags(
        self, clusters: QuerySet[JobCluster], _: str, tags: list[str]
    ) -> QuerySet[JobCluster]:
        return clusters.filter(pk__in=_tagged(tags))


class ApplicationFilter(FilterSet):
    states = ChoiceListFilter(
        "state", names=(*TRANSIENT_STATES, *State), help_text="Any of these, in YARN's words."
    )
    status = ChoiceListFilter(
        names=Status,
        method="with_status",
        label="Status",
        help_text="Any of these, in the command line's words.",
    )
    final_status = ChoiceListFilter(
        names=_STATES_BY_FINAL_STATUS, method="with_final_status", label="Final status"
    )
    ids = TextListFilter(
        method="with_ids", label="Ids", help_text="Any of these: 12, 12.3, 12.3-7 or a YARN id."
    )
    cluster = IntegerFilter("cluster_id", label="Job cluster")
    first = IntegerFilter("index", "gte", label="First job number")
    last = IntegerFilter("index", "lte", label="Last job number")
    owner = CharFilter("cluster__owner__username", label="Owner")
    name = CharFilter("cluster__name", "icontains", label="Name", help_text="Part of the name.")
    queue = CharFilter(method="in_queue", label="Queue", help_text="A queue, with those below it.")
    types = TextListFilter(method="with_types", label="Types", help_text="Any of these types.")
    tags = TextListFilter(method="with_tags", label="Tags", help_text="Any of these tags.")
    ending = ChoiceListFilter(names=Ending, help_text="How its last attempt ended.")
    exit_code = IntegerFilter()
    submitted_after = IsoDateTimeFilter("cluster__submitted_at", "gte", label="Submitted after")
    submitted_before = IsoDateTimeFilter("cluster__submitted_at", "lte", label="Submitted before")
    ended_after = IsoDateTimeFilter("ended_at", "gte", label="Ended after")
    ended_before = IsoDateTimeFilter("ended_at", "lte", label="Ended before")

    class Meta:
        model = Application
        fields: list[str] = []

    def with_status(self, jobs: Jobs, _: str, statuses: list[Status]) -> Jobs:
        return jobs.filter(reduce(operator.or_, map(_JOBS_BY_STATUS.get, statuses)))

    def filter_queryset(self, jobs: Jobs) -> Jobs:
        """What jobs share is looked up in their groups first.

        Given a join instead, PostgreSQL walks the jobs newest first and joins each one, which
        takes seconds when the matches are few or old.
        """
        asked = {
            name: value for name, value in self.form.cleaned_data.items() if value or value == 0
        }
        groups = JobGroup.objects.all()
        for name, value in asked.items():
            if name in _SHARED:
                groups = self.filters[name].filter(groups, value)
            else:
                jobs = self.filters[name].filter(jobs, value)
        if any(name in asked and set(asked[name]) <= live for name, live in _LIVE.items()):
            groups = groups.filter(cluster__ended_at=None)
        if not groups.query.has_filters():
            return jobs
        ids = list(groups.values_list("pk", flat=True)[: _MAX_LISTED_GROUPS + 1])
        if len(ids) > _MAX_LISTED_GROUPS:
            return jobs.filter(group__in=groups)
        return jobs.filter(_IsAnyOf("group", Value(sql.as_array(ids))))

    def with_ids(self, jobs: Jobs, _: str, ids: list[str]) -> Jobs:
        return jobs & selection.matching(selection.parse(ids))

    def with_final_status(self, jobs: Jobs, _: str, names: list[str]) -> Jobs:
        states = [state for name in names for state in _STATES_BY_FINAL_STATUS[name]]
        return jobs.filter(state__in=states)

    def in_queue(self, groups: Groups, _: str, name: str) -> Groups:
        return groups.filter(queue__in=queues_named(name))

    def with_types(self, groups: Groups, _: str, types: list[str]) -> Groups:
        groups = groups.alias(lowered_type=Lower("cluster__application_type"))
        return groups.filter(lowered_type__in=[name.lower() for name in types])

    def with_tags(self, groups: Groups, _: str, tags: list[str]) -> Groups:
        return groups.filter(cluster__in=_tagged(tags))


class AttemptFilter(FilterSet):
    cluster = IntegerFilter("application__cluster_id", label="Job cluster")
    index = IntegerFilter("application__index", label="Job number")
    live = UnendedFilter()
    ending = ChoiceListFilter(names=Ending)

    class Meta:
        model = Attempt
        fields: list[str] = []


class ContainerFilter(FilterSet):
    cluster = IntegerFilter("attempt__application__cluster_id", label="Job cluster")
    index = IntegerFilter("attempt__application__index", label="Job number")
    attempt = IntegerFilter("attempt__number", label="Attempt number")
    node = NodeNameFilter("node__name", label="Node")
    live = UnendedFilter()
    ending = ChoiceListFilter(names=Ending)

    class Meta:
        model = Container
        fields: list[str] = []


class EventFilter(FilterSet):
    cluster = IntegerFilter("cluster_id", label="Job cluster")
    index = IntegerFilter(method="of_job", label="Job number")
    types = ChoiceListFilter("type", names=EventType)
    since = IsoDateTimeFilter("at", "gte", label="Since")
    until = IsoDateTimeFilter("at", "lt", label="Until")

    class Meta:
        model = Event
        fields: list[str] = []

    def of_job(self, events: QuerySet[Event], _: str, index: int) -> QuerySet[Event]:
        return events.filter(first__lte=index, last__gte=index)
