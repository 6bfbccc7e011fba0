"""Who may call what. Rights over one job or queue are checked by the logic that changes it."""

from typing import TYPE_CHECKING, cast

from django.conf import settings
from django.contrib.auth.models import AnonymousUser, User
from django.http import HttpRequest
from rest_framework.permissions import SAFE_METHODS, BasePermission

from clustermgr.accounts.models import Token
from clustermgr.core.errors import Forbidden

if TYPE_CHECKING:
    from rest_framework.request import Request
    from rest_framework.views import APIView


def is_administrator(user: User | AnonymousUser) -> bool:
    return user.is_active and user.is_superuser


def as_job(user: User) -> User:
    """The user as their running job acts for them: with no rights but those over their own jobs."""
    user.is_superuser = user.is_staff = False
    user.is_job = True  # type: ignore[attr-defined]
    return user


def is_job(user: User | AnonymousUser) -> bool:
    return getattr(user, "is_job", False)


def may_see_private(user: User | AnonymousUser, owner_id: int) -> bool:
    """Commands, environments, sweep values, diagnostics, files and output are private."""
    return user.pk == owner_id or is_administrator(user)


def require_administrator(user: User | AnonymousUser, deed: str) -> None:
    if not is_administrator(user):
        raise Forbidden(f"Only an administrator may {deed}.")


def require_private(user: User | AnonymousUser, owner_id: int, what: str) -> None:
    if not may_see_private(user, owner_id):
        raise Forbidden(f"Only its owner and administrators may see {what}.")


def caller(request: HttpRequest) -> User:
    """The user of a request to a page or an endpoint that lets in only users."""
    return cast(User, request.user)


class IsUser(BasePermission):
    """The default: a login or a user's token, which must not be read-only for a write."""

    def has_permission(self, request: "Request", view: "APIView") -> bool:
        token = request.auth
        if isinstance(token, Token):
            if token.kind != Token.Kind.USER:
                raise Forbidden(f"This is a {token.kind} token. Use a user's token here.")
            if token.read_only and request.method not in SAFE_METHODS:
                raise Forbidden("This token is read-only. Use one that may write.")
        return request.user.is_authenticated


class IsUserOrPublicRead(IsUser):
    """For lists and summaries, which CLUSTERMGR_PUBLIC_READ opens to callers with no token."""

    def has_permission(self, request: "Request", view: "APIView") -> bool:
        is_open = settings.PUBLIC_READ and request.method in SAFE_METHODS
        return super().has_permission(request, view) or is_open


class IsAdministrator(IsUser):
    message = "Only an administrator may do this."

    def has_permission(self, request: "Request", view: "APIView") -> bool:
        return super().has_permission(request, view) and is_administrator(request.user)


class HasNodeToken(BasePermission):
    kind = Token.Kind.NODE
    message = "This needs a node's token."

    def has_permission(self, request: "Request", view: "APIView") -> bool:
        return isinstance(request.auth, Token) and request.auth.kind == self.kind


class HasJoinToken(HasNodeToken):
    kind = Token.Kind.JOIN
    message = "This needs a join code. `clustermgr nodes add` prints one."


class AdministratorsWrite(IsUserOrPublicRead):
    message = IsAdministrator.message

    def has_permission(self, request: "Request", view: "APIView") -> bool:
        may_call = super().has_permission(request, view)
        return may_call and (request.method in SAFE_METHODS or is_administrator(request.user))
