"""What to answer when the database, or the disk under it, fails a request."""

from django.conf import settings
from psycopg.errors import DiskFull
from rest_framework.permissions import SAFE_METHODS

from clustermgr.core.disks import full_disk


def explain(error: BaseException, method: str | None) -> tuple[int, str]:
    """A status and a message. Clients repeat a request after 503, and give up after 507."""
    if disk := full_disk(settings.HOME.path):
        message = f"The server's disk at {disk}, which holds its state folder, is full."
    elif isinstance(error.__cause__, DiskFull):
        message = "The disk of the server's database is full."
    else:
        return 503, "The server cannot use its database just now. Try again shortly."
    # Whoever only watches jobs can wait until there is room again.
    return 503 if method in SAFE_METHODS else 507, f"{message} Tell an administrator."
