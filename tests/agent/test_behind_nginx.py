"""Nodes that reach the server only through nginx: with its defaults, and as the manual has it."""

import os
import re
import socket
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from clustermgr.agent import link
from clustermgr.core import join
from clustermgr.core.errors import Refused, Unreachable
from clustermgr.launcher.home import Home
from clustermgr.launcher.tls import own_certificate
from tests import nginx
from tests.live import CLUSTERMGR, Clusters, Installation

pytestmark = pytest.mark.xdist_group("nginx")


def join_through(cluster, name, url, pin=None):
    code = join.decode(cluster.run("nodes", "add", "--terse").stdout)._replace(url=url, pin=pin)
    agent = Installation(cluster.home.with_name(name))
    cluster.agents.append(agent)
    agent.start("agent", "--join", code.encode(), f"--name={name}")
    is_there = "SELECT 1 FROM nodes_node WHERE name = %s AND state = 'RUNNING'"
    agent.wait_for(lambda: cluster.query(is_there, [name]))


@pytest.fixture(scope="module")
def site():
    with Clusters() as start:
        cluster = start("--no-agent")
        with nginx.proxy(cluster.url) as url:
            join_through(cluster, "plain", url)
            yield SimpleNamespace(cluster=cluster, url=url)


def test_as_the_manual_has_it_large_files_and_tunnels_pass(site, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/network.md").read_text()
    (block,) = re.findall(r"```nginx\n(.*?)```", manual, re.DOTALL)
    certificate = own_certificate(Home(tmp_path / "tls"), ["localhost"])
    block = block.replace("/etc/ssl/jobs/chain.pem", str(certificate.file))
    block = block.replace("/etc/ssl/jobs/key.pem", str(certificate.key))
    block = block.replace("http://127.0.0.1:8088", site.cluster.url)
    (tmp_path / "input").write_bytes(content := os.urandom(5 * 2**20))
    with nginx.serving(
        lambda port: block.replace("listen 443", f"listen 127.0.0.1:{port}")
    ) as port:
        join_through(site.cluster, "tuned", f"https://127.0.0.1:{port}", certificate.pin())
        script = "n=0; until [ -e copy ] || [ $((n += 1)) = 1200 ]; do sleep 0.1; done"
        arguments = ("--terse", "--on=tuned", "--send=input", "--", "sh", "-c", script)
        job = site.cluster.run("run", *arguments, cwd=tmp_path).stdout.strip()
        site.cluster.wait_for(lambda: site.cluster.client().cluster(job)[0].status == "RUNNING")
        inside = [*CLUSTERMGR, "exec", job, "--", "tee", "piped"]
        echoed = subprocess.run(inside, env=site.cluster.env, input=content, capture_output=True)
        assert (echoed.stderr, echoed.returncode, echoed.stdout == content) == (b"", 0, True)
        site.cluster.run("exec", job, "--", "ln", "piped", "copy", check=False)
        site.cluster.run("wait", job)
    assert (tmp_path / "copy").read_bytes() == content


def test_a_job_that_prints_more_than_nginx_passes_at_once_is_reported_whole(site):
    printed = site.cluster.run("run", "--wait", "--on=plain", "--", "seq", "300000").stdout
    assert printed.split() == [str(n) for n in range(1, 300_001)]


def test_a_file_passes_or_fails_its_job_with_the_cause(site, tmp_path):
    (tmp_path / "input").write_bytes(bytes(3 * 2**20))
    script = "head -c 900000 input > small; cat input input > large"
    arguments = ("run", "--wait", "--on=plain", "--send=input", "--", "sh", "-c", script)
    ran = site.cluster.run(*arguments, cwd=tmp_path, check=False)
    assert ran.returncode
    cause = f'"large" cannot be returned: a file of 6 MiB is too large for the proxy at {site.url}'
    assert cause in " ".join(ran.stderr.split())
    assert (tmp_path / "small").stat().st_size == 900_000


def test_a_transfer_that_always_times_out_is_given_up_only_if_syncs_pass(tmp_path):
    (tmp_path / "result").write_text("42")
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        nginx.proxy(
            f"http://127.0.0.1:{silent.getsockname()[1]}", "proxy_read_timeout 20ms;"
        ) as url,
        (tmp_path / "result").open("rb") as file,
    ):
        node = link.Link(url, None, "token")
        for syncs in (*[0] * 2 * link.MAX_BREAKS, *range(link.MAX_BREAKS - 1)):
            node._syncs = syncs
            with pytest.raises(Unreachable):
                node.upload(file)
        node._syncs += 1
        with pytest.raises(Refused, match=r"broke 8 times .* answered 504"):
            node.upload(file)
        node.connection.close()
