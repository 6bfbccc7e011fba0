"""Filters that put times, sizes and counts the way people read them."""

import json
import shlex
from datetime import datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from clustermgr.core.units import format_duration, format_size, plural
from clustermgr.web.charts import figure

register = template.Library()
register.filter("plural", plural)
register.filter("figure", figure)
register.filter("as_json", json.dumps)
register.filter("shell", shlex.join)

NOTHING = "\N{EN DASH}"


@register.filter
def size(mib: float | None) -> str:
    return NOTHING if mib is None else format_size(mib)


@register.filter
def large_size(mib: float) -> str:
    """For a row of figures, where the number is large and its unit is not."""
    number, unit = format_size(mib).split()
    return format_html("<b>{}</b> {}", figure(float(number)), unit)


@register.filter
def byte_size(count: int) -> str:
    if count < 1024:
        return f"{count} B"
    return f"{count / 1024:.0f} KiB" if count < 2**20 else format_size(count / 2**20)


@register.filter
def duration(seconds: float | None) -> str:
    return NOTHING if seconds is None else format_duration(seconds)


@register.filter
def elapsed(start: datetime | None, end: datetime | None = None) -> str:
    """From start to end, or to now in whole seconds."""
    if start is None:
        return NOTHING
    seconds = max(0, ((end or timezone.now()) - start).total_seconds())
    return format_duration(seconds if end else int(seconds))


@register.filter
def when(moment: datetime | None) -> str:
    """Short, in the reader's zone, and in full under the pointer."""
    if moment is None:
        return NOTHING
    local, today = timezone.localtime(moment), timezone.localdate()
    if local.date() == today:
        short = f"{local:%H:%M:%S}"
    else:
        short = f"{local:%-d %b %H:%M}" if local.year == today.year else f"{local:%-d %b %Y}"
    return format_html(
        '<time datetime="{}" title="{}">{}</time>',
        local.isoformat(timespec="seconds"),
        in_full(moment),
        short,
    )


@register.filter
def in_full(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%a %-d %b %Y, %H:%M:%S %Z}"


@register.filter
def percent(part: float, whole: float = 1) -> str:
    return f"{round(100 * part / whole, 1):g}%" if whole else NOTHING


@register.filter
def of(part: float, whole: float) -> str:
    """The word between them. A node's size or a queue's maximum can be set below what runs."""
    return "of" if part <= whole else "over its limit of"


@register.filter
def queue_name(path: object) -> str:
    return str(path).removeprefix("root.")


@register.filter
def with_code(text: str) -> str:
    """Messages put commands between backticks."""
    first, *rest = text.split("`")
    if len(rest) % 2:
        return text
    pairs = zip(rest[::2], rest[1::2], strict=True)
    return format_html("{}{}", first, format_html_join("", "<code>{}</code>{}", pairs))


@register.filter
def spaced(name: str) -> str:
    return name.replace("_", " ")
