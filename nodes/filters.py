"""Which nodes and labels to list. Pages, the API and YARN's dialect share these."""

from django.db.models import Q, QuerySet
from django_filters import BooleanFilter, CharFilter, FilterSet

from clustermgr.core.states import NodeState
from clustermgr.web.filters import ChoiceListFilter
from nodes.models import Node, NodeLabel
from nodes.totals import IS_SILENT

NO_LABEL = "-"  # no label's name can start with it


class NodeFilter(FilterSet):
    states = ChoiceListFilter("state", names=NodeState, help_text="Any of these states.")
    name = CharFilter(lookup_expr="icontains", help_text="Part of the name.")
    label = CharFilter(method="with_label", help_text=f"A label, or {NO_LABEL} for none.")
    has_gpus = BooleanFilter(method="with_gpus", label="Has GPUs")
    silent = BooleanFilter(method="being_silent", help_text="Not heard from, but not yet LOST.")
    retired = BooleanFilter(help_text="Removed, but kept for its history.")

    class Meta:
        model = Node
        fields: list[str] = []

    def with_label(self, nodes: QuerySet[Node], _: str, label: str) -> QuerySet[Node]:
        return nodes.filter(label=None) if label == NO_LABEL else nodes.filter(label__name=label)

    def with_gpus(self, nodes: QuerySet[Node], _: str, wanted: bool) -> QuerySet[Node]:
        return nodes.filter(Q(gpus__gt=0) if wanted else Q(gpus=0))

    def being_silent(self, nodes: QuerySet[Node], _: str, wanted: bool) -> QuerySet[Node]:
        return nodes.filter(IS_SILENT if wanted else ~IS_SILENT)


class NodeLabelFilter(FilterSet):
    name = CharFilter(lookup_expr="icontains", help_text="Part of the name.")
    exclusive = BooleanFilter()

    class Meta:
        model = NodeLabel
        fields: list[str] = []
