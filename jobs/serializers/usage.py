from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django.utils import timezone
from drf_spectacular.utils import extend_schema_serializer
from rest_framework import serializers

from clustermgr.core.times import zone_named
from jobs.usage_report import GROUPINGS

DEFAULT_PERIOD = timedelta(days=30)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class UsageQuery(serializers.Serializer):
    by = serializers.ListField(
        child=serializers.ChoiceField(GROUPINGS),
        default=["user"],
        help_text="Repeat it to group by several.",
    )
    since = serializers.DateTimeField(required=False, help_text="30 days before `until`.")
    until = serializers.DateTimeField(required=False, help_text="Now.")
    user = serializers.CharField(required=False)
    queue = serializers.CharField(required=False, help_text="A queue, with those below it.")
    time_zone = serializers.CharField(default="UTC", max_length=64, help_text="Where days start.")

    def validate_time_zone(self, name: str) -> ZoneInfo:
        return zone_named(name)

    def validate(self, asked: dict[str, Any]) -> dict[str, Any]:
        now = timezone.now()
        if "since" in asked and asked["since"] > asked.get("until", now):
            raise serializers.ValidationError({"since": "The period ends before it starts."})
        until = min(max(asked.get("until", now), EPOCH), now)
        since = min(max(asked.get("since", until - DEFAULT_PERIOD), EPOCH), until)
        return {**asked, "since": since, "until": until}


class UsageSerializer(serializers.Serializer):
    """What is not grouped by is null."""

    user = serializers.CharField(allow_null=True)
    queue = serializers.CharField(allow_null=True)
    period = serializers.DateTimeField(allow_null=True, help_text="Its start.")
    cpu_hours = serializers.FloatField()
    memory_gib_hours = serializers.FloatField()
    gpu_hours = serializers.FloatField()
    measured_cpu_hours = serializers.FloatField(help_text="Booked by ended runs with a reading.")
    measured_memory_gib_hours = serializers.FloatField()
    measured_gpu_hours = serializers.FloatField()
    used_cpu_hours = serializers.FloatField(help_text="By those runs.")
    used_memory_gib_hours = serializers.FloatField(help_text="Each at its peak.")
    used_gpu_hours = serializers.FloatField()
    cpu_efficiency = serializers.FloatField(allow_null=True, help_text="Used over measured.")
    memory_efficiency = serializers.FloatField(allow_null=True)
    gpu_efficiency = serializers.FloatField(allow_null=True)


@extend_schema_serializer(many=False)
class UsageReportSerializer(serializers.Serializer):
    since = serializers.DateTimeField(help_text="The period, widened if it was ragged.")
    until = serializers.DateTimeField()
    time_zone = serializers.CharField(help_text="Where its hours, days and months start.")
    results = UsageSerializer(many=True)
