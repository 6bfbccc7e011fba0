"""Which queues to list, and which a name in another list's filter stands for."""

from django.db.models import QuerySet, Value
from django.db.models.functions import Concat
from django_filters import BooleanFilter, CharFilter, FilterSet

from scheduler.models import Queue


def queues_named(name: str) -> QuerySet[Queue]:
    """A queue by its short name or its path, with every queue below it."""
    queues = Queue.objects.alias(dotted=Concat(Value("."), "path", Value(".")))
    return queues.filter(dotted__contains=f".{name}.")


class QueueFilter(FilterSet):
    name = CharFilter("path", "icontains", label="Name", help_text="Part of the path.")
    on_demand = BooleanFilter()

    class Meta:
        model = Queue
        fields: list[str] = []
