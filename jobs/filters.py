"""Which jobs and records to list. Pages, the API and YARN's dialect share these."""

import re
from itertools import chain
from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.db.models import BooleanField, Exists, Func, Q, QuerySet, Value
from django.db.models.functions import Lower
from django_filters import BooleanFilter, CharFilter, FilterSet, IsoDateTimeFilter

from clustermgr.accounts.permissions import is_administrator
from clustermgr.control.queue_choices import queues_named
from clustermgr.core.states import LIVE_STATES, TRANSIENT_STATES, Ending, EventType, State, Status
from clustermgr.web.filters import ChoiceListFilter, IntegerFilter, TextListFilter
from jobs import causes, selection, sql
from jobs.models import Application, Attempt, Container, Event, JobCluster, JobGroup
from nodes.models import Node

Jobs = QuerySet[Application]
Groups = QuerySet[JobGroup]

_SHARED = {"owner", "name", "queue", "types", "tags", "submitted_after", "submitted_before"}
_LIVE: dict[str, set[str]] = {
    "states": {*TRANSIENT_STATES, *LIVE_STATES},
    "status": {Status.HELD, Status.IDLE, Status.RUNNING},
    "final_status": {"UNDEFINED"},
}
_MAX_LISTED_GROUPS = 20_000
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


class _HasValue(Func):
    """A job's values are a list, in the order of its job cluster's variables."""

    output_field = BooleanField()
    _SQL = """EXISTS (
        SELECT FROM unnest({}) WITH ORDINALITY AS variable (name, place)
        WHERE left(variable.name, 1) <> '_'
          AND {} ->> (place::int - 1) = CASE variable.name WHEN {} THEN {} ELSE {} END
    )"""

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        texts, parameters = zip(*map(compiler.compile, self.source_expressions), strict=True)
        return self._SQL.format(*texts), [*chain(*parameters)]


class OwnerFilter(CharFilter):
    def filter(self, rows: QuerySet[Any], name: str) -> QuerySet[Any]:
        if not name:
            return rows
        # 1.0.0 let Alice exist beside alice, so a name as it is spelt comes first.
        alike = User.objects.filter(username__iexact=name)
        owners = alike.filter(Q(username=name) | ~Exists(alike.filter(username=name)))
        return rows.filter(**{f"{self.field_name}__in": owners})


class _JobNumberField(forms.IntegerField):
    def to_python(self, value: Any) -> int | None:
        return super().to_python(re.sub(r"^\s*[0-9]+\.(?=[0-9])", "", value or ""))


class JobNumberFilter(IntegerFilter):
    """Takes job 2.14 for number 14, as that is how lists show it."""

    field_class = _JobNumberField


class ReachedNumberFilter(JobNumberFilter):
    """Tells PostgreSQL to look only in the job clusters that are large enough."""

    def filter(self, rows: QuerySet[Any], index: int | None) -> QuerySet[Any]:
        size = f"{self.field_name.removesuffix('index')}cluster__size__gt"
        return super().filter(rows.filter(**{size: index}) if index else rows, index)


class NodeNameFilter(CharFilter):
    def filter(self, rows: QuerySet[Any], name: str) -> QuerySet[Any]:
        # Given only its name, PostgreSQL expects as much of an idle node as of any other.
        nodes = Node.objects.filter(name=name.removesuffix(":0")).values_list("pk", flat=True)
        return rows.filter(node__in=list(nodes)) if name else rows


class UnendedFilter(BooleanFilter):
    def __init__(self) -> None:
        super().__init__("ended_at", "isnull", label="Live", help_text="It has not ended.")


def _tagged(tags: list[str]) -> QuerySet[JobCluster]:
    lowered = Func("tags", template="lower(%(expressions)s::text)::varchar[]")
    clusters = JobCluster.objects.alias(lowered=lowered)
    return clusters.filter(lowered__overlap=[tag.lower() for tag in tags])


class JobClusterFilter(FilterSet):
    owner = OwnerFilter("owner", label="Owner")
    name = CharFilter(lookup_expr="icontains", help_text="Part of the name.")
    queue = CharFilter(method="in_queue", help_text="A queue, with those below it.")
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
        return clusters.filter(selection.clusters_with(statuses))

    def with_tags(
        self, clusters: QuerySet[JobCluster], _: str, tags: list[str]
    ) -> QuerySet[JobCluster]:
        return clusters.filter(pk__in=_tagged(tags))

    def in_queue(self, clusters: QuerySet[JobCluster], _: str, name: str) -> QuerySet[JobCluster]:
        groups = JobGroup.objects.filter(queue__in=queues_named(name), vacated=False)
        return clusters.filter(pk__in=groups.values("cluster"))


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
    first = ReachedNumberFilter("index", "gte", label="First job number")
    last = JobNumberFilter("index", "lte", label="Last job number")
    owner = OwnerFilter("cluster__owner", label="Owner")
    name = CharFilter("cluster__name", "icontains", label="Name", help_text="Part of the name.")
    queue = CharFilter(method="in_queue", label="Queue", help_text="A queue, with those below it.")
    types = TextListFilter(method="with_types", label="Types", help_text="Any of these types.")
    tags = TextListFilter(method="with_tags", label="Tags", help_text="Any of these tags.")
    ending = ChoiceListFilter(names=Ending, help_text="How its last attempt ended.")
    exit_code = IntegerFilter()
    cause = CharFilter(method="failed_by", label="Cause", help_text="A failure group's key.")
    value = CharFilter(
        method="with_value",
        label="Sweep value",
        help_text="Such as rate=0.1, or 0.1 for any variable. Only the caller's jobs match.",
    )
    submitted_after = IsoDateTimeFilter("cluster__submitted_at", "gte", label="Submitted after")
    submitted_before = IsoDateTimeFilter("cluster__submitted_at", "lte", label="Submitted before")
    ended_after = IsoDateTimeFilter("ended_at", "gte", label="Ended after")
    ended_before = IsoDateTimeFilter("ended_at", "lte", label="Ended before")

    class Meta:
        model = Application
        fields: list[str] = []

    def with_status(self, jobs: Jobs, _: str, statuses: list[Status]) -> Jobs:
        return jobs.filter(selection.jobs_with(statuses))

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

    def failed_by(self, jobs: Jobs, _: str, key: str) -> Jobs:
        return jobs.filter(causes.condition(key))

    def with_value(self, jobs: Jobs, _: str, text: str) -> Jobs:
        """Values are private, and a filter over other people's would give them away."""
        user = getattr(self.request, "user", None)
        if not isinstance(user, User):
            return jobs.none()
        if not is_administrator(user):
            jobs = jobs.filter(cluster__owner=user)
        name, has_name, value = text.partition("=")
        # Only ended jobs are indexed by their values, so that a sweep stays quick to submit.
        live = JobCluster.objects.filter(ended_at=None).exclude(variables=[])
        ids = Value(sql.as_array(list(live.values_list("pk", flat=True))))
        candidates = Q(_IsAnyOf("cluster", ids), ended_at=None)
        for wanted in {text, value} if has_name else [text]:
            candidates |= Q(ended_at__isnull=False, values__contains=[wanted])
        asked = map(Value, (name if has_name else "", value, text))
        return jobs.filter(candidates, _HasValue("cluster__variables", "values", *asked))

    def in_queue(self, groups: Groups, _: str, name: str) -> Groups:
        return groups.filter(queue__in=queues_named(name))

    def with_types(self, groups: Groups, _: str, types: list[str]) -> Groups:
        groups = groups.alias(lowered_type=Lower("cluster__application_type"))
        return groups.filter(lowered_type__in=[name.lower() for name in types])

    def with_tags(self, groups: Groups, _: str, tags: list[str]) -> Groups:
        return groups.filter(cluster__in=_tagged(tags))


class AttemptFilter(FilterSet):
    cluster = IntegerFilter("application__cluster_id", label="Job cluster")
    index = ReachedNumberFilter("application__index", label="Job number")
    live = UnendedFilter()
    ending = ChoiceListFilter(names=Ending)

    class Meta:
        model = Attempt
        fields: list[str] = []


class ContainerFilter(FilterSet):
    cluster = IntegerFilter("attempt__application__cluster_id", label="Job cluster")
    index = ReachedNumberFilter("attempt__application__index", label="Job number")
    attempt = IntegerFilter("attempt__number", label="Attempt number")
    node = NodeNameFilter(label="Node")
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
        return events.filter(cluster__size__gt=index, first__lte=index, last__gte=index)
