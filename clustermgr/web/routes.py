from collections.abc import Callable

from django.http import HttpResponseBase
from django.urls import URLPattern, path

View = Callable[..., HttpResponseBase]


def routes(view: View, name: str, *patterns: str) -> list[URLPattern]:
    """Links to YARN's pages come with and without a last slash. Ours have none."""
    # Of routes with the same name and arguments, `reverse` takes the last.
    return [path(f"{pattern}{end}", view, name=name) for pattern in patterns for end in ("/", "")]
