"""The chart of what queues have booked over time."""

from collections import defaultdict
from datetime import timedelta
from typing import Any, NamedTuple

from django import forms
from django.db.models import DateTimeField, Func, Sum, Value
from django.http import QueryDict
from django.utils import timezone

from clustermgr.web import charts
from clustermgr.web.forms import cleaned
from scheduler.models import Queue, QueueSample
from scheduler.models.queues import ROOT
from scheduler.sampling import SAMPLE_SECONDS


class Measure(NamedTuple):
    title: str
    column: str
    unit: str = ""
    per_unit: int = 1


MEASURES = {
    "cpus": Measure("CPUs", "cpus"),
    "memory": Measure("Memory", "memory_mib", "GiB", 1024),
    "gpus": Measure("GPUs", "gpus"),
    "waiting": Measure("Waiting jobs", "waiting"),
}
SPANS = {  # the minutes in a step, and the number of steps
    "1h": (1, 60),
    "6h": (3, 120),
    "24h": (12, 120),
    "7d": (120, 84),
}


class Choice(forms.Form):
    measure = forms.ChoiceField(choices={name: name for name in MEASURES}, required=False)
    span = forms.ChoiceField(choices={name: name for name in SPANS}, required=False)


def history(parameters: QueryDict, path: str = ROOT) -> dict[str, Any]:
    """What scheduler/history.html needs, for a queue and those below it."""
    choice = cleaned(Choice(parameters))
    name, span = choice["measure"] or "cpus", choice["span"] or "1h"
    measure, (minutes, steps) = MEASURES[name], SPANS[span]
    step = timedelta(minutes=minutes)
    start = timezone.now() - step * steps

    paths = dict(Queue.objects.values_list("pk", "path"))
    below = [pk for pk, own in paths.items() if f"{own}.".startswith(f"{path}.")]
    samples = QueueSample.objects.filter(queue__in=below, at__gt=start, at__lt=start + step * steps)
    binned = Func(
        Value(step), "at", Value(start), function="date_bin", output_field=DateTimeField()
    )
    # An idle queue has no samples, so the mean is over as many as there could have been.
    divisor = step.total_seconds() / SAMPLE_SECONDS * measure.per_unit
    values: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * steps)
    for queue, at, total in samples.values_list("queue", binned).annotate(Sum(measure.column)):
        values[paths[queue].removeprefix("root.")][(at - start) // step] = float(total) / divisor

    form = "%a %H:%M" if step * steps > timedelta(days=1) else "%H:%M"
    edges = [f"{timezone.localtime(start + step * count):{form}}" for count in range(steps + 1)]
    return {
        "chart": charts.stacked(values, edges, unit=measure.unit, whole=not measure.unit),
        "measure": name,
        "span": span,
        "measures": MEASURES,
        "spans": SPANS,
    }
