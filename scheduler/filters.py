"""Which queues to list."""

from django_filters import BooleanFilter, CharFilter, FilterSet

from scheduler.models import Queue


class QueueFilter(FilterSet):
    name = CharFilter("path", "icontains", label="Name", help_text="Part of the path.")
    on_demand = BooleanFilter()

    class Meta:
        model = Queue
        fields: list[str] = []
