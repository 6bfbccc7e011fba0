import pytest
from django.db import transaction

from clustermgr.core.states import Ending
from clustermgr.web import limits, topics
from jobs.models import JobCluster
from tests.api.callers import awaited_topics, error_of

ECHO = {"command": ["echo", "hi"]}


def test_one_short_curl_line_submits_a_job(alice):
    as_curl_sends = {"content_type": "application/x-www-form-urlencoded"}
    response = alice.post("job-clusters/", '{"command": ["echo", "hi"]}', **as_curl_sends)
    assert response.status_code == 201
    cluster = response.json()
    assert (cluster["owner"], cluster["command"], cluster["size"]) == ("alice", ["echo", "hi"], 1)
    assert (cluster["counts"]["IDLE"], cluster["queue"]) == (1, "root.default")
    del cluster["notices"]
    assert alice.read(f"job-clusters/{cluster['id']}/") == cluster


def test_repeating_a_submission_with_its_key_makes_no_second_job_cluster(alice):
    key = {"headers": {"Idempotency-Key": "once"}}
    first, second = (alice.post("job-clusters/", ECHO, **key) for _ in range(2))
    assert (first.status_code, second.status_code) == (201, 200)
    assert first.json()["id"] == second.json()["id"]
    assert error_of(alice.post("job-clusters/", {"command": ["other"]}, **key))[0] == 409
    assert JobCluster.objects.count() == 1


def nested(depth):
    return b'{"command": ["x"], "changes": [{"first": 0, "last": 0, "fields": {"env": %s%s}}]}' % (
        b"[" * depth,
        b"]" * depth,
    )


@pytest.mark.parametrize(
    ("body", "field", "words"),
    [
        (b"", "command", "missing"),
        (b'{"command": "echo hi"}', "command", "array"),
        (b'{"command": ["x"], "cpu": 2}', "cpu", "unknown"),
        (b'{"command": ["x"], "cpus": 0}', "cpus", "cpus must be at least 1."),
        (b'{"command": ["x"], "inputs": [{}]}', "inputs[0].name", "missing"),
        (b'{"command": ["x"], "count": 1000001}', "count", "count must be at most 1000000."),
        (b'{"command": ["x\\u0000"]}', None, "NUL"),
        (b'{"command": ["\\ud800"]}', None, "not JSON"),
        (b'{"command": ["\xff"]}', None, "not JSON"),
        (b"{'command': ['x']}", None, "not JSON"),
        (b'{"command": ["x"], "queue": ""}', "queue", "queue must not be empty."),
        (b'{"command": ["x"], "transfer": "now"}', "transfer", "transfer cannot be 'now'."),
        (b"[]", None, "object"),
        pytest.param(nested(limits.MAX_JSON_DEPTH + 1), None, "nested", id="deep"),
        pytest.param(nested(100_000), None, "nested", id="very deep"),
    ],
)
def test_a_bad_submission_gets_one_error_that_names_the_field(alice, body, field, words):
    response = alice.post("job-clusters/", body, content_type="application/json")
    assert error_of(response) == (400, "bad_input", field)
    assert words in response.json()["error"]["message"]
    assert not JobCluster.objects.exists()


def test_a_byte_order_mark_and_text_that_only_looks_like_a_nul_are_fine(alice):
    body = b'\xef\xbb\xbf{"command": ["printf", "\\\\u0000"]}\r\n'
    response = alice.post("job-clusters/", body, content_type="application/json")
    assert response.json()["command"] == ["printf", "\\u0000"]


def test_lists_are_filtered_and_paged_newest_first(pool, alice, bob):
    ids = [pool.submit().pk for _ in range(5)]
    pool.submit(owner=pool.user("bob"))
    seen, path = [], "job-clusters/?owner=me&page_size=2"
    while path:
        page = alice.read(path)
        seen, path = seen + [row["id"] for row in page["results"]], page["next"]
    assert seen == ids[::-1]
    assert bob.rows("job-clusters/", "owner", owner="me", live="true") == ["bob"]


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("ownr=me", "ownr"),
        ("ended_after=yesterday", "ended_after"),
        ("status=DONE", "status"),
        ("cursor=nonsense", "cursor"),
        ("cursor=cD14", "cursor"),
        ("name=%00", None),
    ],
)
def test_a_bad_query_is_refused_by_name(alice, query, field):
    assert error_of(alice.get(f"job-clusters/?{query}")) == (400, "bad_input", field)


@pytest.mark.parametrize("route", ["job-clusters/", "/cluster/job-clusters"])
def test_a_value_that_only_postgresql_refuses_is_no_server_error(alice, route):
    with transaction.atomic():
        response = alice.get(route, {"submitted_after": "2030-01-01T00:00+23:00"})
        transaction.set_rollback(True)
    assert response.status_code == 400


def test_mistaken_routes_and_methods_get_the_same_error_shape(alice):
    assert error_of(alice.get("job-clusters/404/"))[:2] == (404, "not_found")
    assert error_of(alice.post("job-clusters", ECHO))[:2] == (404, "not_found")
    assert error_of(alice.put("job-clusters/"))[:2] == (405, "method_not_allowed")
    xml = alice.post("job-clusters/", "<job/>", content_type="text/xml")
    assert error_of(xml)[:2] == (415, "unsupported_media_type")
    large = b" " * (limits.MAX_BODY_BYTES + 1)
    response = alice.post("applications/hold/", large, content_type="application/json")
    assert error_of(response)[:2] == (413, "too_large")


def test_a_poll_waits_until_no_job_is_idle_or_running(pool, alice):
    pool.add_node()
    cluster = pool.submit(count=2)
    path = f"job-clusters/{cluster.pk}/?wait=30"
    pool.schedule()
    for job in cluster.jobs.all():
        assert awaited_topics(alice.get(path)) == {topics.cluster(cluster.pk)}
        pool.finish(job)
    assert not awaited_topics(alice.get(path))
    assert not awaited_topics(alice.get(f"job-clusters/{pool.submit(hold=True).pk}/?wait=30"))


def test_a_poll_can_wait_for_any_change(pool, alice):
    path = f"job-clusters/{pool.submit().pk}/?wait=30&until=changed"
    assert not awaited_topics(alice.get(f"{path}&after=0"))
    assert awaited_topics(alice.get(f"{path}&after=1"))


def test_events_resume_from_a_number_and_wait_at_the_end(pool, alice):
    pool.add_node()
    job = pool.submit_job()
    pool.schedule()
    pool.finish(job)
    path = f"job-clusters/{job.cluster_id}/events/"
    assert alice.rows(path, "type") == ["SUBMIT", "EXECUTE", "JOB_TERMINATED"]
    assert alice.rows(path, "number", after=1, page_size=1) == [2]
    response = alice.get(path, {"after": 3, "wait": 30})
    assert awaited_topics(response) == {topics.cluster(job.cluster_id)}
    assert response.json()["counts"]["COMPLETED"] == 1
    assert alice.rows("events/", "number", cluster=job.cluster_id) == [3, 2, 1]


def test_the_summary_groups_failures_and_why_counts_reasons(pool, alice):
    pool.add_node(cpus=3)
    cluster = pool.submit(variables=["rate"], items=[["1"], ["2"], ["3"]], memory_mib=100)
    assert alice.rows(f"job-clusters/{cluster.pk}/why/", "count") == [3]
    pool.schedule()
    first, *others = cluster.jobs.order_by("index")
    pool.finish(first, ending=Ending.OUT_OF_MEMORY, peak_memory_mib=101)
    for job in others:
        pool.finish(job, 7)
    summary = alice.read(f"job-clusters/{cluster.pk}/summary/")
    assert [each["ids"] for each in summary["failures"]] == [[f"{cluster.pk}.1-2"], [first.job_id]]
    assert summary["failures"][1]["examples"][0]["values"] == {"rate": "1"}
    assert summary["measures"]["peak_memory_mib"]["most"] == 101
