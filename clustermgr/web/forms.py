"""Fields that read sizes and durations as the command line does, and forms that confirm."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django import forms
from django.http import HttpRequest, QueryDict
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from clustermgr.core.errors import BadInput, ClusterError, Forbidden, NotFound


class ParsedField(forms.CharField):
    """Optional text that one of core's parsers reads."""

    def __init__(self, parse: Callable[[str], Any], *, example: str, **options: Any) -> None:
        widget = forms.TextInput({"placeholder": f"Such as {example}"})
        super().__init__(required=False, max_length=100, widget=widget, **options)
        self.parse = parse

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        try:
            return self.parse(text) if text else None
        except BadInput as error:
            raise forms.ValidationError(str(error)) from None


def posted(request: HttpRequest) -> QueryDict | None:
    return request.POST if request.method == "POST" else None


def add_refusal(form: forms.BaseForm, error: ClusterError) -> None:
    form.add_error(error.field if error.field in form.fields else None, str(error))


@contextmanager
def refusals_in(form: forms.BaseForm) -> Iterator[None]:
    """Show a refusal in the form, with what was typed, unless no other answer could help."""
    try:
        yield
    except (Forbidden, NotFound):
        raise
    except ClusterError as error:
        add_refusal(form, error)


def way_back(request: HttpRequest, default_route: str) -> str:
    """The page that an action was started from, if it is one of ours."""
    back = request.GET.get("back", "")
    is_ours = back.startswith("/") and url_has_allowed_host_and_scheme(back, allowed_hosts=None)
    return back if is_ours else reverse(default_route)


def cleaned(form: forms.BaseForm) -> dict[str, Any]:
    """The values of a form that reads the query string, where there is no field to blame."""
    for name, complaints in form.errors.items():
        raise BadInput(f'The address has a wrong "{name}". {complaints[0]}', field=name)
    return form.cleaned_data
