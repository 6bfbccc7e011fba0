"""What the apps' admins share: lists that stay quick at any size, and confirmed actions."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, cast

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.paginator import Paginator
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.html import format_html

from clustermgr.accounts import audit
from clustermgr.accounts.permissions import caller, is_administrator
from clustermgr.core.errors import ClusterError, Refused
from clustermgr.core.units import plural
from clustermgr.web.forms import add_refusal

LISTED_ROWS = 1000

admin.site.site_header = admin.site.site_title = "clustermgr admin"
admin.site.index_title = "Administration"
admin.site.site_url = "/cluster"
admin.site.enable_nav_sidebar = False  # the lists need the width


class ShallowPaginator(Paginator):
    """Counts, and so pages through, only the start of a list."""

    @cached_property
    def count(self) -> int:
        return cast(QuerySet[Any], self.object_list).order_by().values("pk")[:LISTED_ROWS].count()

    @property
    def is_cut_short(self) -> bool:
        return self.count == LISTED_ROWS


class AdministratorsOnly(admin.ModelAdmin):
    """For administrators alone, whatever Django permissions another user was given.

    Its history says what each value was and became, where Django's names only the fields.
    """

    logic_records = False  # set where the logic that it calls writes the history, for all surfaces

    def describe(self, row: Any) -> audit.Values:
        return audit.fields_of(row)

    def as_stored(self, row: Model) -> audit.Values:
        return self.describe(self.model._default_manager.get(pk=row.pk))

    def save_form(self, request: HttpRequest, form: Any, change: bool) -> Any:
        request.before = self.as_stored(form.instance) if change else None  # type: ignore[attr-defined]
        return super().save_form(request, form, change)

    def log_change(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        if not self.logic_records:
            before = request.before  # type: ignore[attr-defined]
            audit.record(caller(request), obj, before, self.as_stored(obj))

    def log_addition(self, request: HttpRequest, obj: Any, message: Any) -> Any:
        self.log_change(request, obj, message)

    def log_deletions(self, request: HttpRequest, queryset: Any) -> Any:
        for row in () if self.logic_records else queryset:
            audit.record(caller(request), row, self.describe(row), None)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return is_administrator(request.user)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_administrator(request.user)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return is_administrator(request.user)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return is_administrator(request.user)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class Admin(AdministratorsOnly):
    """Its list stays quick at any size, and a refusal is shown as a message."""

    paginator = ShallowPaginator
    list_per_page = 50
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    change_list_template = "admin/shallow_list.html"

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except ClusterError as error:
            # The save was rolled back. This time the form fails, and so keeps what was typed.
            request.refusal = error  # type: ignore[attr-defined]
            return super().changeform_view(request, *args, **kwargs)

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, *args, **kwargs)
        if not hasattr(request, "refusal"):
            return form
        refusal = request.refusal

        class RefusedForm(form):
            def clean(self) -> None:
                add_refusal(self, refusal)

        return RefusedForm

    def response_action(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().response_action(request, *args, **kwargs)
        except ClusterError as error:
            messages.error(request, str(error))
            return HttpResponseRedirect(request.get_full_path())


class HistoryAdmin(Admin):
    """Read-only, newest first. No other order has an index."""

    ordering = ["-pk"]
    sortable_by = ()

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


def link(text: object, route: str, *arguments: object, query: str = "") -> str:
    return format_html('<a href="{}{}">{}</a>', reverse(route, args=arguments), query, text)


def link_to(row: Model) -> str:
    return link(row, f"admin:{row._meta.app_label}_{row._meta.model_name}_change", row.pk)


def chosen(rows: QuerySet[Any]) -> list[Any]:
    """Selecting all means every row that matches, which may be far more than the list counted."""
    found = list(rows[: LISTED_ROWS + 1])
    if len(found) > LISTED_ROWS:
        raise Refused(f"More than {LISTED_ROWS:,} rows match. Narrow the list first.")
    return found


def _unrecorded(*_: Any) -> AbstractContextManager[None]:
    return nullcontext()


def confirmed_action(
    verb: str,
    consequence: str,
    act: Callable[..., object],
    form: type[forms.Form] = forms.Form,
    effects: Callable[[Any], Iterable[str]] = lambda row: (),
) -> Callable[..., HttpResponse | None]:
    """An action that asks first, then calls `act(row, user, **answers)` for each row."""

    @admin.action(description=f"{verb} the selected %(verbose_name_plural)s")
    def action(
        model_admin: Admin, request: HttpRequest, rows: QuerySet[Any]
    ) -> HttpResponse | None:
        found, answers = chosen(rows), form(request.POST if "confirmed" in request.POST else None)
        opts = model_admin.opts
        if not answers.is_valid():
            noun = opts.verbose_name if len(found) == 1 else opts.verbose_name_plural
            context = {
                **model_admin.admin_site.each_context(request),
                "title": f"{verb} {len(found):,} {noun}?",
                "verb": verb,
                "consequence": consequence,
                "rows": [(row, effects(row)) for row in found],
                "ticked": request.POST.getlist(ACTION_CHECKBOX_NAME),
                "form": answers,
            }
            return TemplateResponse(request, "admin/confirm.html", context)
        done, recording = 0, _unrecorded if model_admin.logic_records else audit.changing
        for row in found:
            try:
                with recording(caller(request), row, model_admin.as_stored):
                    act(row, request.user, **answers.cleaned_data)
            except ClusterError as error:
                messages.error(request, str(error))
            else:
                done += 1
        if done:
            messages.success(request, f"{verb}: done for {plural(done, str(opts.verbose_name))}.")
        return None

    action.__name__ = verb.lower()
    return action


def show_secrets(request: HttpRequest, template: str, **context: Any) -> HttpResponse:
    """On a page of their own: a message would pass through a cookie."""
    return TemplateResponse(request, template, {**admin.site.each_context(request), **context})
