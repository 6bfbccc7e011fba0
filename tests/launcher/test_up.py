import re
import signal
import ssl
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import pytest

from clustermgr.core.errors import Unreachable
from clustermgr.core.http import Connection
from tests.live import Installation

PARTS = ("server", "scheduler", "agent", "postgres")


def test_the_demo_runs_over_tls_from_a_path_with_spaces_and_the_link_logs_in(start_cluster):
    cluster = start_cluster.unstarted("--demo", "--listen=127.0.0.1", name="my state").up()
    assert cluster.url.startswith("https://127.0.0.1:")
    cluster.run("wait", "1")
    assert "clustermgr logs 1.11" in cluster.log
    assert "pi is about 3.14" in cluster.run("logs", "1.11").stdout

    as_curl_would = ssl.create_default_context(cafile=cluster.home / "tls" / "certificate.pem")
    as_curl_would.verify_flags |= ssl.VERIFY_X509_STRICT
    link = re.search(r"Log in +(\S+)", cluster.log)[1]
    with urllib.request.urlopen(link, context=as_curl_would) as page:
        assert "Secure" in page.headers["Set-Cookie"]

    node = cluster.add_agent("--cpus=1")  # whose join code pins the certificate
    assert "hi" in cluster.run("run", "--wait", "--on", node.name, "--", "echo", "hi").stdout
    assert "no issues" in cluster.run("manage", "check", "--deploy").stdout
    assert cluster.token not in cluster.log
    for name in ("client.toml", "secret", "tls/key.pem"):
        assert (cluster.home / name).stat().st_mode & 0o777 == 0o600


def test_a_job_outlives_every_part_and_up_itself_until_down(start_cluster, start_long_job):
    cluster = start_cluster("--cpus=2")
    token, job = cluster.token, start_long_job(cluster)

    killed = {name: cluster.part(name) for name in PARTS}
    for process in killed.values():
        process.kill()
    cluster.wait_for(lambda: all(cluster.part(name) not in (None, killed[name]) for name in PARTS))
    cluster.wait_for(lambda: not cluster.run("run", "--wait", "--", "true", check=False).returncode)

    frozen = cluster.part("server")
    frozen.suspend()  # so that it still holds the port when the next `up` comes
    cluster.stop(signal.SIGKILL)
    assert cluster.up().token == token

    assert cluster.stop(signal.SIGINT) == 0
    assert "1 job still running" in cluster.log
    assert not any(cluster.part(name) for name in PARTS)
    assert job.is_running

    cluster.arguments = ()
    cluster.up()
    assert "The agent keeps --cpus=2 from an earlier start" in cluster.log
    job.end()
    cluster.run("wait", job.id)
    assert len(job.starts) == 1

    last = start_long_job(cluster, "last")
    assert "1 job" in cluster.run("down").stderr
    assert cluster.process.wait(timeout=60) == 0
    assert not last.is_running
    assert not any(cluster.part(name) for name in PARTS)


def test_down_clears_up_after_a_killed_up(start_cluster):
    cluster = start_cluster("--no-agent")
    assert cluster.part("agent") is None
    cluster.stop(signal.SIGKILL)
    cluster.run("down")
    assert not any(cluster.part(name) for name in PARTS)


def test_a_second_up_on_the_same_state_is_refused_and_harms_nothing(live):
    second = live.run("up", "--port=0", check=False)
    assert second.returncode == 1
    assert f"already running from {live.home} (process {live.process.pid})" in second.stderr
    live.run("q")


def test_a_port_in_use_is_refused_before_a_database_is_made(live, start_cluster):
    other = start_cluster.unstarted()
    result = other.run("up", f"--port={live.port}", check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert f"Port {live.port} of 127.0.0.1 is in use" in result.stderr
    assert not (other.home / "postgresql").exists()


@pytest.mark.parametrize(
    ("env", "status", "message"),
    [
        ({"DATABASE_URL": "postgres:///jobs?host={home}"}, 3, "Cannot reach the database"),
        ({"CLUSTERMGR_HOME": "/dev/null/state"}, 1, "Cannot make the state folder"),
    ],
)
def test_a_bad_setting_stops_up_with_one_line(start_cluster, env, status, message):
    cluster = start_cluster.unstarted()
    env = {name: value.format(home=cluster.home) for name, value in env.items()}
    result = cluster.run("up", "--port=0", env=env, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (status, 1)
    assert message in result.stderr


def test_a_second_server_shares_the_database_and_stops_quietly_under_load(live, start_cluster):
    second = start_cluster.unstarted(env={"DATABASE_URL": live.database_url})
    second.start("server", "--port=0")
    url = second.wait_for(lambda: re.search(r"Serving (\S+)\.$", second.log, re.M))[1]
    live.run("run", "--wait", "--", "true", env={"CLUSTERMGR_URL": url})

    def ask():
        with closing(Connection(url, token=live.token)) as link, suppress(Unreachable):
            return link.request("GET", "/api/v1/users/", timeout=120)[0]

    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with ThreadPoolExecutor(12) as threads, psycopg.connect(live.database_url) as obstacle:
        obstacle.execute("LOCK auth_user_groups")
        answers = [threads.submit(ask) for _ in range(12)]
        second.wait_for(lambda: live.query(waiting) >= [(8,)])
        assert second.stop() == 0
    assert {answer.result() for answer in answers} == {None}  # cut, so that a client repeats it
    assert re.search(r"Stopping with \d+ requests unanswered.\n\Z", second.log)
    assert "Traceback" not in second.log
    live.run("q")


def test_servers_share_the_port_and_each_works_without_the_other(start_cluster):
    cluster = start_cluster("--cpus=1", "--servers=2")
    first, second = cluster.part("server"), cluster.part("server 2")
    cluster.wait_for(lambda: cluster.log.count("Serving") == 2)

    def is_answered():
        with closing(Connection(cluster.url, token=cluster.token)) as link:
            return link.request("GET", "/api/v1/users/me/")[0] == 200

    for frozen in (first, second):
        frozen.suspend()
        try:
            cluster.wait_for(lambda frozen=frozen: frozen.status() == "stopped")
            assert is_answered()
        finally:
            frozen.resume()
    second.kill()
    assert cluster.run("run", "--wait", "--", "echo", "hi").stdout == "hi\n"
    cluster.wait_for(lambda: cluster.part("server 2") not in (None, second))
    assert cluster.part("server") == first
    assert cluster.stop() == 0
    assert not cluster.part("server 2")


def test_the_supervisor_does_without_django():
    check = "import sys, clustermgr.cli.up; sys.exit('django' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_up_does_not_bring_its_own_removed_node_back(start_cluster):
    cluster = start_cluster()
    [(name,)] = cluster.query("SELECT name FROM nodes_node")
    cluster.run("nodes", "remove", name)
    cluster.wait_for(lambda: "so this machine runs no jobs" in cluster.log)
    cluster.stop()

    cluster.up()
    assert "so this machine runs no jobs" in cluster.log
    assert cluster.part("agent") is None
    assert cluster.query("SELECT retired FROM nodes_node") == [(True,)]

    by_hand = Installation(cluster.home)
    by_hand.start("agent", "--join", cluster.run("nodes", "add", "--terse").stdout.strip())
    try:
        by_hand.wait_for(lambda: "is connected" in by_hand.log)
    finally:
        by_hand.stop()
    cluster.stop()
    cluster.up().run("run", "--wait", "--", "true")
