"""Queues as the filters and forms of the other apps name them."""

from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Concat

from scheduler.models import Queue
from scheduler.queues import current_tree


def queues_named(name: str) -> QuerySet[Queue]:
    """A queue by its short name or its path, with every queue below it."""
    queues = Queue.objects.alias(dotted=Concat(Value("."), "path", Value(".")))
    return queues.filter(dotted__contains=f".{name}.")


def one_queue(name: str) -> QuerySet[Queue]:
    """The same for a total, which would hide that the name fits no queue, or several."""
    path = current_tree().find(name).path
    return Queue.objects.filter(Q(path=path) | Q(path__startswith=f"{path}."))


def open_queues() -> list[tuple[str, str]]:
    """Those that take jobs, as a form's choices."""
    leaves = Queue.objects.filter(retired=False, stopped=False, makes_children=False)
    leaves = leaves.exclude(children__retired=False)
    return [(path, path) for path in leaves.values_list("path", flat=True)]
