"""Storing messages. Call these in the transaction that causes them: nothing is sent here."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now

from clustermgr.notifications.models import Address, Episode, Message

# A trouble that comes back sooner than this is the same episode.
OVER_AFTER = timedelta(minutes=30)


class Trouble(NamedTuple):
    subject: str
    body: str
    user_id: int | None = None  # who is told besides the administrators


def tell(user_id: int, subject: str, body: str, *, failures_of: int | None = None) -> None:
    _store(Address.objects.filter(user=user_id), subject, body, failures_of)


def mail(
    user_id: int, to: str, label: str, subject: str, body: str, *, failures_of: int | None = None
) -> None:
    """To an address that the user has not added."""
    Message.objects.create(
        user_id=user_id,
        mail_to=to,
        label=label,
        subject=subject,
        body=body,
        lacks_failures_of=failures_of,
    )


@transaction.atomic
def tell_administrators_once(troubles: Mapping[str, Trouble]) -> None:
    """Given every present trouble, by a key that names it."""
    Episode.objects.filter(key__in=troubles).update(seen_at=Now())
    Episode.objects.filter(seen_at__lt=Now() - OVER_AFTER).delete()
    new = sorted(troubles.keys() - set(Episode.objects.values_list("key", flat=True)))
    Episode.objects.bulk_create(Episode(key, Now()) for key in new)
    for subject, body, user_id in map(troubles.__getitem__, new):
        told = Address.objects.filter(Q(user__is_superuser=True) | Q(user=user_id))
        _store(told, subject, body, None)


def _store(addresses: QuerySet[Address], subject: str, body: str, failures_of: int | None) -> None:
    Message.objects.bulk_create(
        Message(
            user_id=address.user_id,
            address=address,
            label=address.label,
            subject=subject,
            body=body,
            lacks_failures_of=failures_of,
        )
        for address in addresses.filter(user__is_active=True).order_by("pk")
    )
