from typing import Annotated, Any

from msgspec import Meta
from rest_framework import serializers

from clustermgr.accounts.permissions import may_see_private
from clustermgr.core.specs import Strict, Submission
from clustermgr.schedules.models import Run, Schedule


class NewSchedule(Strict):
    cron: Annotated[str, Meta(max_length=255)]
    submission: Submission
    time_zone: Annotated[str, Meta(max_length=64)] = "UTC"


class RunSerializer(serializers.ModelSerializer):
    cluster = serializers.IntegerField(source="cluster_id", allow_null=True)
    detail = serializers.CharField(allow_null=True, help_text="Null for others than its owner.")
    result = serializers.CharField(help_text="In a few words, as it stands now.")

    class Meta:
        model = Run
        fields = ["due_at", "outcome", "cluster", "detail", "result"]
        read_only_fields = fields


class RunsSerializer(serializers.Serializer):
    results = RunSerializer(many=True)


class ScheduleSerializer(serializers.ModelSerializer):
    owner = serializers.CharField(source="owner.username")
    paused = serializers.BooleanField()
    last_run = RunSerializer(allow_null=True)

    class Meta:
        model = Schedule
        fields = [
            *("id", "name", "owner", "cron", "time_zone", "paused", "next_at", "created_at"),
            "last_run",
        ]
        read_only_fields = fields

    def to_representation(self, schedule: Schedule) -> dict[str, Any]:
        shown = super().to_representation(schedule)
        is_own = may_see_private(self.context["request"].user, schedule.owner_id)
        if shown["last_run"] and not is_own:
            shown["last_run"]["detail"] = None
        return shown


class MadeScheduleSerializer(ScheduleSerializer):
    notices = serializers.ListField(child=serializers.CharField())

    class Meta(ScheduleSerializer.Meta):
        fields = [*ScheduleSerializer.Meta.fields, "notices"]
