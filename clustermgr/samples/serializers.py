"""The shapes of `figures` and `advice`, for the API's schema. Null is a figure with no reading."""

from drf_spectacular.utils import extend_schema_serializer
from rest_framework.serializers import (
    CharField,
    DateTimeField,
    FloatField,
    IntegerField,
    Serializer,
)


class GpuFigures(Serializer):
    index = IntegerField()
    percent = FloatField(allow_null=True, help_text="The whole card's mean load.")
    memory_mib = IntegerField(allow_null=True)


class JobGpuFigures(GpuFigures):
    peak_percent = IntegerField(allow_null=True)


class FiguresPoint(Serializer):
    at = DateTimeField(help_text="Its end.")
    seconds = FloatField(help_text="Its length. Older points are longer.")
    cpus = FloatField(help_text="The mean.")
    peak_cpus = FloatField(help_text="The most in any one sample.")
    memory_mib = IntegerField(help_text="The peak, less cache that the kernel could drop.")
    gpus = JobGpuFigures(many=True)


class Booking(Serializer):
    cpus = IntegerField()
    memory_mib = IntegerField()
    gpus = IntegerField(help_text="Whole ones.")
    gpu_share_mib = IntegerField(allow_null=True)


class _OfAContainer(Serializer):
    rank = IntegerField()
    node = CharField()
    started_at = DateTimeField()
    booked = Booking()


class ContainerFigures(_OfAContainer):
    ended_at = DateTimeField(allow_null=True)
    points = FiguresPoint(many=True)


class JobFigures(Serializer):
    containers = ContainerFigures(many=True)
    warning = CharField(allow_blank=True, help_text="That its GPUs are idle.")


class LatestFigures(_OfAContainer):
    job = CharField()
    name = CharField()
    owner = CharField()
    queue = CharField()
    latest = FiguresPoint(allow_null=True)
    warning = CharField(allow_blank=True, help_text="That its GPUs are idle.")


@extend_schema_serializer(many=False)
class RunningFigures(Serializer):
    results = LatestFigures(many=True)


class NodePoint(Serializer):
    at = DateTimeField()
    seconds = FloatField()
    cpus = FloatField()
    memory_mib = FloatField()
    booked_cpus = FloatField()
    booked_memory_mib = FloatField()
    gpus = GpuFigures(many=True)


class NodeFigures(Serializer):
    points = NodePoint(many=True)


class AdviceRow(Serializer):
    what = CharField()
    used = CharField(help_text="The most that any of the jobs used.")
    booked = CharField()


class Advice(Serializer):
    jobs = IntegerField(help_text="How many have started.")
    rows = AdviceRow(many=True)
    options = CharField(allow_blank=True, help_text="For `run`. Empty until every job has ended.")
    warning = CharField(allow_blank=True)
