import base64
from unittest.mock import ANY

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from clustermgr.core.messages import OutputPiece
from clustermgr.core.states import Stream
from clustermgr.web import topics
from tests.api.callers import awaited_topics, error_of


@pytest.fixture
def job(pool):
    """Running on n1."""
    pool.add_node()
    job = pool.submit_job("train", "{rate}", variables=["rate"], items=[["0.1"]], retries=1)
    pool.schedule()
    return job


def texts(answer):
    return [base64.b64decode(piece["data"]) for piece in answer["pieces"]]


def test_a_job_is_found_by_either_id(alice, job):
    shown = alice.read(f"applications/{job.job_id}/")
    assert (shown["status"], shown["node"], shown["values"]) == ("RUNNING", "n1", {"rate": "0.1"})
    assert alice.read(f"applications/{shown['yarn_id']}/") == shown | {"run_seconds": ANY}
    assert alice.read(f"applications/{job.job_id}/spec/")["command"] == ["train", "0.1"]
    assert alice.read(f"applications/{job.job_id}/why/")["code"] == "running"
    assert alice.rows(f"applications/{job.job_id}/events/", "type") == ["SUBMIT", "EXECUTE"]
    assert error_of(alice.get("applications/twelve/"))[0] == 400
    assert error_of(alice.get(f"applications/{job.cluster_id}.1/"))[0] == 404


def test_others_see_a_job_without_its_private_fields(bob, admin, job):
    shown = bob.read(f"applications/{job.job_id}/")
    assert (shown["status"], shown["values"], shown["diagnostics"]) == ("RUNNING", None, None)
    assert bob.rows("job-clusters/", "command") == [None]
    assert admin.rows("applications/", "values") == [{"rate": "0.1"}]


def test_jobs_are_listed_by_range_and_status(pool, alice):
    cluster = pool.submit(count=5).pk
    alice.post("applications/hold/", {"ids": [f"{cluster}.1-2"]})
    assert alice.rows(f"job-clusters/{cluster}/jobs/", "index", first=1, last=3) == [1, 2, 3]
    assert alice.rows("applications/", "index", cluster=cluster, status="held") == [2, 1]
    assert alice.rows("applications/", "index", ids=f"{cluster}.0,{cluster}.4") == [4, 0]


def test_actions_take_whole_sets(pool, alice):
    first, second = pool.submit(count=4).pk, pool.submit(count=2).pk

    def act(name, ids, **more):
        return tuple(alice.post(f"applications/{name}/", {"ids": ids, **more}).json().values())[:3]

    assert act("hold", [f"{first}.0-1", str(second)], reason="later") == (4, 0, 0)
    assert act("release", [str(first)]) == (2, 0, 2)
    assert act("edit", [f"{first}.3"], memory_mib=2048) == (1, 0, 0)
    assert alice.read(f"applications/{first}.3/")["memory_mib"] == 2048
    assert act("remove", [f"{first}-{second}"]) == (6, 0, 0)


def test_an_action_on_a_set_with_someone_elses_job_changes_nothing(pool, alice):
    ids = [str(pool.submit().pk), str(pool.submit(owner=pool.user("bob")).pk)]
    assert error_of(alice.post("applications/remove/", {"ids": ids}))[0] == 403
    assert alice.rows("applications/", "status") == ["IDLE", "IDLE"]


def test_a_failed_job_is_retried_with_more_memory(pool, alice):
    pool.add_node()
    job = pool.submit_job()
    pool.schedule()
    pool.finish(job, 1)
    alice.post("applications/retry/", {"ids": [job.job_id], "memory_mib": 4096})
    shown = alice.read(f"applications/{job.job_id}/")
    assert (shown["status"], shown["memory_mib"]) == ("IDLE", 4096)


def test_a_poll_on_a_job_waits_while_it_has_a_status(pool, alice, job):
    path = f"applications/{job.job_id}/?wait=30"
    assert awaited_topics(alice.get(path))
    assert not awaited_topics(alice.get(f"{path}&while_status=IDLE&while_status=HELD"))
    pool.finish(job)
    assert not awaited_topics(alice.get(path))


def test_output_is_followed_through_both_streams_to_its_end(pool, alice, job):
    path = f"applications/{job.job_id}/output/?wait=30&stream=stdout&stream=stderr"
    both = {topics.output(job.pk), topics.cluster(job.cluster_id)}
    assert awaited_topics(alice.get(path)) == both
    pool.agent_of(job).write(job, b"out\xff")
    pool.agent_of(job).write(job, b"err", Stream.STDERR)
    assert not awaited_topics(alice.get(path))
    assert texts(alice.read(f"{path}&offset=1&offset=2")) == [b"ut\xff", b"r"]
    at_the_end = f"{path}&offset=4&offset=3"
    assert awaited_topics(alice.get(at_the_end))
    pool.finish(job)
    assert not awaited_topics(alice.get(at_the_end))
    assert [piece["complete"] for piece in alice.read(at_the_end)["pieces"]] == [True, True]


def test_output_can_wait_for_the_next_attempt_and_read_an_earlier_one(pool, alice, job):
    path = f"applications/{job.job_id}/output/"
    pool.agent_of(job).write(job, b"first")
    pool.finish(job, 1)
    assert awaited_topics(alice.get(path, {"attempt": 2, "wait": 30}))
    pool.schedule()
    pool.agent_of(job).write(job, b"second")
    assert (texts(alice.read(path)), alice.read(path)["attempt"]) == ([b"second"], 2)
    assert texts(alice.read(path, attempt=1)) == [b"first"]


def test_a_job_that_was_removed_unstarted_has_complete_empty_output(pool, alice):
    job = pool.submit_job()
    alice.post("applications/remove/", {"ids": [job.job_id]})
    [piece] = alice.read(f"applications/{job.job_id}/output/")["pieces"]
    assert (piece["data"], piece["complete"]) == ("", True)


def test_output_as_text_says_where_the_middle_is_missing(pool, alice, job):
    agent = pool.agent_of(job)
    agent.write(job, b"start")
    agent.sync(output=[OutputPiece(agent.container_of(job), Stream.STDOUT, 1005, b"end")])
    response = alice.get(f"applications/{job.job_id}/output/text/", HTTP_ACCEPT="text/plain")
    assert response.getvalue() == b"start\n[1,000 bytes were not kept]\nend"


def test_attempts_and_containers_are_listed_found_and_signalled(pool, alice, job):
    [attempt] = alice.read("attempts/", cluster=job.cluster_id, live="true")["results"]
    [container] = alice.read("containers/", node="n1:0")["results"]
    assert (attempt["job"], container["job"], container["state"]) == (*[job.job_id] * 2, "RUNNING")
    assert alice.read(f"attempts/{attempt['id']}/") == attempt
    assert alice.read(f"containers/{container['id']}/") == container
    assert alice.post(f"containers/{container['id']}/signal/", {"signal": 10}).status_code == 204
    assert pool.agent_of(job).sync().desired[0].signals == [10]


def test_lists_take_a_fixed_number_of_queries_and_never_count(pool, admin, job):
    most = {
        "job-clusters/": 3,
        "applications/": 4,
        "attempts/": 3,
        "containers/": 3,
        "events/": 3,
        "nodes/": 2,
        "users/": 3,
        "tokens/": 2,
    }
    for name in ("bob", "carol"):
        pool.add_node(name)
        pool.submit(owner=pool.user(name), count=3, after_any=[pool.submit(count=2).pk])
    pool.schedule()
    admin.read("users/me/")  # a token's first use is noted
    for path, allowed in most.items():
        with CaptureQueriesContext(connection) as queries:
            assert admin.read(path)["results"]
        assert len(queries) <= allowed, path
        assert not any("COUNT(" in query["sql"] for query in queries), path
