from datetime import timedelta

from django import forms
from django.utils import timezone

from clustermgr.core.specs import MAX_SECONDS
from clustermgr.core.units import parse_duration
from clustermgr.web.forms import ParsedField


def _seconds(text: str) -> float:
    return min(parse_duration(text), MAX_SECONDS)


class DrainForm(forms.Form):
    reason = forms.CharField(max_length=1000, required=False, help_text="Shown on the node's page.")
    deadline = ParsedField(
        lambda text: timezone.now() + timedelta(seconds=_seconds(text)),
        example="2h",
        label="Stop its jobs after",
        help_text="They then run elsewhere, and use no retry. Leave it empty to let them finish.",
    )
