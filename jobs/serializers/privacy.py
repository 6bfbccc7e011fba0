from typing import Any

from rest_framework import serializers

from clustermgr.accounts.permissions import may_see_private


class PrivateFieldsSerializer(serializers.ModelSerializer):
    """Shows `Meta.private` as null to all but the job's owner and administrators.

    Rows must have an `owner_id`, and those fields must allow null.
    """

    def to_representation(self, instance: Any) -> dict[str, Any]:
        shown = super().to_representation(instance)
        if not may_see_private(self.context["request"].user, instance.owner_id):
            shown.update(dict.fromkeys(self.Meta.private))  # type: ignore[attr-defined]
        return shown
