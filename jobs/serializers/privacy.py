from copy import copy
from typing import Any

from django.contrib.auth.models import AnonymousUser, User
from rest_framework import serializers

from clustermgr.accounts.permissions import may_see_private

_fields: dict[type, dict[str, serializers.Field]] = {}


class PrivateFieldsSerializer(serializers.ModelSerializer):
    """Shows `Meta.private` as null to all but the job's owner and administrators.

    Rows must have an `owner_id`, and those fields must allow null.
    """

    def get_fields(self) -> dict[str, serializers.Field]:
        # Building them from the model again would be a quarter of a short request's work.
        kind = type(self)
        if kind not in _fields:
            _fields[kind] = super().get_fields()
        return {name: copy(field) for name, field in _fields[kind].items()}

    def to_representation(self, instance: Any) -> dict[str, Any]:
        return self.shown_to(self.context["request"].user, instance)

    def shown_to(self, user: User | AnonymousUser, instance: Any) -> dict[str, Any]:
        shown = super().to_representation(instance)
        if not may_see_private(user, instance.owner_id):
            shown.update(dict.fromkeys(self.Meta.private))
        return shown
