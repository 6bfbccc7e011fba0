from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from clustermgr.core.ids import YarnId, job_id
from clustermgr.core.states import Status, Stream
from jobs.models import Application, Attempt, Container, Stop
from jobs.serializers.privacy import PrivateFieldsSerializer

STUCK = "Its waiting jobs cannot start, as a job that they wait for has failed or was removed."
STATUSES = [status.value for status in Status]


@extend_schema_field({"type": ["array", "null"], "items": {"type": "string"}})
class NotesField(serializers.ReadOnlyField):
    """What the owner should know, even of a job that succeeded."""

    def get_attribute(self, row: Application | Container) -> list[str]:
        return row.notes or []


class ApplicationSerializer(PrivateFieldsSerializer):
    """One job. Others than its owner see null for `values`, `diagnostics` and `notes`."""

    id = serializers.CharField(source="job_id")
    yarn_id = serializers.SerializerMethodField()
    cluster = serializers.IntegerField(source="cluster_id")
    name = serializers.CharField()
    owner = serializers.CharField(source="owner_name")
    submitted_at = serializers.DateTimeField()
    status = serializers.ChoiceField(STATUSES)
    values = serializers.SerializerMethodField(help_text="Its sweep values.")
    diagnostics = serializers.CharField(allow_null=True)
    node = serializers.CharField(allow_null=True, help_text="Where it runs or last ran.")
    run_seconds = serializers.FloatField(
        source="run_time", allow_null=True, help_text="Of its latest attempt, so far."
    )
    notes = NotesField()

    queue = serializers.CharField(source="group.queue.path")
    priority = serializers.IntegerField(source="group.priority")
    cpus = serializers.IntegerField(source="group.needs.cpus")
    memory_mib = serializers.IntegerField(source="group.memory_mib", help_text="What it books.")
    gpus = serializers.IntegerField(source="group.needs.gpus")
    nodes = serializers.IntegerField(source="group.needs.nodes")
    time_limit_seconds = serializers.IntegerField(
        source="group.needs.time_limit_seconds", allow_null=True
    )
    interactive = serializers.BooleanField(source="group.needs.interactive")
    idle_seconds = serializers.IntegerField(source="group.needs.idle_seconds", allow_null=True)
    gpu_share_mib = serializers.IntegerField(source="group.needs.gpu_share_mib", allow_null=True)
    gpu_model = serializers.CharField(source="group.needs.gpu_model", allow_null=True)
    preemptible = serializers.BooleanField(source="group.needs.preemptible")
    uses = serializers.SerializerMethodField(help_text="How many it takes of each shared limit.")

    class Meta:
        model = Application
        fields = [
            *("id", "yarn_id", "cluster", "index", "name", "owner", "values", "status", "state"),
            *("state_since", "hold_code", "diagnostics", "attempt_count", "retries_used", "node"),
            *("queue", "priority", "cpus", "memory_mib", "gpus", "nodes", "time_limit_seconds"),
            *("submitted_at", "started_at", "ended_at", "ending", "exit_code", "signal"),
            *("run_seconds", "peak_memory_mib", "notes", "not_before"),
            *("interactive", "idle_seconds", "preemptible", "uses"),
            *("gpu_share_mib", "gpu_model", "peak_gpu_memory_mib"),
        ]
        read_only_fields = fields
        extra_kwargs = {"ending": {"allow_blank": True}}
        private = ["values", "diagnostics", "notes"]

    def get_yarn_id(self, job: Application) -> str:
        return str(YarnId(self.context["stamp"], job.pk))

    def get_uses(self, job: Application) -> dict[str, int]:
        return dict(job.group.needs.uses)

    def get_values(self, job: Any) -> dict[str, str] | None:
        pairs = zip(job.variables, job.values or (), strict=False)
        return {name: value for name, value in pairs if not name.startswith("_")}


class OneApplicationSerializer(ApplicationSerializer):
    stuck = serializers.BooleanField(help_text=STUCK)

    class Meta(ApplicationSerializer.Meta):
        fields = [*ApplicationSerializer.Meta.fields, "stuck"]


class AttemptSerializer(PrivateFieldsSerializer):
    """One run of a job. Others than its owner see null for `stop_reason` and `diagnostics`."""

    id = serializers.SerializerMethodField()
    job = serializers.SerializerMethodField()
    state = serializers.CharField()
    stop = serializers.SerializerMethodField(help_text="Why it was asked to stop, if it was.")
    stop_reason = serializers.CharField(allow_null=True)
    diagnostics = serializers.CharField(allow_null=True)

    class Meta:
        model = Attempt
        fields = [
            *("id", "job", "number", "state", "placed_at", "started_at", "ended_at", "ending"),
            *("succeeded", "stop", "stop_reason", "diagnostics"),
        ]
        read_only_fields = fields
        extra_kwargs = {"ending": {"allow_blank": True}}
        private = ["stop_reason", "diagnostics"]

    def get_id(self, attempt: Attempt) -> str:
        return str(YarnId(self.context["stamp"], attempt.application_id, attempt.number))

    def get_job(self, attempt: Any) -> str:
        return job_id(attempt.cluster_id, attempt.index)

    def get_stop(self, attempt: Attempt) -> str | None:
        return Stop(attempt.stop).name.lower() if attempt.stop else None


class ContainerSerializer(PrivateFieldsSerializer):
    """One process tree on one node. Others than its owner see null for `message` and `notes`."""

    id = serializers.SerializerMethodField()
    job = serializers.SerializerMethodField()
    attempt = serializers.IntegerField(source="attempt_number")
    node = serializers.CharField(source="node_name")
    state = serializers.CharField()
    message = serializers.CharField(allow_null=True)
    notes = NotesField()

    class Meta:
        model = Container
        fields = [
            *("id", "job", "attempt", "rank", "node", "machine", "state", "standby"),
            *("cpus", "memory_mib", "gpus", "gpu_indexes", "started_at", "ended_at", "ending"),
            *("exit_code", "signal", "cpu_seconds", "peak_memory_mib", "message"),
            *("stdout_bytes", "stderr_bytes", "notes", "gpu_share_mib"),
        ]
        read_only_fields = fields
        extra_kwargs = {"ending": {"allow_blank": True}}
        private = ["message", "notes"]

    def get_id(self, container: Any) -> str:
        numbers = (container.application_id, container.attempt_number, container.rank + 1)
        return str(YarnId(self.context["stamp"], *numbers))

    def get_job(self, container: Any) -> str:
        return job_id(container.cluster_id, container.index)


class PieceSerializer(serializers.Serializer):
    stream = serializers.ChoiceField([stream.value for stream in Stream])
    data = serializers.CharField(help_text="Bytes, in base64.")  # type: ignore[assignment]
    offset = serializers.IntegerField(
        help_text="Beyond what was asked, if the middle was not kept."
    )
    next_offset = serializers.IntegerField()
    complete = serializers.BooleanField(help_text="This attempt will add nothing to the stream.")


class OutputSerializer(serializers.Serializer):
    status = serializers.ChoiceField(STATUSES)
    attempt = serializers.IntegerField(allow_null=True, help_text="Null until it is placed.")
    attempt_count = serializers.IntegerField()
    notes = serializers.ListField(child=serializers.CharField())
    stuck = serializers.BooleanField(help_text=STUCK)
    pieces = PieceSerializer(many=True)
