from datetime import datetime
from typing import Annotated, TypedDict

from django.contrib.auth.models import User
from msgspec import UNSET, Meta, UnsetType
from rest_framework import serializers

from clustermgr.accounts.models import Token
from clustermgr.accounts.permissions import may_see_private
from clustermgr.accounts.users import Invitation
from clustermgr.control import cautions, people
from clustermgr.core.specs import Name, Seconds, Strict

Text = Annotated[str, Meta(max_length=255)]
Password = Annotated[str, Meta(max_length=1000)]
Groups = Annotated[
    list[Annotated[str, Meta(pattern=r"^[^\s,\x00]{1,150}$")]],
    Meta(max_length=100, description="A user's first is their primary one. A new one is made."),
]
_WARNINGS = "What may not be as it was meant, such as why their jobs may find no node."


class OwnCaps(TypedDict):
    max: dict[str, int]
    max_until: datetime | None


class UserSerializer(serializers.ModelSerializer):
    unix_account = serializers.CharField(source="unix.account", allow_null=True)
    admin = serializers.BooleanField(source="is_superuser")
    active = serializers.BooleanField(source="is_active")
    groups = serializers.SlugRelatedField[User](slug_field="name", many=True, read_only=True)
    joined_at = serializers.DateTimeField(source="date_joined")
    own_caps = serializers.SerializerMethodField(help_text="Only they and administrators see it.")

    class Meta:
        model = User
        fields = ["username", "unix_account", "admin", "active", "groups", "joined_at", "own_caps"]

    def get_own_caps(self, user: User) -> OwnCaps | None:
        may_see = may_see_private(self.context["request"].user, user.pk)
        found = may_see and getattr(user, "has_own_caps", True) and people.exception_of(user)
        return {"max": found.caps, "max_until": found.until} if found else None


class ChangedUserSerializer(UserSerializer):
    warnings = serializers.SerializerMethodField(help_text=_WARNINGS)
    said = serializers.SerializerMethodField(help_text="What now holds of their caps.")

    class Meta(UserSerializer.Meta):
        fields = [*UserSerializer.Meta.fields, "warnings", "said"]

    def get_said(self, user: User) -> list[str]:
        return self.context["said"]

    def get_warnings(self, user: User) -> list[str]:
        return [*cautions.about_user(user), *self.context["warnings"]]


class InvitationSerializer(serializers.Serializer):
    user = UserSerializer()
    link = serializers.CharField(help_text="Logs a browser in, once.")
    code = serializers.CharField(help_text="Works once with `clustermgr login`.")
    expires_at = serializers.DateTimeField()
    warnings = serializers.SerializerMethodField(help_text=_WARNINGS)

    def get_warnings(self, invitation: Invitation) -> list[str]:
        return [*cautions.about_user(invitation.user), *self.context["warnings"]]


class TokenSerializer(serializers.ModelSerializer):
    user = serializers.CharField(source="user.username")

    class Meta:
        model = Token
        fields = ["id", "name", "user", "read_only", "created_at", "expires_at", "last_used_at"]
        read_only_fields = fields


class IssuedTokenSerializer(TokenSerializer):
    token = serializers.SerializerMethodField(help_text="The secret. It is never shown again.")

    class Meta(TokenSerializer.Meta):
        fields = [*TokenSerializer.Meta.fields, "token"]

    def get_token(self, token: Token) -> str:
        return self.context["secret"]


class NewUser(Strict):
    username: Annotated[str, Meta(min_length=1, max_length=150)]
    unix_account: Name | None = None
    admin: bool = False
    groups: Groups = []


class UserChange(Strict):
    unix_account: Name | UnsetType | None = UNSET
    admin: bool | UnsetType = UNSET
    groups: Groups | UnsetType = UNSET
    join_groups: Groups = []
    leave_groups: Groups = []
    # Their own caps, in place of the queues' of that kind. They are merged by key.
    max: Annotated[dict[Name, int | None], Meta(max_length=10)] | UnsetType | None = UNSET
    max_until: Annotated[datetime, Meta(tz=True)] | UnsetType | None = UNSET


class PasswordChange(Strict, kw_only=True):
    current_password: Password = ""  # a user who was invited has none yet
    new_password: Password


class NewToken(Strict):
    name: Text = ""
    read_only: bool = False
    expires_in_seconds: Seconds | None = None


class Login(Strict):
    """A user name and password; or neither, with an invitation's secret sent as the token."""

    username: Annotated[str, Meta(max_length=150)] = ""
    password: Password = ""
    name: Text = "clustermgr login"
