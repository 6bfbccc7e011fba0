from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from clustermgr.core.specs import Transfer
from clustermgr.core.states import Status
from jobs.models import Dependency, Event, JobCluster, Result
from jobs.serializers.applications import STUCK
from jobs.serializers.privacy import PrivateFieldsSerializer


@extend_schema_field(
    {
        "type": "object",
        "properties": {status.value: {"type": "integer"} for status in Status},
        "required": [status.value for status in Status],
    }
)
class CountsField(serializers.ReadOnlyField):
    pass


class DependencySerializer(serializers.Serializer):
    cluster = serializers.IntegerField(source="on_id")
    first = serializers.IntegerField(allow_null=True, help_text="Null: all of its jobs.")
    last = serializers.IntegerField(allow_null=True)
    needs_success = serializers.BooleanField()
    until = serializers.ChoiceField(["success", "end", "failure", "each"])

    def to_representation(self, columns: dict[str, Any]) -> dict[str, Any]:
        return super().to_representation(Dependency(**columns))


class JobClusterSerializer(PrivateFieldsSerializer):
    """One submission. Others than its owner see null for `command`."""

    owner = serializers.CharField(source="owner_name")
    queue = serializers.CharField(source="queue_path")
    queues = serializers.ListField(child=serializers.CharField(), help_text="That hold its jobs.")
    counts = CountsField(source="status_counts")
    command = serializers.ListField(child=serializers.CharField(), allow_null=True)
    transfer = serializers.ChoiceField([kind.value for kind in Transfer])
    dependencies = DependencySerializer(source="waits_for", many=True)

    class Meta:
        model = JobCluster
        fields = [
            *("id", "name", "owner", "queue", "application_type", "tags", "size", "counts"),
            *("last_event", "submitted_at", "ended_at", "command", "variables", "transfer"),
            *("max_running", "blocked", "dependencies", "queues", "has_notes", "has_results"),
            *("awaits_inputs", "is_dag"),
        ]
        read_only_fields = fields
        private = ["command"]


class OneJobClusterSerializer(JobClusterSerializer):
    stuck = serializers.BooleanField(help_text=STUCK)

    class Meta(JobClusterSerializer.Meta):
        fields = [*JobClusterSerializer.Meta.fields, "stuck"]


class SubmittedSerializer(OneJobClusterSerializer):
    notices = serializers.ListField(child=serializers.CharField())

    class Meta(OneJobClusterSerializer.Meta):
        fields = [*OneJobClusterSerializer.Meta.fields, "notices"]


class EventSerializer(serializers.ModelSerializer):
    cluster = serializers.IntegerField(source="cluster_id")
    detail = serializers.DictField(
        help_text="Any of actor, reason, attempt, node, ending, exit_code, signal, cpu_seconds, "
        "peak_memory_mib, results, notes, and, if the jobs are now held, hold_code and "
        "hold_subcode. The reason and the notes are private."
    )

    class Meta:
        model = Event
        fields = ["id", "cluster", "number", "type", "first", "last", "at", "state", "detail"]
        read_only_fields = fields


class EventsSerializer(serializers.Serializer):
    """The next events, and how the job cluster stood after its last one."""

    results = EventSerializer(many=True)
    last_event = serializers.IntegerField()
    counts = CountsField()
    stuck = serializers.BooleanField(help_text=STUCK)


class ResultSerializer(serializers.ModelSerializer):
    index = serializers.IntegerField(source="container.attempt.application.index")
    attempt = serializers.IntegerField(source="container.attempt.number")
    digest = serializers.CharField(source="file_id", allow_null=True, help_text="Null: a folder.")
    size = serializers.IntegerField(source="file.size", allow_null=True)

    class Meta:
        model = Result
        fields = ["id", "index", "attempt", "path", "digest", "size", "executable"]
        read_only_fields = fields


class ResultsSerializer(serializers.Serializer):
    results = ResultSerializer(many=True)


class TimelineSerializer(serializers.Serializer):
    results = EventSerializer(many=True)


class PathsSerializer(serializers.Serializer):
    paths = serializers.ListField(child=serializers.CharField())
