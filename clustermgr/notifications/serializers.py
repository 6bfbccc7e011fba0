from typing import Annotated, Literal

from msgspec import Meta
from rest_framework import serializers

from clustermgr.core.specs import Strict
from clustermgr.notifications.models import Address, Message


class AddressSerializer(serializers.ModelSerializer):
    class Meta:
        model = Address
        fields = ["id", "label", "created_at"]
        read_only_fields = fields


class MessageSerializer(serializers.ModelSerializer):
    to = serializers.CharField(source="label")

    class Meta:
        model = Message
        fields = ["id", "to", "subject", "state", "problem", "tries", "created_at", "tried_at"]
        read_only_fields = fields


class PreferenceSerializer(serializers.Serializer):
    notify = serializers.ListField(
        child=serializers.CharField(), help_text="For job clusters that do not say."
    )
    services = serializers.ListField(
        child=serializers.CharField(), help_text="Those that this cluster sends to."
    )


class NewAddress(Strict):
    url: str


class NewPreference(Strict):
    notify: Annotated[list[Literal["start", "fail", "end"]], Meta(max_length=3)]
