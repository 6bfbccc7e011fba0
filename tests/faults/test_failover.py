"""Several servers and schedulers on one database, as real processes."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from django.db import connection

from clustermgr import Client
from clustermgr.client.connection import Connection
from clustermgr.control import frozen_servers
from clustermgr.core import http
from tests.waiting import wait_until

# Notes who writes to any table. A row here lasts only if the write that caused it is committed.
AUDIT = """
CREATE TABLE audit (writer text);
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO audit VALUES (current_setting('application_name'));
    RETURN NULL;
END $$
"""
AUDIT_EVERY_TABLE = """
DO $$ DECLARE name text; BEGIN
    FOR name IN SELECT tablename FROM pg_tables WHERE tablename ~ '^(jobs|nodes|scheduler)_' LOOP
        EXECUTE format('CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON %I '
                       'FOR EACH ROW EXECUTE FUNCTION audit()', name);
        COMMIT;
    END LOOP;
END $$
"""


def start_part(start_cluster, cluster, *arguments):
    part = start_cluster.unstarted(env={"DATABASE_URL": cluster.database_url})
    part.start(*arguments)
    return part


def test_two_servers_are_one_cluster(live, start_cluster, tmp_path):
    second = start_part(start_cluster, live, "server", "--port=0")
    url = second.wait_for(lambda: re.search(r"Serving (\S+)\.$", second.log, re.M))[1]
    script = f"until [ -e {tmp_path}/end ]; do sleep 0.05; done; echo over"
    body = {"command": ["timeout", "120", "sh", "-c", script]}
    key = {"Idempotency-Key": str(tmp_path)}

    first_id, second_id = (
        Connection(server, live.token).call("POST", "job-clusters/", body, headers=key)["id"]
        for server in (url, live.url)
    )
    assert first_id == second_id
    job = Client(url, live.token).job(f"{first_id}.0")
    assert job.wait_until_running(timeout=60) == "RUNNING"  # reported to the first server

    second.process.kill()
    second.process.wait()
    (tmp_path / "end").touch()
    job = live.client().job(job.id)
    assert job.wait(timeout=60)
    assert job.output() == "over\n"


def freeze_in_a_transaction(cluster, leader, holder):
    """Catch it placing a job, while it has the lease's row, a job cluster and a node locked."""

    def sessions(condition):
        where = f"application_name = %s AND {condition}"
        return cluster.query(f"SELECT 1 FROM pg_stat_activity WHERE {where}", [holder])

    def is_caught():
        leader.resume()
        with psycopg.connect(cluster.database_url) as obstacle:
            obstacle.execute("LOCK jobs_attempt IN SHARE MODE")
            cluster.client().connection.post("job-clusters/", {"command": ["/bin/true"]})
            wait_until(lambda: sessions("wait_event_type = 'Lock'"))
            leader.suspend()
        wait_until(lambda: not sessions("wait_event_type = 'Lock'"))
        return sessions("state <> 'idle' AND backend_xid IS NOT NULL")  # unless it gave up first

    wait_until(is_caught)


def test_a_standby_takes_over_from_a_frozen_leader_which_wakes_to_commit_nothing(start_cluster):
    cluster = start_cluster("--cpus=2")
    cluster.query(AUDIT)
    cluster.query(AUDIT_EVERY_TABLE)
    lease = "SELECT holder, epoch FROM scheduler_lease WHERE holder <> ''"
    [(holder, epoch)] = wait_until(lambda: cluster.query(lease))
    leader = cluster.part("scheduler")
    freeze_in_a_transaction(cluster, leader, holder)

    standby = start_part(start_cluster, cluster, "scheduler")
    standby.wait_for(lambda: "Leading as" in standby.log)
    assert cluster.client().cluster(1).wait(timeout=60)
    writes = "SELECT count(*) FROM audit WHERE writer = %s"
    before_waking = cluster.query(writes, [holder])

    leader.resume()
    is_back = "SELECT 1 FROM pg_stat_activity WHERE application_name = %s"
    cluster.wait_for(lambda: cluster.query(is_back, [holder]))
    cluster.run("run", "--array=5", "--wait", "--", "true")

    [(successor, new_epoch)] = cluster.query(lease)
    assert (successor.split(":")[1], new_epoch) == (str(standby.process.pid), epoch + 1)
    assert cluster.query(writes, [holder]) == before_waking
    assert cluster.query(writes, [successor]) != [(0,)]
    assert cluster.query("SELECT max(number) FROM jobs_attempt") == [(1,)]


def test_a_server_that_freezes_with_a_job_cluster_locked_holds_nothing_up_for_long(
    start_cluster, tmp_path
):
    cluster = start_cluster("--cpus=1")
    named = {"DATABASE_URL": f"{cluster.database_url}&application_name=lab"}
    second = start_cluster.unstarted(env=named)
    second.start("server", "--port=0")
    url = second.wait_for(lambda: re.search(r"Serving (\S+)\.$", second.log, re.M))[1]
    script = f"until [ -e {tmp_path}/end ]; do sleep 0.05; done"
    cluster.run("run", "--array=3", "--", "timeout", "120", "sh", "-c", script)
    cluster.client().job("1.0").wait_until_running(timeout=60)
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"

    def remove():
        with closing(http.Connection(url, token=cluster.token)) as link:
            body, kind = b'{"ids": ["1.2"]}', {"Content-Type": "application/json"}
            return link.request("POST", "/api/v1/applications/remove/", body, kind, 120)[0]

    with ThreadPoolExecutor(3) as threads:
        try:
            with psycopg.connect(cluster.database_url) as obstacle:
                obstacle.execute("SELECT 1 FROM jobs_application WHERE index = 2 FOR UPDATE")
                # One has the job cluster's lock, and two are next in line for it.
                removals = [threads.submit(remove) for _ in range(3)]
                wait_until(lambda: cluster.query(waiting) >= [(3,)])
                second.process.send_signal(signal.SIGSTOP)
            (tmp_path / "end").touch()
            assert cluster.client().cluster(1).wait(timeout=50)
        finally:
            second.process.send_signal(signal.SIGCONT)
        assert [removal.result() for removal in removals] == [503] * 3

    assert cluster.log.count(" lab, which fell silent in a transaction") == 1
    assert cluster.query("SELECT count(*), max(number) FROM jobs_attempt") == [(3, 1)]
    assert cluster.query("SELECT epoch FROM scheduler_lease") == [(1,)]
    woken = Client(url, cluster.token)
    woken.connection.post("job-clusters/", {"command": ["/bin/true"]})
    assert woken.cluster(2).wait(timeout=60)


@pytest.mark.django_db(transaction=True)
def test_only_a_server_that_is_silent_on_every_connection_is_disconnected(monkeypatch):
    opened = []

    def connect(name):
        parameters = {**connection.get_connection_params(), "application_name": name}
        opened.append(psycopg.connect(**parameters, autocommit=True))
        return opened[-1]

    def names(condition):
        with connection.cursor() as cursor:
            cursor.execute(
                f"SELECT application_name FROM pg_stat_activity WHERE {condition} AND pid IN "
                f"({', '.join(map(str, pids))})"
            )
            return {name.removeprefix(frozen_servers.PREFIX) for (name,) in cursor.fetchall()}

    frozen, unread, slow, resting = (
        connect(frozen_servers.PREFIX + name) for name in ("frozen", "unread", "slow", "resting")
    )
    listener = connect(frozen_servers.PREFIX + "slow")
    for each in (frozen, slow, connect("pg_dump")):
        each.execute("BEGIN")
    resting.execute("SELECT 1")
    unread.pgconn.send_query(b"SELECT repeat('x', 20000000)")
    pids = [each.info.backend_pid for each in opened]
    try:
        wait_until(lambda: names("wait_event = 'ClientWrite'"))
        wait_until(lambda: not names("query_start > now() - interval '2 s'"))
        listener.execute("SELECT 1")

        monkeypatch.setattr(frozen_servers, "SILENT_SECONDS", 2)
        frozen_servers.disconnect()

        wait_until(lambda: names("true") == {"slow", "resting", "pg_dump"})
        slow.execute("COMMIT")
    finally:
        for each in opened:
            each.close()
