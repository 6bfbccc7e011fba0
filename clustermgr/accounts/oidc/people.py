"""From a provider's claims to a user, who gets neither a Unix account nor any rights by them."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db import transaction

from clustermgr.accounts import audit, users
from clustermgr.accounts.models import OidcIdentity
from clustermgr.accounts.oidc_settings import Provider
from clustermgr.core.errors import Forbidden


class Person(NamedTuple):
    issuer: str
    subject: str
    name: str
    email: str  # empty unless the provider has verified it


def admit(provider: Provider, claims: Mapping[str, Any]) -> Person:
    """The person that checked claims describe, if the settings let them in."""
    is_verified = claims.get("email_verified") in (True, "true")
    email = str(claims.get("email") or "").lower() if is_verified else ""
    if provider.domains and email.rpartition("@")[2] not in provider.domains:
        has = f"Yours is {email}" if email else f"{provider.host} gave no verified one for you"
        raise Forbidden(f"You need an address at {' or '.join(provider.domains)}. {has}.")
    groups = claims.get("groups") or []
    groups = groups if isinstance(groups, list) else [groups]
    if provider.groups and not any(group in groups for group in provider.groups):
        wanted = " or ".join(provider.groups)
        raise Forbidden(f"{provider.host} does not list you in the group {wanted}.")
    # Never a bare name, which people may choose there, and which a queue's rules may hold.
    name = email or f"{claims.get('preferred_username') or claims['sub']}@{provider.host}"
    return Person(provider.issuer, str(claims["sub"]), name[:150], email)


def user_of(person: Person) -> User | None:
    identities = OidcIdentity.objects.filter(issuer=person.issuer, subject=person.subject)
    identity = identities.select_related("user").first()
    if identity and not identity.user.is_active:
        raise Forbidden(f"The user {identity.user} is disabled. Ask an administrator.")
    return identity.user if identity else None


@transaction.atomic
def enrol(person: Person) -> User:
    name = re.sub(r"[^\w.@+-]|\A@", "_", person.name)
    # Taking that user over would give the person its Unix account, and perhaps its role.
    if namesake := User.objects.filter(username__iexact=name).first():
        raise Forbidden(
            f"There is already a user {namesake}. If that is you, log in with your password or an "
            "invitation, and connect the two on your account's page."
        )
    user = users.add(name)
    user.email = person.email
    user.save(update_fields=["email"])
    audit.record(user, user, None, users.describe(user))
    connect(person, user)
    return user


@transaction.atomic
def connect(person: Person, user: User) -> None:
    identity, is_new = OidcIdentity.objects.get_or_create(
        issuer=person.issuer, subject=person.subject, defaults={"user": user, "name": person.name}
    )
    if identity.user != user:
        raise Forbidden(f"{person.name} already logs in as the user {identity.user}.")
    if is_new:
        audit.record(user, identity, None, audit.fields_of(identity))
