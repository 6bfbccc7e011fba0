"""The server's certificate: one of its own, or one that the administrator supplies."""

import ipaddress
import ssl
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from clustermgr.core import locks
from clustermgr.core.errors import BadInput
from clustermgr.core.http import pin_of
from clustermgr.core.private_files import write_private
from clustermgr.launcher.home import Home

# Agents and clients pin it, so a new one means that every machine must join again.
OWN_LIFETIME = timedelta(days=30 * 365)


@dataclass(frozen=True)
class Certificate:
    file: Path
    key: Path

    def pin(self) -> str:
        anyone = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        anyone.check_hostname, anyone.verify_mode = False, ssl.CERT_NONE
        return pin_of(self._show_to(anyone, None))

    def is_trusted_for(self, host: str) -> bool:
        """Whether the system's authorities vouch for it. It then needs no pin, and may renew."""
        try:
            self._show_to(ssl.create_default_context(), host)
        except ssl.SSLCertVerificationError:
            return False
        return True

    def _show_to(self, caller: ssl.SSLContext, host: str | None) -> bytes:
        """Shake hands in memory, and return the certificate as a caller would see it."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.file, self.key, password="")
        except OSError as error:
            raise BadInput(
                f"Cannot serve TLS with {self.file} and {self.key}. They must be a certificate and "
                f"its own key, as PEM, with no passphrase ({error.strerror})."
            ) from error
        up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = caller.wrap_bio(down, up, server_hostname=host)
        server = context.wrap_bio(up, down, server_side=True)
        while True:
            with suppress(ssl.SSLWantReadError):
                client.do_handshake()
                return client.getpeercert(binary_form=True) or b""
            with suppress(ssl.SSLWantReadError):
                server.do_handshake()


def own_certificate(home: Home, names: Iterable[str]) -> Certificate:
    """The self-signed certificate in the state folder, made for these names on first use."""
    folder = home.folder("tls")
    own = Certificate(folder / "certificate.pem", folder / "key.pem")
    with locks.holding(home.lock("tls")):
        if not own.file.exists():
            certificate, key = _self_signed(names)
            write_private(own.key, key)
            write_private(own.file, certificate)
    return own


def _self_signed(names: Iterable[str]) -> tuple[bytes, bytes]:
    from cryptography import x509  # late: it is needed once, and `up` would keep its memory
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    def alternative_name(name: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ipaddress.ip_address(name))
        except ValueError:
            return x509.DNSName(name.encode("idna").decode())

    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    # Browsers and OpenSSL confuse two self-signed certificates that have the same subject.
    subject = x509.Name.from_rfc4514_string(f"CN=clustermgr {serial % 16**8:08x}")
    start = datetime.now(UTC) - timedelta(days=1)  # other machines' clocks may be behind
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial)
        .not_valid_before(start)
        .not_valid_after(start + OWN_LIFETIME)
        .add_extension(x509.SubjectAlternativeName(map(alternative_name, set(names))), False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), True)
        .add_extension(x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
