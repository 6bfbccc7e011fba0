import pytest

from nodes.models import Installation, new_epoch
from scheduler.models import Queue
from tests.api.callers import client_with


def start(pool, node, **fields):
    """Return a running job, and a client with its token."""
    job = pool.submit_job(**fields)
    pool.schedule()
    secret = node.launches[node.container_of(job)].token
    return job, client_with(secret), secret


def test_a_job_acts_as_its_owner_until_its_attempt_ends(pool):
    node = pool.add_node()
    job, api, _ = start(pool, node, retries=1)
    made = api.post("job-clusters/", {"command": ["true"], "hold": True})
    assert (made.status_code, made.json()["owner"]) == (201, "alice")
    assert api.post("applications/remove/", {"ids": [str(made.json()["id"])]}).status_code == 200
    assert api.get("nodes/").status_code == 200
    node.end(job, 1)
    pool.schedule()
    assert api.get("job-clusters/").status_code == 401


def test_it_carries_no_administrators_rights_and_makes_no_tokens(pool):
    node = pool.add_node()
    Queue.objects.update(administer_users=["admin"])
    alices = pool.submit_job()
    _, api, _ = start(pool, node, owner=pool.admin)
    for response in (
        api.get(f"applications/{alices.job_id}/spec/"),
        api.get(f"tunnels/{alices.job_id}/open/?purpose=exec"),
        api.post("applications/remove/", {"ids": [alices.job_id]}),
        api.post("nodes/n1/drain/"),
        api.post("tokens/", {"name": "for ever"}),
        api.get("users/"),
        api.get("/ws/v1/cluster/apps"),
    ):
        assert response.status_code == 403, response.wsgi_request.path


@pytest.mark.parametrize("how", ["forged", "disabled", "restored"])
def test_it_is_no_good_when(pool, how):
    _, _, secret = start(pool, pool.add_node())
    if how == "forged":
        secret = secret[:-64] + "0" * 64
    if how == "restored":
        Installation.objects.update(epoch=new_epoch())
    pool.alice.is_active = how != "disabled"
    pool.alice.save()
    assert client_with(secret).get("job-clusters/").status_code == 401


@pytest.mark.parametrize("facts", [{"account": "lab", "shared_account": True}, {"abilities": []}])
def test_a_shared_account_or_an_older_agent_gets_none(pool, facts):
    assert start(pool, pool.add_node(**facts))[2] == ""
