"""What the actions on jobs ask before they act."""

import math
from typing import Any

import msgspec
from django import forms

from clustermgr.core.errors import BadInput
from clustermgr.core.units import parse_duration, parse_size
from clustermgr.web.forms import ParsedField
from scheduler.actions import MAX_REASON_LENGTH, Edit
from scheduler.models import Queue


class ReasonForm(forms.Form):
    reason = forms.CharField(
        max_length=MAX_REASON_LENGTH, required=False, help_text="Optional. The owner sees it."
    )


class TermsForm(forms.Form):
    """Its fields are named as in `Edit`, and an empty one changes nothing."""

    def edit(self) -> Edit:
        try:
            return msgspec.convert(self.cleaned_data, Edit)
        except msgspec.ValidationError as error:
            raise BadInput(f"That is out of range. {error}.") from None


class RetryForm(TermsForm):
    memory_mib = ParsedField(parse_size, example="8G", label="Memory")
    time_limit_seconds = ParsedField(
        lambda text: math.ceil(parse_duration(text)), example="2h", label="Time limit"
    )


class EditForm(RetryForm):
    cpus = forms.IntegerField(label="CPUs", min_value=1, required=False)
    gpus = forms.IntegerField(label="GPUs", min_value=0, required=False)
    priority = forms.IntegerField(required=False, help_text="Higher runs first.")
    max_running = forms.IntegerField(
        label="Most running at once", min_value=1, required=False, help_text="For the job cluster."
    )


def _open_queues() -> list[tuple[str, Any]]:
    leaves = Queue.objects.filter(retired=False, stopped=False, makes_children=False)
    leaves = leaves.exclude(children__retired=False)
    return [(path, path) for path in leaves.values_list("path", flat=True)]


class MoveForm(TermsForm):
    queue = forms.ChoiceField(choices=_open_queues)
