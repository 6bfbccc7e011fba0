from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import Count, QuerySet
from django.http import HttpRequest
from django.urls import reverse

from clustermgr.accounts.admin_base import Admin, HistoryAdmin, confirmed_action, link
from clustermgr.accounts.permissions import caller
from clustermgr.control import cautions, drains, membership
from clustermgr.core.resources import Resources
from nodes import labels
from nodes.forms import DrainForm
from nodes.models import Installation, Node, NodeLabel
from nodes.templatetags.node_words import node_condition

_SIZE = ("cpus", "memory_mib", "gpus")
_STATE = (
    *("state", "condition", "state_since", "health_report", "heard_at"),
    *("retired", "booked", "work"),
)
_DRAIN = ("drained_at", "drained_by", "drain_reason", "drain_deadline")
_REPORTED = ("token", "facts_json", "status_json")


@admin.register(Node)
class NodeAdmin(Admin):
    logic_records = True
    list_display = [
        "name",
        "state",
        "condition",
        "label",
        "capacity",
        "booked",
        "heard_at",
        "health_report",
        "work",
    ]
    list_filter = ["state", "label", "retired"]
    list_select_related = ["label"]
    search_fields = ["name"]
    ordering = ["name"]
    readonly_fields = ["name", *_STATE, *_DRAIN, *_REPORTED]
    fieldsets = [
        (None, {"fields": ["name", "label"]}),
        (
            "Size",
            {
                "fields": ["resized", *_SIZE],
                "description": "Change a number to override the agent. Untick to go back to it.",
            },
        ),
        ("State", {"fields": _STATE}),
        ("Drain", {"fields": _DRAIN}),
        ("What the agent reports", {"fields": _REPORTED, "classes": ["collapse"]}),
    ]
    actions = [
        confirmed_action(
            "Drain",
            "They get no new work until they are resumed. The above happens only at a deadline.",
            membership.drain,
            DrainForm,
            drains.at_the_deadline,
        ),
        confirmed_action(
            "Resume",
            "Their drains end, and they are no longer set aside.",
            membership.resume,
            effects=lambda node: [drains.about_resume(node)],
        ),
        confirmed_action(
            "Remove",
            "Their tokens are revoked, and their agents must join again. Their history stays.",
            membership.remove,
        ),
    ]

    def condition(self, node: Node) -> str:
        return node_condition(node)

    def work(self, node: Node) -> str:
        return link("Containers", "admin:jobs_container_changelist", query=f"?node={node.pk}")

    def view_on_site(self, node: Node) -> str:
        return reverse("node", args=[node.name])

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def save_model(
        self, request: HttpRequest, node: Node, form: forms.BaseForm, change: bool
    ) -> None:
        """The row is never saved whole: its counts have moved on since the form was drawn."""
        changed, answers = set(form.changed_data), form.cleaned_data
        if "label" in changed:
            membership.set_label(node, caller(request), answers["label"])
        if "resized" in changed and not answers["resized"]:
            membership.resize(node, caller(request), None)
        elif changed & {"resized", *_SIZE}:
            membership.resize(node, caller(request), Resources(*(answers[name] for name in _SIZE)))


@admin.register(NodeLabel)
class NodeLabelAdmin(Admin):
    list_display = ["name", "exclusive", "nodes_link"]
    list_filter = ["exclusive"]
    search_fields = ["name"]
    ordering = ["name"]
    delete_confirmation_template = "admin/delete_named.html"
    delete_selected_confirmation_template = delete_confirmation_template

    def get_queryset(self, request: HttpRequest) -> QuerySet[NodeLabel]:
        return super().get_queryset(request).annotate(node_count=Count("nodes"))

    @admin.display(description="Nodes")
    def nodes_link(self, label: Any) -> str:
        query = f"?label__id__exact={label.pk}"
        return link(label.node_count, "admin:nodes_node_changelist", query=query)

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        # Jobs and queues name a label by its text.
        return ["name"] if obj else []

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.has_change_permission(request)

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        """Warnings and obstacles, where Django lists rows and blames missing permissions."""
        warnings = [warning for label in objs for warning in cautions.about_deleting(label)]
        return warnings, {}, set(), list(filter(None, map(labels.obstacle_to_removing, objs)))


@admin.register(Installation)
class InstallationAdmin(HistoryAdmin):
    list_display = ["stamp", "epoch", "listening_since", "listened_at"]
