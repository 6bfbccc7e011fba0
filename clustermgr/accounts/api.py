from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth import authenticate, password_validation
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from msgspec import UNSET
from rest_framework.decorators import action
from rest_framework.exceptions import AuthenticationFailed, Throttled
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.permissions import SAFE_METHODS, AllowAny
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts import audit, serializers, throttle, tokens, users
from clustermgr.accounts.authentication import TokenAuthentication
from clustermgr.accounts.filters import TokenFilter, UserFilter
from clustermgr.accounts.models import Token
from clustermgr.accounts.permissions import IsAdministrator, IsUser, caller, is_administrator
from clustermgr.control import people
from clustermgr.core.errors import BadInput, Forbidden, NotFound
from clustermgr.web.api import ME, ApiViewSet, body


class UserViewSet(ListModelMixin, RetrieveModelMixin, ApiViewSet):
    """Users. The name `me` stands for the caller."""

    queryset = people.noting_own_caps(
        User.objects.select_related("unix").prefetch_related("groups")
    )
    serializer_class = serializers.UserSerializer
    filterset_class = UserFilter
    lookup_field = ordering = "username"

    def get_permissions(self) -> Any:
        is_own = self.request.method in SAFE_METHODS or self.action == "password"
        return [IsUser() if is_own else IsAdministrator()]

    def get_object(self) -> User:
        name = self.kwargs["username"]
        return caller(self.request) if name == ME else users.find(name)

    @extend_schema(request=serializers.NewUser, responses={201: serializers.InvitationSerializer})
    @transaction.atomic
    def create(self, request: Request) -> Response:
        """Add a user, and return their invitation."""
        new = body(request, serializers.NewUser)
        user = users.add(new.username, account=new.unix_account, administrator=new.admin)
        warnings = people.change_groups(user, new.groups, ())
        audit.record(caller(request), user, None, users.describe(user))
        return _invitation(request, user, warnings)

    @extend_schema(request=serializers.UserChange, responses=serializers.ChangedUserSerializer)
    def partial_update(self, request: Request, username: str) -> Response:
        """Change a user's Unix account, groups, own caps, or whether they are an administrator."""
        user, change = self.get_object(), body(request, serializers.UserChange)
        with audit.changing(caller(request), user, users.describe):
            if change.unix_account is not UNSET:
                users.set_account(user, change.unix_account)
            if change.admin is not UNSET:
                users.set_administrator(user, change.admin)
            if change.groups is not UNSET:
                users.set_groups(user, change.groups, create=True)
            warnings = people.change_groups(user, change.join_groups, change.leave_groups)
            said = people.change_caps(user, caller(request), change.max, change.max_until)
        context = {"request": request, "said": said, "warnings": warnings}
        return Response(serializers.ChangedUserSerializer(user, context=context).data)

    @extend_schema(request=None, responses={201: serializers.InvitationSerializer})
    @action(["POST"], detail=True)
    def invite(self, request: Request, username: str) -> Response:
        """Make a new invitation, which ends the older ones. It also resets a lost password."""
        return _invitation(request, self.get_object())

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def disable(self, request: Request, username: str) -> Response:
        """End a user's tokens, logins and password at once. Their jobs run on."""
        user = self.get_object()
        with audit.changing(caller(request), user, users.describe):
            users.disable(user)
        return Response(self.get_serializer(user).data)

    @extend_schema(request=None, responses={201: serializers.InvitationSerializer})
    @action(["POST"], detail=True)
    def enable(self, request: Request, username: str) -> Response:
        """Let a disabled user back in, by a new invitation."""
        user = self.get_object()
        with audit.changing(caller(request), user, users.describe):
            users.enable(user)
        return _invitation(request, user)

    @extend_schema(request=serializers.PasswordChange, responses={204: None})
    @action(["POST"], detail=False, url_path=f"{ME}/password")
    def password(self, request: Request) -> Response:
        """Set the caller's password, which ends their invitations and logins in browsers."""
        user, change = caller(request), body(request, serializers.PasswordChange)
        if user.has_usable_password() and not _user_with(
            request, user.username, change.current_password
        ):
            raise Forbidden("That is not your current password.", field="current_password")
        try:
            password_validation.validate_password(change.new_password, user)
        except ValidationError as error:
            raise BadInput(" ".join(error.messages), field="new_password") from None
        user.set_password(change.new_password)
        user.save(update_fields=["password"])
        return Response(status=204)


def _invitation(request: Request, user: User, warnings: Sequence[str] = ()) -> Response:
    invitation = users.invite(user, caller(request))
    context = {"request": request, "warnings": warnings}
    return Response(serializers.InvitationSerializer(invitation, context=context).data, status=201)


class TokenViewSet(ListModelMixin, ApiViewSet):
    """The caller's live tokens. An administrator sees and revokes everyone's."""

    queryset = Token.objects.none()
    serializer_class = serializers.TokenSerializer
    filterset_class = TokenFilter
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[Token]:
        live = tokens.live().filter(kind=Token.Kind.USER).select_related("user")
        user = self.request.user
        return live if is_administrator(user) else live.filter(user=user.pk)

    @extend_schema(request=serializers.NewToken, responses={201: serializers.IssuedTokenSerializer})
    def create(self, request: Request) -> Response:
        """Make a token for the caller. It expires no later than the token that made it."""
        new = body(request, serializers.NewToken)
        lifetime = timedelta(seconds=new.expires_in_seconds) if new.expires_in_seconds else None
        return _issued(
            tokens.issue(
                user=caller(request),
                name=new.name,
                read_only=new.read_only,
                lifetime=lifetime,
                ends_by=request.auth.expires_at if isinstance(request.auth, Token) else None,
            )
        )

    def destroy(self, request: Request, pk: str) -> Response:
        """Revoke a token."""
        token = self.get_queryset().filter(pk=pk).first()
        if token is None:
            raise NotFound(f"You have no token {pk}. `clustermgr tokens` lists them.")
        if tokens.revoke(token) and token.user != request.user:
            audit.record(caller(request), token, {"revoked": False}, {"revoked": True})
        return Response(status=204)


class LoginViewSet(ApiViewSet):
    authentication_classes = [TokenAuthentication]
    permission_classes = [AllowAny]  # the body holds the credentials

    @extend_schema(request=serializers.Login, responses={201: serializers.IssuedTokenSerializer})
    def create(self, request: Request) -> Response:
        """Trade a password, or an invitation's one-time secret, for a token."""
        login, link = body(request, serializers.Login), request.auth
        if isinstance(link, Token) and link.kind == Token.Kind.LINK:
            user = link.user if tokens.revoke(link) else None
        elif login.username:
            user = _user_with(request, login.username, login.password)
        else:
            raise AuthenticationFailed("Send a user name and password, or an invitation.")
        if user is None:
            also = f" For {settings.OIDC.host}, use `login --browser`." if settings.OIDC else ""
            raise AuthenticationFailed(f"The user name or password is wrong.{also}")
        return _issued(tokens.issue(user=user, name=login.name))


def _user_with(request: Request, username: str, password: str) -> User | None:
    source = (username, request.META.get("REMOTE_ADDR", ""))
    if not throttle.may_try(*source):
        raise Throttled(detail=throttle.REFUSAL)
    user = authenticate(request._request, username=username, password=password)
    if user:
        throttle.succeeded(*source)
    return user


def _issued(issued: tokens.Issued) -> Response:
    shown = serializers.IssuedTokenSerializer(issued.token, context={"secret": issued.secret})
    return Response(shown.data, status=201, headers={"Cache-Control": "no-store"})
