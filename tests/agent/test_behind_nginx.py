"""A node that reaches the server only through nginx, with its default limit of 1 MiB."""

import socket
from types import SimpleNamespace

import pytest

from clustermgr.agent import link
from clustermgr.core import join
from clustermgr.core.errors import Refused, Unreachable
from tests import nginx
from tests.live import Clusters, Installation

pytestmark = pytest.mark.xdist_group("nginx")


@pytest.fixture(scope="module")
def site():
    with Clusters() as start:
        cluster = start("--no-agent")
        with nginx.proxy(cluster.url) as url:
            code = join.decode(cluster.run("nodes", "add", "--terse").stdout)._replace(url=url)
            agent = Installation(start.folder / "far")
            cluster.agents.append(agent)
            agent.start("agent", "--join", code.encode(), "--name=far")
            agent.wait_for(lambda: cluster.query("SELECT 1 FROM nodes_node WHERE state='RUNNING'"))
            yield SimpleNamespace(cluster=cluster, url=url)


def test_a_job_that_prints_more_than_nginx_passes_at_once_is_reported_whole(site):
    printed = site.cluster.run("run", "--wait", "--", "seq", "300000").stdout
    assert printed.split() == [str(n) for n in range(1, 300_001)]


def test_a_file_passes_or_fails_its_job_with_the_cause(site, tmp_path):
    (tmp_path / "input").write_bytes(bytes(3 * 2**20))
    script = "head -c 900000 input > small; cat input input > large"
    arguments = ("run", "--wait", "--send=input", "--", "sh", "-c", script)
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
