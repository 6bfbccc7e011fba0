"""Where the server listens, and the addresses by which others reach it."""

import errno
import ipaddress
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.network import own_addresses
from clustermgr.launcher import environment
from clustermgr.launcher.home import Home
from clustermgr.launcher.tls import Certificate, own_certificate

LOOPBACK = "127.0.0.1"
BACKLOG = 4096  # after a restart, every agent calls at once


@dataclass(frozen=True)
class Listening:
    """The command line's choices."""

    port: int = environment.DEFAULT_PORT
    listen: str | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    plain_http: bool = False

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise BadInput("--tls-cert and --tls-key go together. Give both, or neither.")
        if self.tls_cert and self.plain_http:
            raise BadInput("--plain-http serves no TLS, so it cannot go with --tls-cert.")

    @property
    def host(self) -> str:
        return (self.listen or LOOPBACK).strip("[]")

    def as_arguments(self) -> list[str]:
        """The options that make these choices again, from any folder."""
        arguments = [f"--port={self.port}"]
        if self.listen:
            arguments.append(f"--listen={self.listen}")
        if self.tls_cert and self.tls_key:
            arguments.append(f"--tls-cert={self.tls_cert.absolute()}")
            arguments.append(f"--tls-key={self.tls_key.absolute()}")
        return [*arguments, "--plain-http"] if self.plain_http else arguments

    def bind(self) -> socket.socket:
        try:
            family, *_, where = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)[0]
            return socket.create_server(
                where, family=family, backlog=BACKLOG, dualstack_ipv6=self.host == "::"
            )
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None) == errno.EADDRINUSE:
                raise Refused(
                    f"Port {self.port} of {self.host} is in use. "
                    "Stop what holds it, or choose another with --port."
                ) from error
            if isinstance(error, PermissionError):
                raise Refused(f"Only root may use port {self.port}. Choose 1024 or up.") from error
            raise BadInput(
                f'Cannot listen on "{self.host}". Give a name or an address of this machine, '
                "with no port, or 0.0.0.0 for all of them."
            ) from error


@dataclass(frozen=True)
class Address:
    url: str  # for other machines
    pin: str | None
    local_url: str  # for this one
    local_pin: str | None
    certificate: Certificate | None

    @property
    def environment(self) -> dict[str, str]:
        """How the settings learn of it."""
        return {"CLUSTERMGR_SERVER_URL": self.url, "CLUSTERMGR_CERTIFICATE_PIN": self.pin or ""}


def address_of(listener: socket.socket, choices: Listening, home: Home) -> Address:
    bound, port = listener.getsockname()[:2]
    everywhere = ipaddress.ip_address(bound).is_unspecified
    secure = not choices.plain_http and bool(choices.listen or choices.tls_cert)

    def url_at(host: str) -> str:
        return f"http{'s' if secure else ''}://{f'[{host}]' if ':' in host else host}:{port}"

    url = environment.server_url() or url_at(_outward_name() if everywhere else choices.host)
    local_url = url_at(LOOPBACK if everywhere else bound)
    given_pin = environment.text("CLUSTERMGR_CERTIFICATE_PIN") or None
    if not secure:
        return Address(url, given_pin, local_url, None, None)

    host = urlsplit(url).hostname or bound
    if choices.tls_cert and choices.tls_key:
        certificate = Certificate(choices.tls_cert.absolute(), choices.tls_key.absolute())
    else:
        names = [host, socket.gethostname(), "localhost", *map(str, own_addresses())]
        certificate = own_certificate(home, names)
    local_pin = certificate.pin()
    pin = None if choices.tls_cert and certificate.is_trusted_for(host) else local_pin
    return Address(url, given_pin or pin, local_url, local_pin, certificate)


def _outward_name() -> str:
    """This machine's name if that leads to it from the network, and otherwise its address."""
    outward = [str(each) for each in own_addresses() if not each.is_loopback]
    with suppress(OSError):
        if socket.gethostbyname(name := socket.getfqdn()) in outward:
            return name
    return outward[0] if outward else LOOPBACK
