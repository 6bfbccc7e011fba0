"""Inputs and results on the head, each stored once under its SHA-256."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any, Protocol

from django.contrib.auth.models import AnonymousUser, User
from django.core.files import File
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.files.uploadedfile import TemporaryUploadedFile
from django.db import transaction
from django.db.models import BooleanField, Exists, Func, OuterRef, QuerySet, Value
from django.http import FileResponse
from django.utils import timezone

from clustermgr.accounts.permissions import is_administrator
from clustermgr.core.bundles import MOST_ASKED, SMALL_BYTES, Bundle, SmallFile
from clustermgr.core.errors import BadInput, NotFound
from clustermgr.quotas.use import Tally
from jobs import sql
from jobs.models import Container, JobCluster, Result, StoredFile

SHA256 = "[0-9a-f]{64}"
_PIECE_BYTES = 2**20
_FRESH = timedelta(minutes=10)  # marking a file again rewrites its row, with its content
# The ORM cannot tell which rows were new, and only those count.
_CREDIT = """
WITH new AS (
    INSERT INTO jobs_storedfile_uploaders (storedfile_id, user_id)
    SELECT DISTINCT pair ->> 0, (pair ->> 1)::int FROM json_array_elements(%(pairs)s::json) AS pair
    ORDER BY 1, 2
    ON CONFLICT DO NOTHING RETURNING storedfile_id, user_id)
SELECT user_id, (SELECT size FROM jobs_storedfile WHERE digest = storedfile_id) FROM new
"""
# bulk_create would build an object for each, and store again what is there already.
_STORE_SMALL = """
INSERT INTO jobs_storedfile AS old (digest, size, uploaded_at, content)
SELECT digest, length(bytes), now(), bytes
FROM json_to_recordset(%(files)s::json) AS new(digest text, content text),
     decode(content, 'base64') AS bytes
ORDER BY digest
ON CONFLICT (digest) DO UPDATE SET
    uploaded_at = excluded.uploaded_at, content = coalesce(old.content, excluded.content)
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
        _require_digest(sha256.hexdigest(), digest)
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
            _credit_upload([digest], uploader)
    return stored


def store_small(bundle: Bundle, uploader: User | None = None) -> None:
    """All of them, or none."""
    for file in bundle.files:
        _require_digest(hashlib.sha256(file.content).hexdigest(), file.digest)
    distinct = {file.digest: file for file in bundle.files}
    with transaction.atomic():
        sql.run(_STORE_SMALL, files=sql.as_json(list(distinct.values())))
        _credit_upload(distinct, uploader)


def _require_digest(found: str, claimed: str) -> None:
    if found != claimed:
        raise BadInput(
            f"The file's SHA-256 is {found}, not {claimed}. "
            "It changed or was cut short on the way; send it again."
        )


def _credit_upload(digests: Iterable[str], uploader: User | None) -> None:
    if uploader:
        tally = Tally()
        credit([(digest, uploader.pk) for digest in digests], tally)
        tally.save()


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


def _among(digests: Collection[str]) -> QuerySet[StoredFile]:
    """As one text: quoting thousands of them singly takes longer than the query does."""
    listed = Func(Value(",".join(digests)), Value(","), function="string_to_array")
    is_listed = Func(
        "pk", listed, template="%(expressions)s)", arg_joiner=" = ANY(", output_field=BooleanField()
    )
    return StoredFile.objects.filter(is_listed)


def missing(digests: Iterable[str], user: User) -> list[str]:
    """Which files the user must upload. The rest count as fresh, so that retention spares them."""
    wanted = list(dict.fromkeys(digests))
    uploaded, now = _among(wanted).filter(uploaders=user), timezone.now()
    uploaded.filter(uploaded_at__lt=now - _FRESH).update(uploaded_at=now)
    present = set(uploaded.values_list("digest", flat=True))
    return [digest for digest in wanted if digest not in present]


def readable(user: User | AnonymousUser, digests: Collection[str]) -> set[str]:
    """Those that are the user's uploads, or inputs or results of their jobs."""
    if is_administrator(user):
        return set(digests)
    found: set[str] = set()
    for holders, column in (
        (Result.objects.filter(container__attempt__application__cluster__owner=user.pk), "file"),
        (StoredFile.objects.filter(uploaders=user.pk), "digest"),
        (JobCluster.files.through.objects.filter(jobcluster__owner=user.pk), "storedfile"),
    ):
        if rest := set(digests) - found:
            found.update(_held(holders, column, rest))
    return found


def needed_by(containers: QuerySet[Container], digests: Collection[str]) -> set[str]:
    """Those that are inputs of their jobs, or what those jobs saved in an earlier attempt."""
    jobs = dict(containers.values_list("attempt__application", "attempt__application__cluster"))
    inputs = JobCluster.files.through.objects.filter(jobcluster__in=set(jobs.values()))
    found = set(_held(inputs, "storedfile", digests))
    if rest := set(digests) - found:
        saved = Result.objects.filter(container__attempt__application__in=jobs)
        found.update(_held(saved, "file", rest))
    return found


def _held(holders: QuerySet[Any], column: str, digests: Collection[str]) -> Iterable[str]:
    """A file may have a million holders, and one is enough."""
    is_held = Exists(holders.filter(**{column: OuterRef("pk")}))
    return _among(digests).filter(is_held).values_list("pk", flat=True)


def digests_in(text: str) -> list[str]:
    """Of a query for small files."""
    digests = text.split(",")
    if len(digests) > MOST_ASKED or not all(re.fullmatch(SHA256, each) for each in digests):
        raise BadInput(
            f"digests must be up to {MOST_ASKED} SHA-256 sums, parted by commas.", field="digests"
        )
    return digests


def read_small(digests: Collection[str]) -> Bundle:
    """Those of them that are small, and there."""
    found, small = [], _among(digests).filter(size__lte=SMALL_BYTES)
    for digest, content in small.values_list("pk", "content"):
        with suppress(FileNotFoundError):
            if content is None:
                with default_storage.open(storage_name(digest)) as file:
                    content = file.read()
            found.append(SmallFile(digest, bytes(content)))
    return Bundle(found)


def open_file(digest: str) -> File:
    kept = StoredFile.objects.filter(pk=digest).values_list("content", flat=True).first()
    if kept is not None:
        return ContentFile(bytes(kept))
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
