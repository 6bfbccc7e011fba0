"""What `clustermgr up` needs from accounts before anyone can log in."""

from django.contrib.auth.models import User
from django.db import transaction

from clustermgr.accounts import tokens, users
from clustermgr.accounts.models import Token, UnixIdentity

JOIN_NAME = "local agent"
LINK_NAME = "clustermgr up link"


@transaction.atomic
def first_administrator(account: str) -> User:
    """The user behind the Unix account that runs `up`, made an administrator if new."""
    if identity := UnixIdentity.objects.filter(account=account).first():
        return identity.user
    # `createsuperuser` may have made the user already.
    user = User.objects.filter(username=account, is_superuser=True, unix=None).first()
    if user is None:
        user = User.objects.create_superuser(_free_name(account))
    UnixIdentity.objects.create(user=user, account=account)
    return user


def client_token(user: User, current: str | None = None) -> str:
    """The secret for client.toml: the one it holds if that still works, or a new one."""
    token = tokens.find(current) if current else None
    if current and token and token.kind == Token.Kind.USER and token.user == user:
        return current
    return tokens.issue(user=user, name="clustermgr up").secret


def join_token() -> str:
    return tokens.issue(Token.Kind.JOIN, name=JOIN_NAME, lifetime=tokens.JOIN_LIFETIME).secret


def login_path(user: User) -> str:
    """A one-time link, to be put after the server's address."""
    return users.link_path(users.one_time_secret(user, LINK_NAME).secret)


def _free_name(account: str) -> str:
    name, number = account, 1
    while User.objects.filter(username__iexact=name).exists():
        number += 1
        name = f"{account}{number}"
    return name
