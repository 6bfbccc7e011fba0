"""Slips made with curl are answered with what to send instead."""

import base64

import pytest

from clustermgr.accounts import tokens
from tests.api.callers import Api


def message(response):
    return response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("field", "meant"),
    [("memory", "memory_mib"), ("time", "time_limit_seconds"), ("cpu", "cpus")],
)
def test_an_unknown_field_is_answered_with_the_nearest(alice, field, meant):
    response = alice.post("job-clusters/", {"command": ["true"], field: 4}, format="json")

    assert message(response) == f"{field} is an unknown field. Did you mean {meant}?"


def test_the_last_slash_is_blamed_only_when_it_is_missing(alice):
    assert "slash" in message(alice.get("job-clusters"))
    assert "slash" not in message(alice.get("jobs/"))


def test_a_slip_in_a_busy_route_is_not_found_and_a_tokens_answer_has_a_length(pool, client):
    headers = {"Authorization": f"Bearer {tokens.issue(user=pool.alice).secret}"}
    for path in ("/agent/sync/", "/agent/syncs", "/api/v1/job-clusters/x/y/"):
        assert client.get(path, headers=headers).status_code == 404
    answer = client.get("/api/v1/job-clusters/", headers=headers)
    assert int(answer["Content-Length"]) == len(answer.content)


def test_a_job_cluster_in_place_of_a_job_is_named_as_such(alice):
    made = alice.post("job-clusters/", {"command": ["true"], "count": 3}, format="json").json()

    assert message(alice.get(f"applications/{made['id']}/")).startswith(
        f"Job cluster {made['id']} has 3 jobs."
    )


def test_a_token_sent_as_the_user_name_is_not_called_expired(db):
    caller = Api(headers={"Authorization": f"Basic {base64.b64encode(b'cm_token:').decode()}"})

    response = caller.get("nodes/")

    assert response.status_code == 401
    assert "curl -u :TOKEN" in message(response)
