"""A real mail server and a real webhook receiver on loopback, each of which can be down."""

import email
import email.policy
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller


class MailServer:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.received, self._running = [], None

    def up(self):
        self._running = Controller(self, "127.0.0.1", self.port, ready_timeout=60)
        self._running.start()

    def down(self):
        if self._running:
            self._running.stop()
            self._running = None

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("nobody@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.received.append(email.message_from_bytes(envelope.content, policy=email.policy.SMTP))
        return "250 OK"


class Webhook(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiver)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/hook/s3cret?key=1"
        self.status, self.received, self.paths = 200, [], []


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.paths.append(self.path)
        if self.server.status == 200:
            self.server.received.append(body)
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def smtp(settings):
    server = MailServer()
    settings.SENDS_MAIL = True
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", server.port
    server.up()
    yield server
    server.down()


@pytest.fixture
def webhook(settings):
    with Webhook() as server:
        settings.NOTIFY_SERVICES, settings.NOTIFY_HOSTS = ["webhook", "ntfy"], [server.host]
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
