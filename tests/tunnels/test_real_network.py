"""A shell and a port through nginx, TLS with a pin and two servers, to a node that lets none in."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from clustermgr.core import join
from tests import live, nginx
from tests.tunnels.conftest import Desk, need
from tests.tunnels.terminals import PROMPT
from tests.tunnels.test_exec import fetch
from tests.tunnels.test_shell import SUBMITTED
from tests.waiting import wait_until

pytestmark = pytest.mark.timeout(400)


def site(home, servers, unix_socket):
    """It deals requests to the servers in turn."""
    listed = " ".join(f"server {url.removeprefix('https://')};" for url in servers)
    return lambda port: (
        f"""
        upstream both {{ {listed} }}
        server {{
            listen 127.0.0.1:{port} ssl; listen unix:{unix_socket} ssl;
            ssl_certificate {home}/tls/certificate.pem; ssl_certificate_key {home}/tls/key.pem;
            location / {{
                proxy_pass https://both; proxy_http_version 1.1; proxy_set_header Host $http_host;
                proxy_set_header Upgrade $http_upgrade;
                proxy_set_header Connection $http_connection;
            }}
        }}"""
    )


def test_they_outlast_each_server_and_the_agent(start_cluster, tmp_path, monkeypatch):
    need("ip")
    if os.geteuid() or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs root, to make a network namespace")
    cluster = start_cluster("--no-agent", "--listen=127.0.0.1")
    second = live.Installation(cluster.home)
    second._log = tmp_path / "second.log"
    with ExitStack() as stack:
        second.start("server", "--port=0", "--listen=127.0.0.1")
        stack.callback(second.process.kill)
        other = second.wait_for(lambda: re.search(r"Serving (\S+)\.$", second.log, re.M))[1]
        unix_socket = start_cluster.folder / "nginx.socket"
        port = stack.enter_context(
            nginx.serving(site(cluster.home, (cluster.url, other), unix_socket))
        )
        url = f"https://127.0.0.1:{port}"

        seal = ["unshare", "--net", sys.executable, Path(__file__).with_name("sealed.py")]
        sealed = subprocess.Popen([*seal, str(port), unix_socket], stdout=subprocess.PIPE)
        stack.callback(sealed.kill)
        assert sealed.stdout.readline() == b"ready\n"
        code = join.decode(cluster.run("nodes", "add", "--terse").stdout)._replace(url=url)
        agent = start_cluster.unstarted(name="sealed")

        def start_agent():
            with monkeypatch.context() as patch:
                inside = ["nsenter", f"--net=/proc/{sealed.pid}/ns/net"]
                patch.setattr(live, "CLUSTERMGR", [*inside, *live.CLUSTERMGR])
                agent.start("agent", "--join", code.encode(), "--name=sealed", "--cpus=4")

        start_agent()
        wait_until(lambda: cluster.query("SELECT 1 FROM nodes_node WHERE state = 'RUNNING'"))
        desk = Desk(cluster, tmp_path, stack)
        desk.env["CLUSTERMGR_HOME"] = str(tmp_path)
        config = f'url = "{url}"\ntoken = "{cluster.token}"\npin = "{cluster.pin}"\n'
        (tmp_path / "client.toml").write_text(config)

        job, inside, web_port = desk.web_server()
        (inside / "page").write_text("hello")
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", web_port))
        local = desk.screen("forward", job, f"0:{web_port}").see(r"127.0.0.1:(\d+) is port")[1]
        assert {fetch(local, "page") for _ in range(6)} == {b"hello"}

        screen = desk.screen("shell")
        screen.see(SUBMITTED)
        screen.see(PROMPT)
        screen.type("n=0; echo once$n\n")
        screen.see("once0")

        def kill_servers():
            second.process.kill()
            cluster.part("server").kill()  # `up` starts it again

        def restart_agent():
            agent.process.kill()
            agent.process.wait()
            start_agent()

        for turn, fault in enumerate((kill_servers, restart_agent), start=1):
            fault()
            screen.see("Reconnecting")
            screen.type("echo turn$((++n))\n")
            screen.see(f"turn{turn}")
        assert fetch(local, "page") == b"hello"
        screen.type("exit 3\n")
        assert screen.status() == 3
        assert screen.text.count("once0") == 1

        (tmp_path / "client.toml").write_text(config.replace(cluster.pin, "0" * 64))
        assert b"pinned" in desk.run("clustermgr", "exec", job, "true", status=3).stderr
