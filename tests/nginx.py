"""Real nginx in front of a server, with its defaults unless given directives."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.waiting import wait_until

PROGRAM = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
_TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def proxy(upstream, directives=""):
    """Yield the proxy's address. The directives go in the location that passes requests on."""
    location = f"location / {{ proxy_pass {upstream}; {directives} }}"
    with serving(lambda port: f"server {{ listen 127.0.0.1:{port}; {location} }}") as port:
        yield f"http://127.0.0.1:{port}"


@contextmanager
def serving(site):
    """Yield a free port, on which nginx runs with `site(port)` in its http block."""
    if not PROGRAM and not os.environ.get("CI"):
        pytest.skip("no nginx: install Debian's nginx-light")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="clustermgr-nginx-") as folder:
        os.chmod(folder, 0o755)  # as root, its worker takes another account
        paths = " ".join(f"{kind}_temp_path {kind};" for kind in _TEMPORARY)
        Path(folder, "nginx.conf").write_text(
            "daemon off; pid nginx.pid; error_log stderr; events {}\n"
            f"http {{ access_log off; {paths}\n{site(port)}\n}}\n"
        )
        with subprocess.Popen([PROGRAM, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:
            try:
                wait_until(lambda: _listens(nginx, port))
                yield port
            finally:
                nginx.terminate()


def _listens(nginx, port):
    assert nginx.poll() is None, "nginx does not start"
    with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
