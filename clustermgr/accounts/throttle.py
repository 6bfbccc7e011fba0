"""Pauses logins after too many failures. The count is in the database, so servers share it."""

from datetime import timedelta

from django.utils import timezone

from clustermgr.accounts.models import LoginFailure

WINDOW = timedelta(minutes=10)
REFUSAL = f"Too many logins have failed. Try again in {WINDOW // timedelta(minutes=1)} minutes."
# Never by name alone, or anyone could lock a colleague out.
TRIES_PER_NAME_AND_ADDRESS = 5
TRIES_PER_ADDRESS = 50


def may_try(username: str, address: str) -> bool:
    """A try counts as failed until `succeeded` says otherwise, so that parallel ones count too."""
    LoginFailure.objects.filter(at__lt=timezone.now() - WINDOW).delete()
    this_try = LoginFailure.objects.create(username=username, address=address)
    names = list(LoginFailure.objects.filter(address=address).values_list("username", flat=True))
    if len(names) <= TRIES_PER_ADDRESS and names.count(username) <= TRIES_PER_NAME_AND_ADDRESS:
        return True
    this_try.delete()
    return False


def succeeded(username: str, address: str) -> None:
    LoginFailure.objects.filter(username=username, address=address).delete()
