"""A user's own addresses, and what they want to hear by default."""

from collections.abc import Collection

from django.contrib.auth.models import User
from django.db import transaction

from clustermgr.core.errors import NotFound, Refused
from clustermgr.notifications import services
from clustermgr.notifications.models import Address, Message, Preference
from clustermgr.web.queries import Argument, Compiled

MOST_ADDRESSES = 10
OCCASIONS = {
    "start": "When its first job starts",
    "fail": "At its first failure, and when its jobs are held",
    "end": "When its last job has ended",
}
_PREFERENCE = Compiled(Preference.objects.filter(user=Argument("user")))


@transaction.atomic
def add(user: User, text: str) -> Address:
    """Adding one twice gives the first."""
    url, label = services.check(text)
    User.objects.select_for_update(no_key=True).get(pk=user.pk)
    if earlier := user.addresses.filter(url=url).first():
        return earlier
    if user.addresses.count() >= MOST_ADDRESSES:
        raise Refused(f"You have {MOST_ADDRESSES} addresses. Remove one first.", field="url")
    return user.addresses.create(url=url, label=label)


def find(user: User, address_id: int | str) -> Address:
    address = user.addresses.filter(pk=address_id).first()
    if address is None:
        raise NotFound(f"You have no address {address_id}. `clustermgr notify` lists them.")
    return address


def send_test(address: Address) -> Message:
    """It goes the way that every message does, but is tried only once."""
    waiting = address.message_set.filter(is_test=True, state=Message.State.WAITING)
    return waiting.first() or address.message_set.create(
        user=address.user,
        label=address.label,
        subject="A test from clustermgr",
        body="This address works.",
        is_test=True,
    )


def default_of(user: User) -> list[str]:
    preference = _PREFERENCE.first(user=user.pk)
    return preference.occasions if preference else []


def set_default(user: User, occasions: Collection[str]) -> None:
    in_order = [each for each in OCCASIONS if each in occasions]
    Preference.objects.update_or_create(user=user, defaults={"occasions": in_order})
