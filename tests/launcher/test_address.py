import ssl
from pathlib import Path

import pytest

from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.http import pin_of
from clustermgr.launcher.address import Listening, address_of
from clustermgr.launcher.home import Home
from clustermgr.launcher.tls import own_certificate


def address(folder, **choices):
    listening = Listening(port=0, **choices)
    with listening.bind() as listener:
        return address_of(listener, listening, Home(folder))


def pin_of_file(path):
    return pin_of(ssl.PEM_cert_to_DER_cert(path.read_text()))


def test_by_default_only_this_machine_can_connect(tmp_path):
    found = address(tmp_path)
    assert found.url.startswith("http://127.0.0.1:")
    assert (found.pin, found.certificate) == (None, None)


def test_listen_makes_one_private_certificate_and_pins_it(tmp_path):
    first, second = address(tmp_path, listen="127.0.0.2"), address(tmp_path, listen="127.0.0.3")
    assert first.url.startswith("https://127.0.0.2:")
    assert first.pin == second.pin == pin_of_file(first.certificate.file)
    assert first.certificate.key.stat().st_mode & 0o777 == 0o600


def test_plain_http_must_be_asked_for(tmp_path):
    assert address(tmp_path, listen="127.0.0.2", plain_http=True).url.startswith("http://")


def test_a_given_certificate_is_pinned_unless_an_authority_vouches_for_it(tmp_path, monkeypatch):
    given = own_certificate(Home(tmp_path / "elsewhere"), ["head.example"])
    files = {"tls_cert": given.file, "tls_key": given.key}
    monkeypatch.setenv("CLUSTERMGR_SERVER_URL", "https://head.example")
    assert address(tmp_path, **files).pin == pin_of_file(given.file)

    monkeypatch.setenv("SSL_CERT_FILE", str(given.file))
    trusted = address(tmp_path, **files)
    assert (trusted.url, trusted.pin) == ("https://head.example", None)
    assert trusted.local_pin == pin_of_file(given.file)


def test_a_key_of_another_certificate_is_refused(tmp_path):
    one, other = (own_certificate(Home(tmp_path / name), [name]) for name in ("one", "other"))
    with pytest.raises(BadInput, match="a certificate and its own key"):
        address(tmp_path, tls_cert=one.file, tls_key=other.key)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"tls_cert": Path("a")}, "go together"),
        ({"tls_cert": Path("a"), "tls_key": Path("b"), "plain_http": True}, "serves no TLS"),
        ({"listen": "x" * 70}, "Cannot listen on"),
    ],
)
def test_choices_that_cannot_work_are_refused(tmp_path, choices, message):
    with pytest.raises(BadInput, match=message):
        address(tmp_path, **choices)


def test_a_port_in_use_is_named():
    with Listening(port=0).bind() as holder:
        port = holder.getsockname()[1]
        with pytest.raises(Refused, match=f"Port {port} of 127.0.0.1 is in use"):
            Listening(port=port).bind()
