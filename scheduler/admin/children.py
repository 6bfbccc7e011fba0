"""The table of a queue's children, on its page in the admin."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from clustermgr.core.errors import BadInput, ClusterError
from clustermgr.web.forms import add_refusal
from scheduler.admin.forms import QueueForm, without
from scheduler.models import Queue
from scheduler.queues.readers import scheduler_of, unread_by
from scheduler.queues.tree import current_tree

MAX_CHILDREN_SHOWN = 80  # Django refuses a form with more than 1,000 inputs


class ChildRefused(BadInput):
    """Belongs beside a field in the table of children."""

    def __init__(self, child: QueueForm, cause: ClusterError) -> None:
        super().__init__("Nothing was saved. The table of child queues, below, says why.")
        self.prefix, self.cause = child.prefix, cause


class ChildrenFormSet(forms.BaseInlineFormSet):
    def __init__(self, *args: Any, refusal: Exception | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._refusal = refusal
        if self.get_queryset().count() > MAX_CHILDREN_SHOWN:
            self._queryset = Queue.objects.none()

    def clean(self) -> None:
        for form in self.forms:
            if isinstance(self._refusal, ChildRefused) and form.prefix == self._refusal.prefix:
                add_refusal(form, self._refusal.cause)


def child_at_fault(
    queue: Queue, own: QueueForm, children: list[QueueForm], error: ClusterError
) -> QueueForm | None:
    """The one that the error names, or else the last in which its field was changed."""
    named = str(error).partition(":")[0].removeprefix("Queue ")
    for child in children:
        if named == f"{queue}.{child.cleaned_data['name']}":
            return child
    suspects = [child for child in children if error.field in child.changed_data]
    return suspects[-1] if suspects and error.field not in own.changed_data else None


class ChildrenInline(admin.TabularInline):
    """Percentages can only change together."""

    model = Queue
    form = QueueForm
    formset = ChildrenFormSet
    verbose_name = "child queue"
    extra = 0
    can_delete = False
    show_change_link = True

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        fields = ["name", "capacity", "maximum", "weight", "label_capacities", "stopped", "retired"]
        return without(fields, unread_by(scheduler_of(current_tree())))

    def get_queryset(self, request: HttpRequest) -> QuerySet[Queue]:
        return super().get_queryset(request).filter(on_demand=False)

    def formfield_for_dbfield(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        field = super().formfield_for_dbfield(db_field, request, **kwargs)
        if field:
            field.widget.attrs.update({"class": "", "size": 16, "cols": 24})
        return field
