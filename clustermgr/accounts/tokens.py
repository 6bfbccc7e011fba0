"""Issuing, finding and revoking tokens. A secret is shown once; only its hash is kept."""

import hashlib
import secrets
from datetime import datetime, timedelta
from typing import NamedTuple

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.utils import timezone

from clustermgr.accounts.models import Token
from clustermgr.core.errors import Refused
from clustermgr.core.join import JoinCode
from clustermgr.web.queries import Argument, Compiled

# Writing the time of every use would put a commit into every request.
USE_NOTED_EVERY = timedelta(minutes=10)
JOIN_LIFETIME = timedelta(hours=24)

_BY_DIGEST = Compiled(Token.objects.select_related("user__unix").filter(digest=Argument("digest")))


class Issued(NamedTuple):
    token: Token
    secret: str

    @property
    def code(self) -> str:
        """The secret with the server's address and pin, for `agent --join` or `login`."""
        return JoinCode(settings.SERVER_URL, self.secret, settings.CERTIFICATE_PIN).encode()


def issue(
    kind: Token.Kind = Token.Kind.USER,
    user: User | None = None,
    *,
    name: str = "",
    read_only: bool = False,
    lifetime: timedelta | None = None,
    ends_by: datetime | None = None,
) -> Issued:
    ends = (timezone.now() + lifetime if lifetime else None, ends_by)
    secret = f"cm_{secrets.token_urlsafe(24)}"
    token = Token.objects.create(
        kind=kind,
        user=user,
        name=name,
        digest=digest_of(secret),
        read_only=read_only,
        expires_at=min(filter(None, ends), default=None),
    )
    return Issued(token, secret)


def live() -> QuerySet[Token]:
    """The tokens that are neither revoked nor expired."""
    unexpired = Q(expires_at=None) | Q(expires_at__gt=timezone.now())
    return Token.objects.filter(unexpired, revoked_at=None)


def find(secret: str) -> Token | None:
    """The token behind a secret, with its user, if it may still be used."""
    token = _BY_DIGEST.first(digest=digest_of(secret))
    if token is None or not is_usable(token):
        return None
    _note_use(token, timezone.now())
    return token


def is_usable(token: Token) -> bool:
    return not (token.has_expired or token.revoked_at or (token.user and not token.user.is_active))


def require_new_name(user: User, name: str) -> None:
    """For forms, which a reload sends again. Call it in the transaction that issues the token."""
    User.objects.select_for_update(no_key=True).get(pk=user.pk)
    if live().filter(kind=Token.Kind.USER, user=user, name=name).exists():
        raise Refused(
            f'{user} already has a token named "{name}", so no second one was made. '
            "Choose another name, or revoke that one if its secret is lost.",
            field="name",
        )


def revoke(token: Token) -> bool:
    """Return False if it was revoked already, so that only one caller spends a one-time token."""
    return bool(
        Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now())
    )


def _note_use(token: Token, now: datetime) -> None:
    # A node's row already says when it was last heard.
    if token.kind == Token.Kind.NODE:
        return
    if token.last_used_at is None or now - token.last_used_at > USE_NOTED_EVERY:
        Token.objects.filter(pk=token.pk).update(last_used_at=now)


def digest_of(secret: str) -> str:
    # Secrets are 192 random bits, so a slow, salted hash would add nothing.
    return hashlib.sha256(secret.encode()).hexdigest()
