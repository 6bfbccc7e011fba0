"""What the actions on jobs ask before they act."""

import math

import msgspec
from django import forms

from clustermgr.control.actions import MAX_REASON_LENGTH, Edit
from clustermgr.control.queue_choices import open_queues
from clustermgr.core.errors import BadInput
from clustermgr.core.units import parse_duration, parse_size
from clustermgr.web.forms import ParsedField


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


class MoveForm(TermsForm):
    queue = forms.ChoiceField(choices=open_queues)
