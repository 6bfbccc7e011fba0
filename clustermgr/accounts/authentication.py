"""How an endpoint learns who is calling."""

import base64

from django.contrib.auth.models import AnonymousUser, User
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.request import Request

from clustermgr.accounts import tokens
from clustermgr.accounts.models import Token


def secret_in(authorization: str) -> str | None:
    """A Bearer token, or the password of HTTP Basic."""
    scheme, _, credentials = authorization.partition(" ")
    match scheme.lower():
        case "bearer":
            return credentials.strip()
        case "basic":
            try:
                return base64.b64decode(credentials).partition(b":")[2].decode()
            except ValueError:
                return ""
    return None


class TokenAuthentication(BaseAuthentication):
    """Sets `request.auth` to the Token. Only a user's own token also sets `request.user`."""

    def authenticate(self, request: Request) -> tuple[User | AnonymousUser, Token] | None:
        secret = secret_in(request.META.get("HTTP_AUTHORIZATION", ""))
        if secret is None:
            return None
        if not secret:
            raise AuthenticationFailed(
                "The token is empty. With HTTP Basic it is the password, as in `curl -u :TOKEN`."
            )
        token = tokens.find(secret)
        if token is None:
            raise AuthenticationFailed(
                "This token is unknown, expired or revoked, or its user is disabled. "
                "Make a new one on your account page, or ask an administrator."
            )
        user = token.user if token.kind == Token.Kind.USER else None
        return user or AnonymousUser(), token

    def authenticate_header(self, request: Request) -> str:
        # Not Basic: a browser would remember the token and send it with other sites' requests.
        return 'Bearer realm="clustermgr"'
