"""Reads a request's body before it is given a thread, so that a stalled upload holds none."""

import asyncio
import io
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from typing import IO

from a2wsgi.asgi_typing import HTTPScope, Receive
from django import db
from django.conf import settings

from clustermgr.accounts import tokens
from clustermgr.accounts.authentication import secret_in
from clustermgr.control import job_tokens
from clustermgr.core.errors import Refused
from clustermgr.quotas import room
from clustermgr.web import errors, limits

STALL_SECONDS = 120


class Unread(Exception):
    """The body did not arrive whole. With no problem to report, the caller has gone."""

    def __init__(self, problem: errors.Problem | None = None) -> None:
        self.problem = problem


async def read(
    scope: HTTPScope, receive: Receive, in_thread: Callable[..., Awaitable[None]]
) -> tuple[IO[bytes], int]:
    """The whole body and its length: in memory if it is small, otherwise in a nameless file."""
    headers = dict(scope["headers"])
    declared = int(headers.get(b"content-length") or 0)
    limit = limits.body_limit(scope["method"], scope["path"])
    if declared > limit:
        raise Unread(errors.too_large(limit))
    chunks = _chunks(receive, limit)
    start = io.BytesIO()
    if declared <= limits.SMALL_BODY_BYTES:
        async for chunk in chunks:
            start.write(chunk)
            if start.tell() > limits.SMALL_BODY_BYTES:
                break
        else:
            return start, start.tell()
    try:
        is_file = scope["method"] == "PUT" and scope["path"].startswith(limits.FILE_ROUTES)
        authorization = headers.get(b"authorization", b"").decode("latin-1")
        await in_thread(_admit, authorization, declared if is_file else None)
        return await _spool(start.getvalue(), _above_the_floor(chunks) if is_file else chunks)
    except (OSError, db.Error, Refused) as error:
        if problem := errors.problem_of(error):
            raise Unread(problem) from error
        raise


def _admit(authorization: str, file_bytes: int | None) -> None:
    """Before any of a large body reaches the disk, which anyone at all could otherwise fill."""
    try:
        secret = secret_in(authorization) or ""
        if job := job_tokens.find(secret):
            user_id: int | None = job[0].pk
        elif (token := tokens.find(secret)) and not token.read_only:
            user_id = token.user_id
        else:
            raise Unread(errors.UNAUTHENTICATED)
        if file_bytes and user_id:
            room.require_for_upload(file_bytes, user_id)
        elif file_bytes:
            room.require_free(file_bytes)
    finally:
        db.close_old_connections()


async def _above_the_floor(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A file may declare no length, and many may arrive at once."""
    async for chunk in chunks:
        room.require_free(len(chunk))
        yield chunk


async def _spool(start: bytes, rest: AsyncIterator[bytes]) -> tuple[IO[bytes], int]:
    with ExitStack() as on_failure:
        file = on_failure.enter_context(tempfile.TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR))
        await asyncio.to_thread(file.write, start)
        async for chunk in rest:
            await asyncio.to_thread(file.write, chunk)
        file.flush()
        on_failure.pop_all()
    return file, file.tell()


async def _chunks(receive: Receive, limit: int) -> AsyncIterator[bytes]:
    length, more = 0, True
    while more:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                message = await receive()
        except TimeoutError:
            stalled = f"No part of the request's body arrived for {STALL_SECONDS} seconds."
            raise Unread(errors.Problem(408, stalled)) from None
        if message["type"] != "http.request":
            raise Unread
        chunk, more = message.get("body", b""), message.get("more_body", False)
        length += len(chunk)
        if length > limit:
            raise Unread(errors.too_large(limit))
        yield chunk
