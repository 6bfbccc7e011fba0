"""Reads a request's body before it is given a thread, so that a stalled upload holds none."""

import asyncio
import io
import tempfile
from collections.abc import Awaitable, Callable
from typing import IO

from a2wsgi.asgi_typing import HTTPScope, Receive
from django.conf import settings

from clustermgr.web import errors, limits

STALL_SECONDS = 120


class Unread(Exception):
    """The body did not arrive whole. With no problem to report, the caller has gone."""

    def __init__(self, problem: errors.Problem | None = None) -> None:
        self.problem = problem


async def read(
    scope: HTTPScope, receive: Receive, has_token: Callable[[str], Awaitable[bool]]
) -> tuple[IO[bytes], int]:
    """The whole body and its length: in memory if it is small, otherwise in a nameless file."""
    headers = dict(scope["headers"])
    declared = int(headers.get(b"content-length", 0))
    limit = limits.body_limit(scope["method"], scope["path"])
    body: IO[bytes] = io.BytesIO()
    length, more, chunk = 0, True, b""
    try:
        while True:
            if max(declared, length) > limit:
                raise Unread(errors.too_large(limit))
            if max(declared, length) > limits.SMALL_BODY_BYTES and isinstance(body, io.BytesIO):
                # Otherwise anyone at all could fill the disk.
                if not await has_token(headers.get(b"authorization", b"").decode("latin-1")):
                    raise Unread(errors.UNAUTHENTICATED)
                chunk = body.getvalue() + chunk
                body = tempfile.TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR)  # noqa: SIM115
            if isinstance(body, io.BytesIO):
                body.write(chunk)
            else:
                await asyncio.to_thread(body.write, chunk)
            if not more:
                body.flush()
                return body, length
            chunk, more = await _next_chunk(receive)
            length += len(chunk)
    except BaseException:
        body.close()
        raise


async def _next_chunk(receive: Receive) -> tuple[bytes, bool]:
    try:
        async with asyncio.timeout(STALL_SECONDS):
            message = await receive()
    except TimeoutError:
        stalled = f"No part of the request's body arrived for {STALL_SECONDS} seconds."
        raise Unread(errors.Problem(408, stalled)) from None
    if message["type"] != "http.request":
        raise Unread
    return message.get("body", b""), message.get("more_body", False)
