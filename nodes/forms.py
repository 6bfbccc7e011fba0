from datetime import timedelta

from django import forms
from django.utils import timezone

from clustermgr.core.specs import MAX_SECONDS
from clustermgr.core.units import format_duration, parse_duration
from clustermgr.web.forms import ParsedField
from nodes.models import Node


def _seconds(text: str) -> float:
    return min(parse_duration(text), MAX_SECONDS)


class WhichGpu(forms.Form):
    gpu = forms.IntegerField(min_value=0, required=False)


class DrainGpuForm(forms.Form):
    reason = forms.CharField(max_length=1000, required=False, help_text="Shown on the node's page.")


class DrainForm(DrainGpuForm):
    deadline = ParsedField(
        lambda text: timezone.now() + timedelta(seconds=_seconds(text)),
        example="2h",
        label="Stop its jobs after",
        help_text="The deadline, from now. Leave it empty to let them finish.",
    )

    @staticmethod
    def as_it_stands(node: Node) -> dict[str, str]:
        if node.drain_deadline is None:
            return {"reason": node.drain_reason}
        left = max((node.drain_deadline - timezone.now()).total_seconds(), 0)
        return {"reason": node.drain_reason, "deadline": format_duration(left)}
