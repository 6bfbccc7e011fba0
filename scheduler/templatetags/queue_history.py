"""The queues' chart, for the pages of apps that know nothing of queues."""

from typing import Any

from django import template

from scheduler.views.history import history

register = template.Library()


@register.simple_tag(takes_context=True)
def cluster_history(context: template.Context) -> dict[str, Any]:
    return history(context["request"].GET)
