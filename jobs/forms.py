"""What the actions on jobs ask before they act."""

import math
from typing import Any

import msgspec
from django import forms

from clustermgr.control.actions import MAX_REASON_LENGTH, Edit
from clustermgr.control.queue_choices import open_queues
from clustermgr.core.errors import BadInput
from clustermgr.core.specs import MAX_JOBS, MAX_MIB, MAX_SECONDS
from clustermgr.core.units import format_duration, format_size, parse_duration, parse_size
from clustermgr.web.forms import ParsedField


def _mib(text: str) -> int:
    if not 1 <= (mib := parse_size(text)) <= MAX_MIB:
        raise BadInput(f"{text} is out of range. Give from 1 MiB to {format_size(MAX_MIB)}.")
    return mib


def _seconds(text: str) -> int:
    if not 1 <= (seconds := math.ceil(parse_duration(text))) <= MAX_SECONDS:
        raise BadInput(f"{text} is out of range. Give from 1s to {format_duration(MAX_SECONDS)}.")
    return seconds


class ReasonForm(forms.Form):
    reason = forms.CharField(
        max_length=MAX_REASON_LENGTH, required=False, help_text="Optional. The owner sees it."
    )


class TermsForm(forms.Form):
    """Its fields are named as in `Edit`, and an empty one changes nothing."""

    def edit(self) -> Edit:
        return msgspec.convert(self.cleaned_data, Edit)


class _SizeForm(TermsForm):
    memory_mib = ParsedField(_mib, example="8G", label="Memory")
    time_limit_seconds = ParsedField(_seconds, example="2h", label="Time limit")


class RetryForm(_SizeForm):
    grow_memory = forms.BooleanField(
        label="Or double the memory of those that ran out, as far as is allowed", required=False
    )
    field_order = ["memory_mib", "grow_memory"]


class EditForm(_SizeForm):
    extra_seconds = ParsedField(_seconds, example="1h", label="Or add to the time limit")
    idle_seconds = ParsedField(
        _seconds, example="4h", label="Idle time", help_text="A detached shell ends after this."
    )
    cpus = forms.IntegerField(label="CPUs", min_value=1, max_value=100_000, required=False)
    gpus = forms.IntegerField(label="GPUs", min_value=0, max_value=1000, required=False)
    gpu_share_mib = ParsedField(_mib, example="10G", label="Or a share of one GPU")
    priority = forms.IntegerField(
        min_value=-1_000_000, max_value=1_000_000, required=False, help_text="Higher runs first."
    )
    max_running = forms.IntegerField(
        label="Most running at once",
        min_value=1,
        max_value=MAX_JOBS,
        required=False,
        help_text="For the job cluster.",
    )


class MoveForm(TermsForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        choices = open_queues()
        # Otherwise a browser would choose the first, as if the jobs were there.
        if self.initial.get("queue") not in dict(choices):
            choices.insert(0, ("", "Choose one"))
        self.fields["queue"] = forms.ChoiceField(choices=choices)
