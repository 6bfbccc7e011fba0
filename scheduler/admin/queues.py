"""Editing queues, the scheduler's settings and users' caps, by the same logic as the commands."""

from collections.abc import Collection
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from clustermgr.accounts.admin_base import Admin
from clustermgr.accounts.permissions import caller, is_administrator
from clustermgr.core.counts import format_counts
from clustermgr.core.errors import BadInput, ClusterError
from scheduler import caps
from scheduler.admin.children import ChildRefused, ChildrenInline, child_at_fault
from scheduler.admin.forms import QueueForm, RulesForm, without
from scheduler.models import CapException, Queue, SchedulerSettings
from scheduler.queues.changes import Change
from scheduler.queues.readers import scheduler_of, unread_by, unread_fields, unread_settings
from scheduler.queues.tree import current_tree


class TreeAdmin(Admin):
    """Its forms show only what the scheduler in use reads, and a `Change` does the saving."""

    logic_records = True

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        current_tree()  # a new installation has no rows until something asks for them
        return super().get_queryset(request)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        pass

    def construct_change_message(self, *args: Any, **kwargs: Any) -> Any:
        return []

    def sections_without(self, unread: Collection[str]) -> Any:
        sections = (
            (title, {**options, "fields": without(options["fields"], unread)})
            for title, options in self.fieldsets or ()
        )
        return [(title, options) for title, options in sections if options["fields"]]

    def store(self, request: HttpRequest, change: Change) -> None:
        changed = change.store()
        if changed.said:
            messages.info(request, " ".join(changed.said))
        for warning in changed.warnings:
            messages.warning(request, warning)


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
            *("parent", "name", "capacity", "weight", "maximum", "ordering", "stopped", "retired"),
            collapsed=False,
        ),
        _section(
            "Rules for it and all below it",
            *("max_per_user", "max_time_seconds", "default_time_seconds"),
            *("max_interactive_time_seconds", "idle_gpu_time_seconds", "idle_gpu_action"),
            collapsed=False,
        ),
        _section(
            "Who may use it (a right here or on a queue above is enough)",
            *("submit_users", "submit_groups", "administer_users", "administer_groups"),
            *("default_for_users", "default_for_groups"),
        ),
        _section(
            "Defaults and limits",
            *("default_memory_mib", "default_priority", "largest_container", "max_running"),
            *("max_applications", "default_lifetime_seconds", "max_lifetime_seconds"),
            *("user_weights", "size_based_weight", "preemptable"),
        ),
        _section(
            "Node labels",
            *("labels", "default_label", "label_capacities", "label_maximums", "divides_labels"),
        ),
        _section(
            "Capacity scheduler",
            *("minimum_user_limit_percent", "user_limit_factor", "preempt_between_users"),
            *("priority", "allow_zero_capacity_sum"),
        ),
        _section(
            "Fair scheduler",
            *("minimum", "min_share_timeout_seconds", "fair_share_timeout_seconds"),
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

    def get_list_display(self, request: HttpRequest) -> Any:
        return without(self.list_display, unread_by(scheduler_of(current_tree())))

    def get_fieldsets(self, request: HttpRequest, obj: Queue | None = None) -> Any:
        return self.sections_without(unread_fields(current_tree(), obj))

    def get_inlines(self, request: HttpRequest, obj: Queue | None) -> Any:
        return self.inlines if obj else []

    def get_formset_kwargs(self, request: HttpRequest, *args: Any) -> dict[str, Any]:
        refusal = getattr(request, "refusal", None)
        return {**super().get_formset_kwargs(request, *args), "refusal": refusal}

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        edit = Change(caller(request))
        queue = form.apply(edit, "" if change else form.cleaned_data["parent"].path)
        children = [each for formset in formsets for each in formset.forms if each.has_changed()]
        for child in sorted(children, key=lambda each: not each.instance.pk):  # new ones last
            try:
                child.apply(edit, queue.path)
            except BadInput as error:
                raise ChildRefused(child, error) from None
        try:
            self.store(request, edit)
        except ClusterError as error:
            if child := child_at_fault(queue, form, children, error):
                raise ChildRefused(child, error) from None
            raise
        form.instance.pk, form.instance.path = queue.pk, queue.path


@admin.register(SchedulerSettings)
class SchedulerSettingsAdmin(TreeAdmin):
    form = RulesForm
    fieldsets = [
        _section(
            None,
            *("kind", "usage_half_life_seconds", "dominant_resource", "preemption"),
            *("shared_limits", "keep_per_gpu"),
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

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        return self.sections_without(unread_settings(current_tree()))

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        edit = Change(caller(request))
        edit.edit_settings(form.changes)
        self.store(request, edit)


@admin.register(CapException)
class CapExceptionAdmin(Admin):
    """Its history is in the user's."""

    form = RulesForm
    logic_records = True
    list_display = ["user", "own_caps", "until"]
    list_select_related = ["user"]
    search_fields = ["user__username"]
    ordering = ["user__username"]

    @admin.display(description="caps")
    def own_caps(self, exception: CapException) -> str:
        return format_counts(exception.caps)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["user"] if obj else []

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_administrator(request.user)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if not obj.caps:
            raise BadInput("Give at least one cap, or delete the exception.", field="caps")
        said = caps.set_exception(obj.user, caller(request), obj.caps, obj.until)
        messages.info(request, " ".join(said))
        obj.pk = CapException.objects.get(user=obj.user).pk

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        caps.set_exception(obj.user, caller(request), None)

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for exception in queryset:
            self.delete_model(request, exception)
