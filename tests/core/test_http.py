import http.server
import ssl
import threading
from contextlib import closing

import pytest

from clustermgr.core.errors import BadInput, Unreachable
from clustermgr.core.http import Connection, WrongCertificate
from clustermgr.launcher.home import Home
from clustermgr.launcher.tls import own_certificate


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.client_address, self.headers["Authorization"]))
        self.send_response(200)
        self.send_header("Content-Length", "9" if self.path == "/short" else "2")
        self.end_headers()
        self.wfile.write(b"ok")
        self.close_connection = self.path != "/"

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    def shutdown_request(self, request):
        super().shutdown_request(request)
        self.hung_up.set()


@pytest.fixture
def server(tmp_path):
    certificate = own_certificate(Home(tmp_path), ["localhost"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate.file, certificate.key)
    with Server(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.pin = f"https://127.0.0.1:{server.server_port}", certificate.pin()
        server.seen, server.hung_up = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_connection_is_kept_and_reopened_when_the_server_has_hung_up(server):
    with closing(Connection(server.url, token="t", pin=server.pin)) as connection:
        assert connection.request("GET", "/") == connection.request("GET", "/bye") == (200, b"ok")
        assert server.hung_up.wait(60)
        assert connection.request("GET", "/") == (200, b"ok")
    first, second, third = server.seen
    assert first == second != third
    assert first[1] == "Bearer t"


@pytest.mark.parametrize("pin", [None, "0" * 64])
def test_the_token_never_goes_to_a_server_that_cannot_prove_itself(server, pin):
    with pytest.raises(WrongCertificate):
        Connection(server.url, token="t", pin=pin).request("GET", "/")
    assert server.seen == []


def test_an_answer_that_is_cut_short_is_an_error(server):
    with pytest.raises(Unreachable):
        Connection(server.url, pin=server.pin).request("GET", "/short")


@pytest.mark.parametrize("url", ["head:8088", "ftp://head", "http://", "http://a:b", "http://a b"])
def test_a_bad_address_is_refused(url):
    with pytest.raises(BadInput, match="not a server address"):
        Connection(url)
