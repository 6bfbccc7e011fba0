"""Adding, inviting and disabling users."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db import IntegrityError, models, transaction
from django.utils import timezone

from clustermgr.accounts import audit, tokens
from clustermgr.accounts.models import Token, UnixIdentity, end_links, forget_failures
from clustermgr.core.errors import BadInput, NotFound, Refused

INVITATION_LIFETIME = timedelta(days=7)
# A link of this name sets no password, such as what is left of an invitation that has set one.
FOR_A_TERMINAL = "code for a terminal"


class Invitation(NamedTuple):
    user: User
    link: str  # for a browser
    code: str  # for `clustermgr login`
    expires_at: datetime | None


def find(name: str) -> User:
    user = User.objects.select_related("unix").filter(username=name).first()
    if user is None:
        raise NotFound(f'There is no user "{name}". `clustermgr users` lists them.')
    return user


def account_of(user: User) -> str | None:
    identity = getattr(user, "unix", None)
    return identity.account if identity else None


def groups_of(user: User) -> list[str]:
    """In the order in which they were joined: the first stands for Unix's primary group."""
    memberships = User.groups.through.objects.filter(user=user).order_by("pk")
    return list(memberships.values_list("group__name", flat=True))


def describe(user: User) -> dict[str, Any]:
    """For the record of changes."""
    return {
        **audit.fields_of(user, "username", "first_name", "last_name", "email"),
        "Unix account": account_of(user),
        "administrator": user.is_superuser,
        "active": user.is_active,
        "groups": groups_of(user),
    }


@transaction.atomic
def add(name: str, *, account: str | None = None, administrator: bool = False) -> User:
    """A user with no password, who gets in by invitation."""
    name = User.normalize_username(name)
    user = User(username=name, is_superuser=administrator, is_staff=administrator)
    user.set_unusable_password()
    if name == "me":
        raise BadInput('The API calls every user "me". Choose another name.', field="username")
    # Lists match owners whatever the case, and people could not tell the two apart.
    if namesake := User.objects.filter(username__iexact=name).first():
        raise Refused(f'There is already a user "{namesake}".', field="username")
    _save(user, field="username", taken=f'There is already a user "{name}".')
    set_account(user, account)
    return user


@transaction.atomic
def set_account(user: User, account: str | None) -> None:
    if account == account_of(user):
        return
    if account == "root":
        raise BadInput("Jobs may not run as root. Name another Unix account.", field="unix_account")
    if account_of(user):
        user.unix.delete()
        user.refresh_from_db()
    if account:
        taken = f'The Unix account "{account}" belongs to another user.'
        _save(UnixIdentity(user=user, account=account), field="unix_account", taken=taken)


@transaction.atomic
def set_groups(user: User, names: Sequence[str], *, create: bool = False) -> None:
    """Make these the user's groups, in this order."""
    groups = list(dict.fromkeys(_group(name, create) for name in names))
    if [group.name for group in groups] != groups_of(user):
        user.groups.clear()
        for group in groups:
            user.groups.add(group)


def _group(name: str, create: bool) -> Group:
    namesakes = Group.objects.filter(name__iexact=name)
    if group := namesakes.filter(name=name).first() or namesakes.first():
        return group
    if not create:
        raise NotFound(f'There is no group "{name}".', field="groups")
    group = Group(name=name)
    _save(group, field="groups", taken=f'The group "{name}" has just been made. Try again.')
    return group


@transaction.atomic
def set_administrator(user: User, administrator: bool) -> None:
    if not administrator:
        _keep_an_administrator(user)
    user.is_superuser = user.is_staff = administrator
    user.save(update_fields=["is_superuser", "is_staff"])


@transaction.atomic
def disable(user: User) -> None:
    """Shut a user out at once. Their jobs and history stay."""
    _keep_an_administrator(user)
    user.is_active = False
    # A new password hash ends every login, so that none comes back if the user is enabled.
    user.set_unusable_password()
    user.save(update_fields=["is_active", "password"])
    user.tokens.filter(revoked_at=None).update(revoked_at=timezone.now())


def enable(user: User) -> None:
    user.is_active = True
    user.save(update_fields=["is_active"])


@transaction.atomic
def one_time_secret(
    user: User, name: str = "invitation", lifetime: timedelta = INVITATION_LIFETIME
) -> tokens.Issued:
    """Good for one login, at `link_path` or with `clustermgr login`. It ends all older ones."""
    # The lock keeps two that are made at once from both staying live.
    if not User.objects.select_for_update(no_key=True).get(pk=user.pk).is_active:
        raise Refused(f"{user} is disabled. Enable them first.")
    end_links(user)
    return tokens.issue(Token.Kind.LINK, user, name=name, lifetime=lifetime)


@transaction.atomic
def invite(user: User, actor: User | None = None) -> Invitation:
    """A link and a code, each of which works once."""
    link = one_time_secret(user)
    audit.note(actor, user, "Invited, which ends their older invitations.")
    ends = link.token.expires_at
    code = tokens.issue(Token.Kind.LINK, user, name=link.token.name, ends_by=ends).code
    return Invitation(user, settings.SERVER_URL + link_path(link.secret), code, ends)


@transaction.atomic
def accept_invitation(user: User, link: Token, password: str) -> bool:
    """Spend the link on a new password. Return False if it was ended meanwhile."""
    locked = User.objects.select_for_update(no_key=True).filter(pk=user.pk)
    if not (locked.get().is_active and tokens.revoke(link)):
        return False
    user.set_password(password)
    # Not `save`, which would end the code that came with this link.
    locked.update(password=user.password)
    user.tokens.filter(kind=Token.Kind.LINK, revoked_at=None).update(name=FOR_A_TERMINAL)
    forget_failures(user)
    return True


def link_path(secret: str) -> str:
    return f"/login/{secret}/"


def _keep_an_administrator(leaving: User) -> None:
    administrators = User.objects.filter(is_superuser=True, is_active=True).order_by("pk")
    if list(administrators.select_for_update(no_key=True)) == [leaving]:
        raise Refused(f"{leaving} is the only administrator. Make another one first.")


def _save(row: models.Model, *, field: str, taken: str) -> None:
    try:
        row.clean_fields()
        row.save()
    except ValidationError as error:
        raise BadInput(" ".join(error.messages), field=field) from None
    except IntegrityError:
        raise Refused(taken, field=field) from None
