"""Letting in a Unix account of the head as the user whose jobs run as it."""

import grp
import os
import pwd
import re
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from clustermgr.accounts import audit, tokens, users
from clustermgr.accounts.models import Token
from clustermgr.core.errors import Forbidden
from nodes.models import Node

TOKEN_NAME = "login by Unix account"
TOKENS_KEPT = 10  # a line in someone's .bashrc must not pile them up
LINK_LIFETIME = timedelta(hours=1)
LOGIN_DEFS = Path("/etc/login.defs")
USUAL_FIRST_UID = 1000
PASSING_UIDS = range(61184, 65536)  # systemd's dynamic users, and nobody
NO_SHELLS = ("nologin", "false")


@transaction.atomic
def admit(uid: int) -> tuple[str, str]:
    """A token and, with no other way to the pages, a link. The kernel has vouched for the uid."""
    account = _persons_account(uid)
    user = _user_of(account.pw_name)
    with audit.changing(user, user, users.describe):
        users.set_groups(user, _groups(account, users.groups_of(user)), create=True)
    issued = tokens.issue(Token.Kind.USER, user, name=TOKEN_NAME)
    alike = tokens.live().filter(user=user, name=TOKEN_NAME)
    oldest = alike.order_by("-pk").values("pk")[TOKENS_KEPT:]
    alike.filter(pk__in=oldest).update(revoked_at=timezone.now())
    if user.has_usable_password() or user.oidc_identities.exists():
        return issued.secret, ""
    link = users.one_time_secret(user, lifetime=LINK_LIFETIME)
    return issued.secret, settings.SERVER_URL + users.link_path(link.secret)


def groups_at_odds(user: User) -> set[str]:
    """The groups that the user's next such login would make them join or leave."""
    has_used_it = user.tokens.filter(name=TOKEN_NAME).exists()
    try:
        account = pwd.getpwnam(users.account_of(user) or "")
    except KeyError:
        return set()
    groups = users.groups_of(user)
    return set(groups) ^ set(_groups(account, groups)) if has_used_it else set()


def _persons_account(uid: int) -> pwd.struct_passwd:
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        raise Forbidden(f"The head knows no account with the uid {uid}.") from None
    name, has_no_shell = account.pw_name, os.path.basename(account.pw_shell) in NO_SHELLS
    if uid < max(_first_uid(), 1) or uid in PASSING_UIDS or has_no_shell:
        raise Forbidden(f"{name} is a system account. Log in from your own, without sudo.")
    if Node.objects.filter(facts_json__account=name, facts_json__shared_account=True).exists():
        raise Forbidden(f"Everyone's jobs run as {name}, so it is nobody's own account.")
    return account


def _first_uid() -> int:
    with suppress(OSError):
        if found := re.search(rb"^UID_MIN\s+(\d+)", LOGIN_DEFS.read_bytes(), re.MULTILINE):
            return int(found[1])
    return USUAL_FIRST_UID


def _user_of(account: str) -> User:
    locked = User.objects.select_for_update(no_key=True, of=["self"])
    if user := locked.filter(unix__account=account).first():
        if not user.is_active:
            raise Forbidden(f"The user {user} is disabled. Ask an administrator.")
        return user
    # Equal names prove nothing: that user may be someone who has never had an account here.
    if namesake := User.objects.filter(username__iexact=account).first():
        raise Forbidden(
            f"There is a user {namesake}, but this Unix account is not theirs. If that is you, "
            f"ask an administrator to run `clustermgr users edit {namesake} --unix {account}`."
        )
    user = users.add(account, account=account)
    audit.record(user, user, None, users.describe(user))
    return user


def _groups(account: pwd.struct_passwd, before: list[str]) -> list[str]:
    """The head's word holds for each group that it knows. The rest are the administrators'."""
    on_the_head = []
    for gid in os.getgrouplist(account.pw_name, account.pw_gid):
        with suppress(KeyError):
            on_the_head.append(grp.getgrgid(gid).gr_name)
    kept = [name for name in before if name in on_the_head or not _is_unix_group(name)]
    return [*kept, *(name for name in on_the_head if name != account.pw_name)]


def _is_unix_group(name: str) -> bool:
    try:
        return bool(grp.getgrnam(name))
    except KeyError:
        return False
