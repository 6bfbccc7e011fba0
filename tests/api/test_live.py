"""The API on a real server, with real notices from PostgreSQL."""

import hashlib
import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

from clustermgr.core.http import Connection
from tests.waiting import wait_until


def call(cluster, method, path, body=None):
    """The status, and the answer: decoded if it is JSON."""
    connection = Connection(cluster.url, token=cluster.token)
    try:
        sent = json.dumps(body).encode() if isinstance(body, dict) else body
        status, answer = connection.request(method, path, sent, timeout=120)
    finally:
        connection.close()
    return status, json.loads(answer) if answer.startswith(b'{"') else answer


def submit(cluster, **submission):
    return call(cluster, "POST", "/api/v1/job-clusters/", submission)[1]["id"]


def test_one_call_submits_once_and_waits(live, tmp_path):
    submission = {"command": ["true"], "count": 3, "max_running": 1, "name": tmp_path.name}
    assert call(live, "POST", "/api/v1/job-clusters/?wait=soon", submission)[0] == 400
    status, ended = call(live, "POST", "/api/v1/job-clusters/?wait=300", submission)
    assert (status, ended["counts"]["COMPLETED"]) == (201, 3)
    named = "SELECT id FROM jobs_jobcluster WHERE name = %s"
    assert live.query(named, [tmp_path.name]) == [(ended["id"],)]


def test_a_job_is_submitted_awaited_and_read_in_three_calls(live):
    cluster = submit(live, command=["echo", "hi"])
    _, ended = call(live, "GET", f"/api/v1/job-clusters/{cluster}/?wait=300")
    assert ended["counts"]["COMPLETED"] == 1
    assert call(live, "GET", f"/api/v1/applications/{cluster}.0/output/text/") == (200, b"hi\n")


def test_a_large_file_goes_up_in_chunks_and_comes_back(live):
    pieces = [random.Random(seed).randbytes(2**20) for seed in range(6)]
    path = f"/api/v1/files/{hashlib.sha256(b''.join(pieces)).hexdigest()}/"
    assert call(live, "PUT", path, iter(pieces))[1]["size"] == 6 * 2**20
    assert call(live, "GET", path) == (200, b"".join(pieces))


def test_a_poll_outlives_a_restart_of_postgresql(start_cluster):
    cluster = start_cluster("--no-agent")
    held = submit(cluster, command=["true"], hold=True)
    server, postgres = cluster.part("server"), cluster.part("postgres")
    with ThreadPoolExecutor() as callers:
        path = f"/api/v1/job-clusters/{held}/events/?after=1&wait=300"
        poll = callers.submit(answered, cluster, "GET", path)
        postgres.send_signal(signal.SIGINT)  # a fast shutdown, after which `up` restarts it
        wait_until(lambda: cluster.part("postgres") not in (None, postgres))
        answered(cluster, "POST", "/api/v1/applications/release/", {"ids": [str(held)]})
        assert [event["type"] for event in poll.result()["results"]] == ["JOB_RELEASED"]
    assert call(cluster, "GET", "/healthz")[0] == 200
    assert cluster.part("server") == server


def answered(cluster, *request):
    """Repeat a call for as long as the server says that its database is away."""

    def attempt():
        status, answer = call(cluster, *request)
        assert status in (200, 503), answer
        return status == 200 and answer

    return wait_until(attempt)
