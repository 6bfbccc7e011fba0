"""Leadership is a lease row with an epoch."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now

from clustermgr.web.queries import Argument, Compiled
from jobs import sql as jobs_sql
from scheduler import sql
from scheduler.models import Lease
from scheduler.models.loop import LEASE

# A long wait for one job cluster's lock would stall all the others, and outlast the lease.
LOCK_TIMEOUT = "1s"
NOT_LEADING = -1
_OF_EPOCH = Compiled(Lease.objects.filter(epoch=Argument("epoch")).values_list("pk"))


class Deposed(Exception):
    """Another scheduler has taken the lease."""


class Leadership:
    def __init__(self) -> None:
        # Also the application_name of its connections, which PostgreSQL cuts at 63 bytes.
        self.holder = f"{socket.gethostname()[:40]}:{os.getpid()}:{secrets.token_hex(3)}"
        self.epoch = NOT_LEADING

    def take(self) -> bool:
        """Become the leader if the lease is free, has run out, or is still ours."""
        Lease.load()
        available = Lease.objects.filter(
            Q(renewed_at=None) | Q(renewed_at__lt=Now() - LEASE) | Q(holder=self.holder)
        )
        lease = available.first()
        if lease is None:
            return False
        if lease.holder not in ("", self.holder):
            # A frozen process keeps its locks past every time-out, the lease's among them.
            jobs_sql.run(sql.END_CONNECTIONS, holder=lease.holder)
        taken = available.filter(epoch=lease.epoch).update(
            epoch=lease.epoch + 1, holder=self.holder, taken_at=Now(), renewed_at=Now()
        )
        self.epoch = lease.epoch + 1 if taken else NOT_LEADING
        return bool(taken)

    def renew(self, pass_seconds: float) -> None:
        if not jobs_sql.run(sql.RENEW_LEASE, epoch=self.epoch, pass_seconds=pass_seconds):
            raise Deposed

    def still_leads(self) -> bool:
        """True for as long as this connection lasts, since a successor ends it first."""
        return bool(_OF_EPOCH.all(epoch=self.epoch))

    def give_up(self) -> None:
        """Let a standby take over at once."""
        Lease.objects.filter(epoch=self.epoch).update(renewed_at=None, holder="")
        self.epoch = NOT_LEADING

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A transaction that commits only if we still lead."""
        with transaction.atomic():
            if not jobs_sql.run(sql.HOLD_LEASE, epoch=self.epoch, lock_timeout=LOCK_TIMEOUT):
                raise Deposed
            yield
