"""Tags for the small parts that pages repeat. Bars are SVG, as the policy bars inline styles."""

from collections.abc import Mapping
from typing import Any

from django import template
from django.template import RequestContext
from django.templatetags.static import static
from django.urls import reverse
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from clustermgr.core.states import Status
from clustermgr.web.tables import CURSOR_PARAMETERS, Table

register = template.Library()

CURRENT = SafeString(' aria-current="page"')
_PROGRESS_ORDER = (
    *(Status.COMPLETED, Status.FAILED, Status.REMOVED),
    *(Status.RUNNING, Status.HELD, Status.IDLE),
)
# Of attempts and containers. Jobs, nodes and queues bring their own.
_PLAIN_WORDS = {
    **dict.fromkeys(("NEW", "ALLOCATED"), "starting"),
    "FINISHED": "completed",
    "KILLED": "stopped",
    "COMPLETE": "ended",
}
_OWN_TONES = ("held", "silent")  # what YARN's word hides
_NOT_FILTERS = ("sort", "measure", "span", "by", "live")
_LEAST_WIDTH = 1.0  # percent: one failure among a million jobs still shows


@register.simple_tag
def icon(name: str) -> str:
    sprite = static("clustermgr/icons.svg")
    return format_html(
        '<svg class="icon" aria-hidden="true"><use href="{}#{}"/></svg>', sprite, name
    )


@register.simple_tag(takes_context=True)
def menu_item(context: RequestContext, route: str, name: str, text: str) -> str:
    current = CURRENT if context.get("section") == name else ""
    return format_html(
        '<li><a href="{}"{}>{}{}</a></li>', reverse(route), current, icon(name), text
    )


@register.filter
def badge(state: str, plain: str = "") -> str:
    """YARN's word, and beside it the plain one where that differs."""
    plain = (plain or _PLAIN_WORDS.get(state, state)).lower()
    tone = plain if plain in _OWN_TONES else state.lower()
    beside = format_html(" <span>{}</span>", plain) if plain != state.lower() else ""
    return format_html('<span class="badge is-{}">{}{}</span>', tone, state, beside)


@register.simple_tag
def bar(part: float, whole: float) -> str:
    """Say the numbers beside it: screen readers skip it."""
    width = min(100, 100 * part / whole) if whole else 0
    return format_html(
        '<svg class="bar" aria-hidden="true"><rect width="{}%"/></svg>', f"{width:.1f}"
    )


@register.simple_tag
def progress(counts: Mapping[Status, int]) -> str:
    present = [status for status in _PROGRESS_ORDER if counts[status]]
    room = (100 - _LEAST_WIDTH * len(present)) / sum(counts.values())
    boxes, left = [], 0.0
    for status in present:
        width = _LEAST_WIDTH + counts[status] * room
        boxes.append((status.lower(), f"{left:.2f}", f"{width:.2f}"))
        left += width
    words = ", ".join(f"{counts[status]:,} {status.lower()}" for status in present)
    return format_html(
        '<svg class="bar thick" role="img"><title>{}</title>{}</svg>',
        words,
        format_html_join("", '<rect class="is-{}" x="{}%" width="{}%"/>', boxes),
    )


@register.simple_tag(takes_context=True)
def query(context: RequestContext, **changes: Any) -> str:
    """This page's query string with some changes, back at the start of its table."""
    parameters = context.request.GET.copy()
    for name, value in {**dict.fromkeys(CURSOR_PARAMETERS), **changes}.items():
        if value is None:
            parameters.pop(name, None)
        else:
            parameters[name] = value
    return f"?{parameters.urlencode()}"


@register.simple_tag(takes_context=True)
def choice(context: RequestContext, name: str, value: str, chosen: str, text: str) -> str:
    """One link of a switch that lives in the query string."""
    current = CURRENT if value == chosen else ""
    return format_html('<a href="{}"{}>{}</a>', query(context, **{name: value}), current, text)


@register.simple_tag(takes_context=True)
def sort_heading(context: RequestContext, column: str, text: str, css: str = "") -> str:
    """Give the column with a - if the first click should put the largest first."""
    table: Table = context["table"]
    name = column.removeprefix("-")
    order = {name: "ascending", f"-{name}": "descending"}.get(table.sort)
    sort = {"ascending": f"-{name}", "descending": name, None: column}[order]
    return format_html(
        '<th scope="col" class="{}"{}><a href="{}#table">{}</a></th>',
        css,
        format_html(' aria-sort="{}"', order) if order else "",
        query(context, sort=sort),
        text,
    )


@register.simple_tag(takes_context=True)
def other_parameters(context: RequestContext, *shown: str) -> str:
    """Makes a filter form keep, and name, the parameters that it has no field for."""
    kept = [
        (name, value)
        for name, values in context.request.GET.lists()
        for value in values
        if name not in (*shown, *CURSOR_PARAMETERS)
    ]
    fields = format_html_join("", '<input type="hidden" name="{}" value="{}">', kept)
    filters = [(name, value) for name, value in kept if value and name not in _NOT_FILTERS]
    return fields + format_html_join("", '<span class="tag">{}: {}</span>', filters)
