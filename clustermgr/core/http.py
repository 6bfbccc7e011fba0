"""One kept-alive connection to the server, for the client and the agent.

It is built on http.client because the usual libraries take longer to import than a command
takes to run.
"""

import hashlib
import http.client
import selectors
import socket
import ssl
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO
from urllib.parse import urlsplit

import msgspec

from clustermgr.core.errors import BadInput, Unreachable

CONNECT_TIMEOUT_SECONDS = 10
CHUNK_BYTES = 256 * 1024
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # Windows has no poll

Body = bytes | IO[bytes] | Iterable[bytes] | None


class WrongCertificate(Unreachable):
    """Something answered, but it could not prove that it is our server."""


def pin_of(certificate: bytes) -> str:
    """The pin of a DER certificate: its SHA-256, in hex."""
    return hashlib.sha256(certificate).hexdigest()


def tls_context(*, pinned: bool) -> ssl.SSLContext:
    """If pinned, call `check_pin` after the handshake, before a byte of the request is sent."""
    if not pinned:
        return ssl.create_default_context()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def check_pin(url: str, pin: str | None, tls: ssl.SSLSocket | ssl.SSLObject | None) -> None:
    if pin and tls and pin_of(tls.getpeercert(binary_form=True) or b"") != pin:
        raise WrongCertificate(
            f"{url} showed a certificate other than the pinned one. If the server's "
            "certificate was replaced, ask its administrator for a new join or login line."
        )


def untrusted(url: str, error: ssl.SSLCertVerificationError) -> WrongCertificate:
    return WrongCertificate(
        f"The certificate of {url} is not trusted ({error.verify_message}). "
        "Use the join or login line from its administrator, which pins it."
    )


def no_answer(url: str, error: Exception) -> Unreachable:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return Unreachable(f"No answer from the server at {url} ({cause}).")


def message_in(body: bytes) -> str | None:
    """What an error says, if it is in the server's own form."""
    with suppress(ValueError, LookupError, TypeError, msgspec.DecodeError):
        return str(msgspec.json.decode(body)["error"]["message"])
    return None


def proxy_limit(url: str, what: str) -> str:
    """What to say of a 413 that is not in the server's own form."""
    return (
        f"{what} is too large for the proxy at {url}. "
        "Ask an administrator to raise its limit, which in nginx is client_max_body_size."
    )


class Connection:
    """Use it from one thread at a time.

    With a pin, the server must show exactly that certificate. Without one, HTTPS is checked
    against the system's authorities. Every network failure is raised as Unreachable.
    """

    def __init__(self, url: str, *, token: str | None = None, pin: str | None = None) -> None:
        self.url = url.rstrip("/")
        self.token = token
        self.pin = pin
        try:
            parts = urlsplit(self.url)
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError
            self._prefix = parts.path
            self._http = _unopened(parts.scheme, parts.hostname, parts.port, pinned=bool(pin))
        except (ValueError, http.client.InvalidURL):
            raise BadInput(
                f'"{url}" is not a server address. Give one such as https://head:8088.'
            ) from None

    def request(
        self,
        method: str,
        path: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60,
    ) -> tuple[int, bytes]:
        """Return the status and the whole answer. A streamed body needs a Content-Length."""
        with self.stream(method, path, body, headers, timeout) as response:
            return response.status, b"".join(self.chunks(response))

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        body: Body = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = 60,
    ) -> Iterator[http.client.HTTPResponse]:
        """Send a request; read the answer through `chunks`. The time-out bounds each silence."""
        sent = dict(headers or {})
        if self.token:
            sent.setdefault("Authorization", f"Bearer {self.token}")
        response = None
        try:
            with self._reaching():
                response = self._exchange(method, self._prefix + path, body, sent, timeout)
            yield response
        finally:
            if response is None or not response.isclosed():
                self.close()  # the rest of this answer would be read as the next one

    def chunks(self, response: http.client.HTTPResponse) -> Iterator[bytes]:
        while True:
            with self._reaching():
                chunk = response.read(CHUNK_BYTES)
                if not chunk and response.length:
                    raise http.client.IncompleteRead(b"", response.length)
            if not chunk:
                return
            yield chunk

    def certificate(self) -> str | None:
        """The server's checked certificate as PEM, or None over plain HTTP."""
        with self._reaching():
            sock = self._open()
        der = sock.getpeercert(binary_form=True) if isinstance(sock, ssl.SSLSocket) else None
        return ssl.DER_cert_to_PEM_cert(der) if der else None

    def local_address(self) -> str:
        """This machine's address on the network that leads to the server."""
        with self._reaching():
            return self._open().getsockname()[0]

    def close(self) -> None:
        self._http.close()

    def hang_up(self) -> None:
        """From any thread: make the request that is waiting fail at once, as Unreachable."""
        if sock := self._http.sock:
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # TLS's own is not safe for threads

    def _exchange(
        self, method: str, path: str, body: Body, headers: dict[str, str], timeout: float
    ) -> http.client.HTTPResponse:
        self._open().settimeout(timeout)
        # A server that refuses an upload early stops reading it, but has said why.
        with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            self._http.request(method, path, body, headers)
        return self._http.getresponse()

    def _open(self) -> socket.socket:
        if self._http.sock and _has_news(self._http.sock):
            self.close()  # between requests, the only news is that the server hung up
        if not self._http.sock:
            self._http.connect()
            tls = self._http.sock if isinstance(self._http.sock, ssl.SSLSocket) else None
            try:
                check_pin(self.url, self.pin, tls)
            except WrongCertificate:
                self.close()
                raise
        return self._http.sock

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            self.close()
            raise untrusted(self.url, error) from error
        except (OSError, http.client.HTTPException) as error:
            self.close()
            raise no_answer(self.url, error) from error


def _unopened(
    scheme: str, host: str, port: int | None, *, pinned: bool
) -> http.client.HTTPConnection:
    if scheme == "http":
        return http.client.HTTPConnection(
            host, port, timeout=CONNECT_TIMEOUT_SECONDS, blocksize=CHUNK_BYTES
        )
    context = tls_context(pinned=pinned)
    return http.client.HTTPSConnection(
        host, port, timeout=CONNECT_TIMEOUT_SECONDS, blocksize=CHUNK_BYTES, context=context
    )


def _has_news(sock: socket.socket) -> bool:
    with _Selector() as selector:
        selector.register(sock, selectors.EVENT_READ)
        return bool(selector.select(0))
