"""Finding jobs, acting on those that fit, and saying truly what that does."""

from datetime import timedelta

import pytest
from django.utils import timezone

from clustermgr.control import actions, why
from clustermgr.control.actions import Edit
from clustermgr.control.submit import submit
from clustermgr.core.errors import Forbidden, Refused
from clustermgr.core.specs import Submission
from jobs.models import JobCluster, JobGroup
from tests.api.callers import client_of, error_of
from tests.pool import only, whole


def act(client, verb, **body):
    return client.post(f"applications/{verb}/", body).json()


def test_criteria_choose_among_the_callers_own_jobs(pool, alice):
    train, test = pool.submit(count=3, name="Train"), pool.submit(name="test", hold=True)
    others = pool.submit(name="train", owner=pool.admin)
    assert act(alice, "hold", name="train")["clusters"] == [train.pk]
    assert act(alice, "release", ids=[f"{train.pk}.0", str(test.pk)], name="tra")["changed"] == 1
    assert act(alice, "remove", status=["IDLE", "RUNNING"])["changed"] == 1
    assert act(client_of(pool.admin), "remove", all=True)["clusters"] == [others.pk]
    assert act(alice, "release", all=True) == {
        "changed": 3,
        "stopping": 0,
        "skipped": 0,
        "clusters": [train.pk, test.pk],
    }
    assert alice.rows("applications/", "index", cluster=train.pk, status=["idle", "removed"]) == [
        2,
        1,
        0,
    ]
    assert error_of(alice.post("applications/remove/", {})) == (400, "bad_input", "ids")


@pytest.mark.parametrize("verb", ["remove", "hold", "release", "retry", "requeue"])
def test_a_preview_gives_what_the_action_then_does(pool, verb):
    pool.add_node(cpus=1)
    cluster = pool.submit(count=40)
    actions.hold(only(cluster.jobs.get(index=39)), pool.alice)
    for index in range(3):
        pool.schedule()
        pool.finish(cluster.jobs.get(index=index), int(index == 0))
    pool.schedule()
    cluster.refresh_from_db()
    with pytest.raises(Forbidden):
        actions.preview(verb, whole(cluster), pool.user("bob"))

    foreseen = actions.preview(verb, whole(cluster), pool.alice)
    assert foreseen == getattr(actions, verb)(whole(cluster), pool.alice)
    assert foreseen.clusters == [cluster.pk]
    assert foreseen.stopping <= cluster.running_count


def test_why_gives_an_arrays_reason_for_removal_on_one_line(pool, alice):
    cluster = pool.submit(count=3)
    actions.remove(whole(cluster), pool.alice, "wrong\n\x1b[2Jdata")
    (row,) = alice.read(f"job-clusters/{cluster.pk}/why/")["results"]
    assert (row["count"], row["text"]) == (3, "Removed by alice: wrong [2Jdata")


def test_extra_time_is_added_once_to_each_jobs_own_limit(pool, alice):
    cluster = pool.submit(count=2, time_limit_seconds=3600)
    actions.edit(only(cluster.jobs.get(index=1)), pool.alice, Edit(extra_seconds=3600))
    actions.edit(whole(cluster), pool.alice, Edit(extra_seconds=3600))
    assert alice.rows("applications/", "time_limit_seconds") == [10800, 7200]
    with pytest.raises(Refused, match="no time limit to add to"):
        actions.edit(whole(pool.submit()), pool.alice, Edit(extra_seconds=1))


def test_only_the_next_job_has_an_expected_start(pool):
    cluster, soon = pool.submit(count=3), timezone.now() + timedelta(hours=1)
    JobGroup.objects.update(reason="it is full", reason_code="full", expected_start=soon)
    first, _, last = (why.explain(job) for job in cluster.jobs.order_by("index"))
    assert (first.expected_start, last.expected_start) == (soon, None)
    assert last.text == "It is full. It is behind 2 jobs of its job cluster."
    counted = why.explain_cluster(JobCluster.objects.get())
    assert [(jobs, each.expected_start) for jobs, each in counted] == [(2, None), (1, soon)]


def test_a_sweep_value_finds_only_jobs_whose_values_the_caller_may_see(pool, alice):
    sweep = {
        "variables": ["rate", "seed", "_hidden"],
        "items": [["1", "2", "3"], ["2", "a=b", "3"]],
    }
    pool.submit(**sweep)
    pool.submit(owner=pool.user("bob"), **sweep)
    wanted = {"2": [1, 0], "rate=2": [1], "a=b": [1], "seed=a=b": [1], "3": [], "colour=1": []}
    assert {text: alice.rows("applications/", "index", value=text) for text in wanted} == wanted
    assert client_of(pool.admin).rows("applications/", "owner", value="rate=1") == ["bob", "alice"]


def test_filters_take_names_in_any_case_and_jobs_as_they_are_shown(pool, alice):
    cluster = pool.submit(count=16)
    assert alice.rows("job-clusters/", "id", owner="ALICE") == [cluster.pk]
    assert alice.rows("applications/", "index", owner="Alice", first=f"{cluster.pk}.14") == [15, 14]
    twin = pool.submit(owner=pool.user("Alice"))
    assert alice.rows("job-clusters/", "id", owner="Alice") == [twin.pk]


def test_a_wish_that_some_node_cannot_grant_is_warned_of(pool):
    pool.add_node("new", cpus=8)
    pool.add_node("old", agent_version="1.0.0", abilities=[])

    def submitted(**fields):
        return submit(Submission(command=["true"], **fields), pool.alice)

    (warning,) = submitted(umask=0o077, hold=True).notices
    assert warning.startswith("Node old cannot give jobs the submitter's umask and ulimits.")
    for fields in ({}, {"umask": 0, "cpus": 8}, {"umask": 0, "host": "new"}):
        assert submitted(hold=True, **fields).notices == []

    cluster = submitted(umask=0, host="old").cluster
    pool.schedule()
    assert warning.startswith(why.explain(cluster.jobs.get()).notes[0])
