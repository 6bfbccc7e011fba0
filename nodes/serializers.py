from typing import Annotated, Any

import msgspec
from msgspec import Meta
from rest_framework import serializers

from clustermgr.control.cards import Card, cards_of
from clustermgr.core import gpu_isolation
from clustermgr.core.abilities import TERMS
from clustermgr.core.messages import NodeFacts, NodeStatus, OutsideUse
from clustermgr.core.resources import Resources
from clustermgr.core.specs import MAX_MIB, MAX_SECONDS, Name, Seconds, Strict
from clustermgr.web.schema import struct_field
from nodes.conditions import condition
from nodes.models import Node, NodeLabel


class NodeColumnsSerializer(serializers.ModelSerializer):
    """What a list reads straight from the database."""

    label = serializers.CharField(source="label.name", allow_null=True)  # type: ignore[assignment]
    drained_by = serializers.CharField(source="drained_by.username", allow_null=True)
    outside = serializers.ListField(
        source="status_json.outside",
        child=struct_field(OutsideUse),
        allow_null=True,
        help_text="What is in use outside clustermgr, if anything.",
    )
    agent_version = serializers.CharField(source="facts_json.agent_version", allow_null=True)
    keeper_version = serializers.CharField(source="facts_json.keeper_version", allow_null=True)
    pool = serializers.BooleanField(source="facts_json.pool", allow_null=True)
    abilities = serializers.ListField(
        source="facts_json.abilities", child=serializers.CharField(), allow_null=True
    )

    address = serializers.CharField(source="facts_json.address", allow_null=True)
    attributes = serializers.DictField(source="facts_json.attributes", allow_null=True)
    cpus_used = serializers.FloatField(source="status_json.cpus_used", allow_null=True)
    memory_used_mib = serializers.IntegerField(
        source="status_json.memory_used_mib", allow_null=True
    )

    class Meta:
        model = Node
        fields = [
            *("name", "state", "state_since", "health_report", "label", "retired", "heard_at"),
            *("silent_since", "agent_version", "keeper_version", "pool", "abilities"),
            *("cpus", "memory_mib", "gpus", "booked_cpus", "booked_memory_mib", "booked_gpus"),
            *("container_count", "outside", "set_aside_until", "set_aside_reason"),
            *("drained_at", "drained_by", "drain_reason", "drain_deadline"),
            *("address", "attributes", "cpus_used", "memory_used_mib"),
        ]
        read_only_fields = fields


class NodeSerializer(NodeColumnsSerializer):
    # `with_words` and `add_cards` fill these in.
    condition = serializers.CharField(default="", help_text="Its state in plain words.")
    lacks = serializers.ListField(
        child=serializers.CharField(), default=list, help_text="What it cannot do until upgraded."
    )
    cards = serializers.ListField(child=struct_field(Card), default=list, help_text="Its GPUs.")
    gpu_isolation = serializers.CharField(
        default="", allow_null=True, help_text="Whether a job can get at others' GPUs, in words."
    )

    class Meta(NodeColumnsSerializer.Meta):
        fields = [
            *NodeColumnsSerializer.Meta.fields,
            "condition",
            "lacks",
            "cards",
            "gpu_isolation",
        ]


def with_words(node: dict[str, Any]) -> dict[str, Any]:
    silent, retired = bool(node["silent_since"]), node["retired"]
    facts = NodeFacts(
        agent_version="",
        boot_id="",
        capacity=Resources(),
        pool=bool(node["pool"]),
        abilities=node["abilities"] or [],
    )
    missing = facts.gains_by_upgrade if node["agent_version"] else ()
    return node | {
        "pool": facts.pool,
        "condition": condition(node["state"], silent=silent, retired=retired),
        "lacks": [TERMS[ability].deed for ability in missing],
        "cards": [],
        "gpu_isolation": "",
    }


def add_cards(rows: list[dict[str, Any]]) -> None:
    by_name = {row["name"]: row for row in rows if row["gpus"]}
    for node, cards in cards_of(Node.objects.filter(name__in=by_name)).items():
        isolation = gpu_isolation.summary(node.facts) if node.facts else ""
        by_name[node.name].update(cards=msgspec.to_builtins(cards), gpu_isolation=isolation)


class NodeDetailSerializer(NodeSerializer):
    facts = struct_field(NodeFacts, allow_null=True)
    status = struct_field(NodeStatus, allow_null=True)

    class Meta(NodeSerializer.Meta):
        fields = [*NodeSerializer.Meta.fields, "facts", "status"]


class NodeWithNoticeSerializer(NodeDetailSerializer):
    notice = serializers.CharField(help_text="What follows for it and its jobs.")

    class Meta(NodeDetailSerializer.Meta):
        fields = [*NodeDetailSerializer.Meta.fields, "notice"]


class LabelSerializer(serializers.ModelSerializer):
    node_count = serializers.IntegerField()

    class Meta:
        model = NodeLabel
        fields = ["name", "exclusive", "node_count"]
        read_only_fields = fields


class JoinCodeSerializer(serializers.Serializer):
    code = serializers.CharField(
        help_text="For `clustermgr agent --join`. It works until it expires."
    )
    expires_at = serializers.DateTimeField()


class NewJoinCode(Strict):
    expires_in_seconds: Seconds | None = None  # None: a day


class Resume(Strict):
    gpu: Annotated[int, Meta(ge=0)] | None = None  # None: the whole node


class Drain(Resume):
    reason: Annotated[str, Meta(max_length=1000)] = ""
    # After this long, what still runs there is requeued.
    deadline_seconds: Annotated[int, Meta(ge=0, le=MAX_SECONDS)] | None = None


class Labelling(Strict):
    label: Name | None


class Size(Strict):
    cpus: Annotated[int, Meta(ge=0, le=10**6)]
    memory_mib: Annotated[int, Meta(ge=0, le=MAX_MIB)]
    gpus: Annotated[int, Meta(ge=0, le=10**6)]


class Resizing(Strict):
    size: Size | None


class NewLabel(Strict):
    name: Name
    exclusive: bool = True


class LabelChange(Strict):
    exclusive: bool
