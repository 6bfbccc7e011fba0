from rest_framework import serializers

from clustermgr.core.resources import Resources
from clustermgr.web.schema import struct_field
from scheduler.queue_report import QueueReport

_INHERITED = "As it holds here, whichever queue above states it."


class PartitionShareSerializer(serializers.Serializer):
    guarantee = struct_field(Resources)
    maximum = struct_field(Resources)
    guarantee_fraction = serializers.FloatField(source="fraction")
    maximum_fraction = serializers.FloatField()


class QueueUserSerializer(serializers.Serializer):
    name = serializers.CharField()
    used = struct_field(Resources, source="held")
    limit = struct_field(Resources, allow_null=True)
    limit_text = serializers.CharField(
        allow_null=True, help_text="What holds this user to less than the queue's maximum."
    )
    running = serializers.IntegerField()
    waiting = serializers.IntegerField()


class QueueSerializer(serializers.Serializer):
    """Shows a `QueueReport`."""

    path = serializers.CharField()
    name = serializers.CharField(source="queue.name")
    scheduler = serializers.SerializerMethodField()
    state = serializers.ChoiceField(["RUNNING", "DRAINING", "STOPPED"])
    is_leaf = serializers.BooleanField()
    retired = serializers.BooleanField(source="queue.retired")
    on_demand = serializers.BooleanField(source="queue.on_demand")
    ordering = serializers.CharField(source="config.ordering")
    weight = serializers.FloatField(source="config.weight", help_text="Under the fair scheduler.")
    max_running = serializers.IntegerField(source="config.max_running", allow_null=True)
    minimum = struct_field(Resources, source="config.minimum")
    guarantee = struct_field(Resources)
    guarantee_fraction = serializers.FloatField(help_text="Of all the nodes.")
    maximum = struct_field(Resources)
    fair_share = struct_field(Resources, allow_null=True)
    fair_fraction = serializers.FloatField(allow_null=True)
    steady_fair_share = struct_field(Resources, allow_null=True)
    steady_fair_fraction = serializers.FloatField(allow_null=True)
    user_rule = serializers.CharField(allow_null=True, help_text="What one user may have.")
    shares = serializers.DictField(
        child=PartitionShareSerializer(), help_text='By node label. "" is the unlabelled nodes.'
    )
    used = struct_field(Resources, source="held")
    out_of_service = struct_field(
        Resources, help_text="The part of `used` that is on unhealthy, stopped or lost nodes."
    )
    pending = struct_field(Resources)
    running = serializers.IntegerField(help_text="Jobs, here and below.")
    waiting = serializers.IntegerField(help_text="Jobs that wait for room, here and below.")
    reasons = serializers.DictField(
        child=serializers.IntegerField(), help_text="Waiting jobs, by the code of their reason."
    )
    is_default = serializers.SerializerMethodField(help_text="For the caller's jobs.")
    max_time_seconds = serializers.SerializerMethodField(help_text=_INHERITED)
    default_time_seconds = serializers.SerializerMethodField(help_text=_INHERITED)
    default_memory_mib = serializers.SerializerMethodField(help_text=_INHERITED)
    default_label = serializers.SerializerMethodField(help_text=_INHERITED)
    users = QueueUserSerializer(source="user_list", many=True)

    def get_scheduler(self, _: object) -> str:
        return self.context["report"].kind

    def get_is_default(self, shown: QueueReport) -> bool:
        return shown.path == self.context["default"]

    def get_max_time_seconds(self, shown: QueueReport) -> int | None:
        return self.context["report"].tree.max_time_seconds(shown.queue)

    def get_default_time_seconds(self, shown: QueueReport) -> int | None:
        return self.context["report"].tree.default_time_seconds(shown.queue)

    def get_default_memory_mib(self, shown: QueueReport) -> int:
        return self.context["report"].tree.default_memory_mib(shown.queue)

    def get_default_label(self, shown: QueueReport) -> str | None:
        return self.context["report"].tree.default_label(shown.queue)


class DryRunQuery(serializers.Serializer):
    dry_run = serializers.BooleanField(default=False, help_text="Only say what would change.")


class RulesQuery(serializers.Serializer):
    user = serializers.CharField(required=False, help_text="Another user, for administrators.")
