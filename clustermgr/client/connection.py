"""Calls to /api/v1/: JSON in and out, the API's errors raised as ours."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import msgspec

from clustermgr.client import config, versions
from clustermgr.core import http
from clustermgr.core.errors import BadInput, Forbidden, NotFound, Refused, Unreachable
from clustermgr.core.version import VERSION_HEADER

T = TypeVar("T")
Row = dict[str, Any]  # an object as the API gives it

PREFIX = "/api/v1/"
ANSWER_SECONDS = 120  # a change to a million jobs takes a while
LATE_POLL_SECONDS = 15
RESEND_SECONDS = 60
_ERRORS = {400: BadInput, 401: Forbidden, 403: Forbidden, 404: NotFound, 413: BadInput}
_SERVER_AWAY = (502, 503, 504)
_DISK_FULL = 507


class Connection:
    """Paths are relative to /api/v1/. Threads may share one: each gets a socket of its own."""

    def __init__(self, url: str, token: str = "", pin: str | None = None) -> None:
        if not (token.isascii() and token.isprintable()):
            raise BadInput("The token holds characters that no token has. Copy it again.")
        self.url, self.token, self.pin = url, token, pin
        self.server_version: str | None = None  # as of its last answer
        self.waits_for_room = False  # a server whose disk is full then counts as away
        self._local = threading.local()

    @classmethod
    def configured(cls, url: str | None = None, token: str | None = None) -> Self:
        return cls(*config.load(url, token))

    @property
    def link(self) -> http.Connection:
        """This thread's socket. A forked child must not talk over its parent's."""
        if getattr(self._local, "pid", None) != os.getpid():
            self._local.link = http.Connection(self.url, token=self.token, pin=self.pin)
            self._local.pid = os.getpid()
        return self._local.link

    @property
    def is_outdated(self) -> bool:
        """Whether the server has shown itself to be of an earlier release than this client."""
        return self.server_version is not None and versions.is_older(self.server_version)

    def get(self, path: str, **query: Any) -> Any:
        return self.call("GET", path, query=query)

    def post(self, path: str, body: object = None) -> Any:
        return self.call("POST", path, body or {})

    def post_once(self, path: str, body: object, headers: Mapping[str, str] | None = None) -> Any:
        """Post, and again if the answer is lost. One key makes the server act only once."""
        headers = {"Idempotency-Key": os.urandom(16).hex(), **(headers or {})}
        self.link.local_address()  # nothing was sent yet, so a server that is down fails at once
        try:
            return retry_while_away(
                lambda: self.call("POST", path, body, headers=headers),
                until=time.monotonic() + RESEND_SECONDS,
            )
        except Unreachable as error:
            raise Unreachable(
                f"{error} It may have stored the request: look at `clustermgr q` once it is back."
            ) from error

    def delete(self, path: str) -> Any:
        return self.call("DELETE", path)

    def listing(self, path: str, **query: Any) -> Iterator[Any]:
        """Every row of a list, fetched a page at a time as they are asked for."""
        while True:
            page = self.get(path, **query)
            yield from page["results"]
            if not page["next"]:
                return
            # Only the query is followed: behind a proxy the link may name another host.
            query = dict(parse_qsl(urlsplit(page["next"]).query))

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Return the decoded answer, or None if it has no body."""
        sent = {"Accept": "application/json", **(headers or {})}
        if body is not None:
            sent["Content-Type"] = "application/json"
        data = None if body is None else _encode(body)
        with self.stream(method, path, data, query=query, headers=sent) as (_, chunks):
            answer = b"".join(chunks)
        try:
            return msgspec.json.decode(answer) if answer else None
        except msgspec.DecodeError:
            raise Refused(f"{self.url} answered, but not as a clustermgr server does.") from None

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        body: http.Body = None,
        *,
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[tuple[Any, Iterator[bytes]]]:
        """Give the answer's headers and bytes. A streamed body needs a Content-Length header."""
        target = PREFIX + quote(path, errors="backslashreplace") + _query_string(query or {})
        link = self.link
        wait = (query or {}).get("wait")
        timeout = ANSWER_SECONDS if wait is None else wait + LATE_POLL_SECONDS
        with link.stream(method, target, body, headers, timeout) as response:
            if response.status not in _SERVER_AWAY:  # else a proxy may have answered
                self.server_version = response.headers.get(VERSION_HEADER, versions.WITHOUT_HEADER)
            if response.status >= 300:
                raise self._error(response.status, b"".join(link.chunks(response)))
            yield response.headers, link.chunks(response)

    def require_current(self, what: str) -> None:
        """For what an older server would not refuse, but get wrong."""
        if self.server_version is None:
            with suppress(Forbidden):  # a refusal gives the version too
                self.get("users/me/")
        if self.is_outdated:
            raise versions.ServerTooOld(str(self.server_version), what)

    def close(self) -> None:
        self.link.close()

    def _error(self, status: int, answer: bytes) -> Exception:
        try:
            error = msgspec.json.decode(answer)["error"]
            message, field = error["message"], error.get("field")
        except (msgspec.DecodeError, LookupError, TypeError):
            if status == 413:
                return BadInput(http.proxy_limit(self.url, "The request"))
            kind = Unreachable if status in _SERVER_AWAY else Refused
            return kind(f"{self.url} answered with HTTP status {status}, and no explanation.")
        if status in _SERVER_AWAY or (status == _DISK_FULL and self.waits_for_room):
            return Unreachable(message)
        if self.server_version and versions.is_refusal_of_news(self.server_version, message):
            return versions.ServerTooOld(self.server_version, field)
        return _ERRORS.get(status, Refused)(message, field=field)


def segment(name: str) -> str:
    """A name that a person typed, checked so that it cannot make a path lead somewhere else."""
    if "/" in name or not name.strip("."):
        raise BadInput(f'"{name}" is not a name.')
    return name


def retry_while_away(
    call: Callable[[], T],
    *,
    until: float | None = None,
    on_outage: Callable[[Unreachable], None] | None = None,
) -> T:
    """Repeat a call while the server is away, up to a time on the monotonic clock."""
    pause = 0.05
    while True:
        try:
            return call()
        except http.WrongCertificate:
            raise
        except Unreachable as error:
            if until is not None and time.monotonic() >= until:
                raise
            if on_outage:
                on_outage(error)
                on_outage = None
        time.sleep(pause if until is None else min(pause, max(until - time.monotonic(), 0)))
        pause = min(2 * pause, 1)


def _encode(body: object) -> bytes:
    try:
        return msgspec.json.encode(body)
    except UnicodeEncodeError as error:
        raise BadInput(
            f"{error.object[:100]!a} is not valid UTF-8, so it cannot be sent."
        ) from None


def _query_string(query: Mapping[str, Any]) -> str:
    given = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in query.items()
        if value is not None
    }
    return f"?{urlencode(given, doseq=True, errors='backslashreplace')}" if given else ""
