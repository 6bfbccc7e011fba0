"""Inputs and results in Django's storage, each stored once under its SHA-256."""

import hashlib
import os
from collections.abc import Collection, Iterable
from typing import Protocol

from django.contrib.auth.models import AnonymousUser, User
from django.core.files import File
from django.core.files.storage import default_storage
from django.core.files.uploadedfile import TemporaryUploadedFile
from django.db import transaction
from django.http import FileResponse
from django.utils import timezone

from clustermgr.accounts.permissions import is_administrator
from clustermgr.core.errors import BadInput, NotFound
from clustermgr.quotas.use import Tally
from jobs import sql
from jobs.models import JobCluster, Result, StoredFile

_PIECE_BYTES = 2**20
# The ORM cannot tell which rows were new, and only those count.
_CREDIT = """
WITH new AS (
    INSERT INTO jobs_storedfile_uploaders (storedfile_id, user_id)
    SELECT DISTINCT pair ->> 0, (pair ->> 1)::int FROM json_array_elements(%(pairs)s::json) AS pair
    ORDER BY 1, 2
    ON CONFLICT DO NOTHING RETURNING storedfile_id, user_id)
SELECT user_id, (SELECT size FROM jobs_storedfile WHERE digest = storedfile_id) FROM new
"""


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def storage_name(digest: str) -> str:
    return f"{digest[:2]}/{digest}"


def store(digest: str, content: Readable, uploader: User | None = None) -> StoredFile:
    """Keep a file, if it really has that digest. Storing it again changes only its age."""
    with TemporaryUploadedFile(digest, None, 0, None) as upload:
        sha256 = hashlib.sha256()
        while piece := content.read(_PIECE_BYTES):
            sha256.update(piece)
            upload.write(piece)
        if sha256.hexdigest() != digest:
            raise BadInput(
                f"The file's SHA-256 is {sha256.hexdigest()}, not {digest}. "
                "It changed or was cut short on the way; send it again."
            )
        upload.size = upload.tell()
        upload.flush()
        os.fsync(upload.fileno())
        with transaction.atomic():
            # The row's lock keeps out other uploads of the same file, and retention.
            stored, created = StoredFile.objects.update_or_create(
                digest=digest, defaults={"size": upload.size, "uploaded_at": timezone.now()}
            )
            name = storage_name(digest)
            if created or not default_storage.exists(name):
                default_storage.delete(name)  # a crash may have left part of it
                default_storage.save(name, upload)
            if uploader:
                tally = Tally()
                credit([(digest, uploader.pk)], tally)
                tally.save()
    return stored


def credit(digests_and_users: Collection[tuple[str, int]], tally: Tally) -> None:
    """Make stored files theirs: they may send them as inputs, and each counts in their quota."""
    if digests_and_users:
        for user_id, size in sql.run(_CREDIT, pairs=sql.as_json(list(digests_and_users))):
            tally.files[user_id] += size


def delete(stored: StoredFile) -> None:
    """The caller holds its row's lock."""
    digest, tally = stored.digest, Tally()
    tally.files.subtract(dict.fromkeys(stored.uploaders.values_list("pk", flat=True), stored.size))
    stored.delete()
    tally.save()
    default_storage.delete(storage_name(digest))


def missing(digests: Iterable[str], user: User) -> list[str]:
    """Which files the user must upload. The rest count as fresh, so that retention spares them."""
    wanted = list(dict.fromkeys(digests))
    uploaded = StoredFile.objects.filter(digest__in=wanted, uploaders=user)
    uploaded.update(uploaded_at=timezone.now())
    present = set(uploaded.values_list("digest", flat=True))
    return [digest for digest in wanted if digest not in present]


def may_read(user: User | AnonymousUser, digest: str) -> bool:
    """Whether the file is the user's upload, or an input or result of one of their jobs."""
    return (
        is_administrator(user)
        or Result.objects.filter(
            file=digest, container__attempt__application__cluster__owner=user.pk
        ).exists()
        or StoredFile.objects.filter(digest=digest, uploaders=user.pk).exists()
        or JobCluster.objects.filter(files=digest, owner=user.pk).exists()
    )


def open_file(digest: str) -> File:
    try:
        return default_storage.open(storage_name(digest))
    except FileNotFoundError:
        raise NotFound(
            f"There is no file {digest}. Old files are pruned with their jobs."
        ) from None


def download(digest: str) -> FileResponse:
    response = FileResponse(
        open_file(digest),
        as_attachment=True,
        filename=digest,
        content_type="application/octet-stream",
    )
    response.block_size = _PIECE_BYTES
    return response
