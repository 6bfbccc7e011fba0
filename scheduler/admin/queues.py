"""Editing queues and the scheduler's settings, under the rules that imported files obey."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from clustermgr.accounts.admin_base import AdministratorsOnly
from clustermgr.core.errors import ClusterError
from scheduler.models import Queue, SchedulerSettings
from scheduler.queues import checks, editing
from scheduler.queues.fields import check_queue_fields
from scheduler.queues.tree import Tree, current_tree, locked_tree, read_tree

MAX_CHILDREN_SHOWN = 80  # Django refuses a form with more than 1,000 inputs


def _check(queues: Iterable[Queue] = (), settings: SchedulerSettings | None = None) -> None:
    """Judge the stored tree with these changes. The admin's transaction keeps it locked."""
    stored = locked_tree()
    changed = dict(stored.queues)
    for queue in queues:
        if queue.pk is None and queue.path in changed:
            state = "retired: bring it back instead" if changed[queue.path].retired else "in use"
            raise ValidationError(f"There is already a queue {queue}. It is {state}.")
        changed[queue.path] = queue
    tree = Tree(settings or stored.settings, changed.values(), stored.labels)
    try:
        checks.check_tree(tree)
        checks.check_work_is_kept(tree)
    except ClusterError as error:
        raise ValidationError(str(error)) from None


def _warn(request: HttpRequest) -> None:
    for warning in checks.warnings(read_tree()):
        messages.warning(request, warning)


class ShortJsonForm(forms.ModelForm):
    """Shows JSON fields as a line or two, and reads an emptied one as holding nothing."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name in self._json_fields():
            self.fields[name].widget.attrs.update(rows=2)

    def clean(self) -> dict[str, Any]:
        for name in self._json_fields():
            if self.cleaned_data.get(name, ...) is None:
                self.cleaned_data[name] = self.instance._meta.get_field(name).get_default()
        return self.cleaned_data

    def _json_fields(self) -> list[str]:
        return [name for name, field in self.fields.items() if isinstance(field, forms.JSONField)]


class QueueForm(ShortJsonForm):
    name = forms.CharField(max_length=200)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:  # jobs and history refer to a queue by its path
            self.initial["name"] = self.instance.name
            self.fields["name"].disabled = True

    def full_clean(self) -> None:
        super().full_clean()
        queue = self.instance
        if not self.is_bound or self.errors or not self.cleaned_data:
            return
        try:
            if queue.pk is None:
                parent_path = self.cleaned_data["parent"].path
                checks.check_name(self.cleaned_data["name"], parent_path)
                queue.path = f"{parent_path}.{self.cleaned_data['name']}"
            check_queue_fields(queue)
        except ClusterError as error:
            self.add_error(error.field if error.field in self.fields else None, str(error))


class ChildrenFormSet(forms.BaseInlineFormSet):
    """Judges a queue together with its children, whose percentages can only change together."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.get_queryset().count() > MAX_CHILDREN_SHOWN:
            self._queryset = Queue.objects.none()

    def clean(self) -> None:
        super().clean()
        if self.instance.path and not any(self.errors):
            _check([self.instance, *(form.instance for form in self.forms if form.has_changed())])


class ChildrenInline(admin.TabularInline):
    model = Queue
    form = QueueForm
    formset = ChildrenFormSet
    fields = ["name", "capacity", "maximum", "weight", "label_capacities", "stopped", "retired"]
    verbose_name = "child queue"
    extra = 0
    can_delete = False
    show_change_link = True

    def get_queryset(self, request: HttpRequest) -> QuerySet[Queue]:
        return super().get_queryset(request).filter(on_demand=False)

    def formfield_for_dbfield(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        field = super().formfield_for_dbfield(db_field, request, **kwargs)
        if field:
            field.widget.attrs.update({"class": "", "size": 16, "cols": 24})
        return field


class TreeAdmin(AdministratorsOnly):
    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        current_tree()  # a new installation has no rows until something asks for them
        return super().get_queryset(request)


def _section(title: str | None, *fields: str, collapsed: bool = True) -> Any:
    return title, {"fields": fields, "classes": ["collapse"] if collapsed else []}


@admin.register(Queue)
class QueueAdmin(TreeAdmin):
    form = QueueForm
    inlines = [ChildrenInline]
    list_display = ["path", "capacity", "maximum", "weight", "state", "on_demand"]
    list_filter = ["retired", "stopped", "on_demand"]
    search_fields = ["path"]
    fieldsets = [
        _section(
            None,
            *("parent", "name", "capacity", "maximum", "ordering", "stopped", "retired"),
            collapsed=False,
        ),
        _section(
            "Who may use it (a right here or on a queue above is enough)",
            *("submit_users", "submit_groups", "administer_users", "administer_groups"),
        ),
        _section(
            "Defaults and limits",
            *("default_memory_mib", "default_priority", "largest_container", "max_running"),
            *("max_applications", "default_lifetime_seconds", "max_lifetime_seconds"),
            *("user_weights", "size_based_weight", "preemptable"),
        ),
        _section("Node labels", "labels", "default_label", "label_capacities", "label_maximums"),
        _section(
            "Capacity scheduler",
            *("minimum_user_limit_percent", "user_limit_factor", "preempt_between_users"),
            *("priority", "allow_zero_capacity_sum"),
        ),
        _section(
            "Fair scheduler",
            *("weight", "minimum", "min_share_timeout_seconds", "fair_share_timeout_seconds"),
            "fair_share_threshold",
        ),
        _section(
            "Queues made on demand", "makes_children", "max_children", "child_template", "on_demand"
        ),
    ]

    @admin.display
    def state(self, queue: Queue) -> str:
        return "retired" if queue.retired else "stopped" if queue.stopped else "running"

    def get_readonly_fields(self, request: HttpRequest, obj: Queue | None = None) -> list[str]:
        return ["parent"] if obj else []

    def formfield_for_foreignkey(self, db_field: Any, request: Any, **kwargs: Any) -> Any:
        root = current_tree().find("root")
        queues = Queue.objects.filter(retired=False)
        return forms.ModelChoiceField(queues, initial=root.pk, empty_label=None)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        editing.record_label_uses()
        _warn(request)


class SettingsForm(ShortJsonForm):
    def full_clean(self) -> None:
        super().full_clean()
        if self.is_bound and not self.errors:
            try:
                _check(settings=self.instance)
            except ValidationError as error:
                self.add_error(None, error)


@admin.register(SchedulerSettings)
class SchedulerSettingsAdmin(TreeAdmin):
    form = SettingsForm
    fieldsets = [
        _section(
            None,
            *("kind", "usage_half_life_seconds", "dominant_resource", "preemption"),
            collapsed=False,
        ),
        _section(
            "Admission",
            *("placement_rules", "max_applications", "max_priority"),
            *("user_max_running", "max_running_by_user"),
        ),
        _section(
            "Preemption",
            *(f.name for f in SchedulerSettings._meta.fields if f.name.startswith("preemption_")),
        ),
    ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return redirect("admin:scheduler_schedulersettings_change", SchedulerSettings.load().pk)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        _warn(request)
