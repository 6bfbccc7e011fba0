import pytest

from clustermgr.control import actions, periodic_policies, why
from clustermgr.core.errors import Refused
from clustermgr.core.specs import Policy
from clustermgr.web import longpoll, topics
from tests.api.callers import awaited_topics
from tests.jobs.advice import follow
from tests.pool import only, whole


@pytest.fixture
def chain(pool):
    """Three links. Both jobs of the first are running."""
    pool.add_node()
    first = pool.submit(count=2)
    second = pool.submit(after=[first.pk])
    third = pool.submit(after=[second.pk])
    pool.schedule()
    return first, second, third


def why_of(alice, cluster):
    return alice.read(f"applications/{cluster.pk}.0/why/")["text"]


def is_stuck(alice, cluster):
    paths = ("job-clusters/{}/", "job-clusters/{}/events/", "applications/{}.0/")
    (answer,) = {
        alice.read(path.format(cluster.pk))["stuck"]
        for path in (*paths, "applications/{}.0/output/")
    }
    return answer


def test_a_wait_on_the_last_link_wakes_when_the_first_fails(pool, alice, chain):
    first, _, third = chain
    assert not is_stuck(alice, third)
    assert topics.cluster(first.pk) in awaited_topics(
        alice.get(f"job-clusters/{third.pk}/?wait=60")
    )

    pool.finish(first.jobs.get(index=1), 1)
    answer = alice.get(f"job-clusters/{third.pk}/?wait=60")
    assert is_stuck(alice, third)
    assert longpoll.asked_for(answer.wsgi_request.META, 200).seconds == 1


def test_why_names_the_failure_at_the_root_and_its_advice_moves_the_chain(pool, alice, chain):
    first, second, third = chain
    pool.finish(first.jobs.get(index=0))
    pool.finish(first.jobs.get(index=1), 1)
    assert f"job {first.pk}.1 has failed" in why_of(alice, third)

    follow(alice, why_of(alice, third), "retry")
    assert not is_stuck(alice, third)
    for job in (first.jobs.get(index=1), second.jobs.get()):
        pool.schedule()
        pool.schedule()
        pool.finish(job)
    pool.schedule()
    assert third.jobs.get().state == "ACCEPTED"


def test_a_held_root_is_named_but_still_waited_for(pool, alice):
    held = pool.submit(hold=True)
    last = pool.submit(after=[pool.submit(after_any=[held.pk]).pk])
    assert not is_stuck(alice, last)
    assert follow(alice, why_of(alice, last), "release")["clusters"] == [held.pk]

    managed = pool.submit(hold=True, policy=Policy(periodic_release="true"))
    assert "release" not in why_of(alice, pool.submit(after=[managed.pk]))


def test_a_failure_does_not_stop_what_runs_after_any_end(pool, alice, chain):
    first = chain[0]
    cleanup = pool.submit(after_any=[first.pk])
    pool.finish(first.jobs.get(index=0), 1)
    assert not is_stuck(alice, cleanup)


def test_an_impossible_dependency_is_not_released(pool, alice, chain):
    first, second, third = chain
    actions.remove(only(first.jobs.get(index=1)), pool.alice)
    pool.agents["n1"].obey_stops()
    pool.schedule()
    second.refresh_from_db()

    assert is_stuck(alice, third)
    assert f"job {first.pk}.1 was removed" in why_of(alice, third)
    assert "release" not in why_of(alice, second) + why.explain_cluster(second)[0][1].text
    assert not actions.can_release(second)
    assert actions.preview("release", whole(second), pool.alice)[:3] == (0, 0, 1)
    with pytest.raises(Refused, match="would only be held again"):
        actions.release(whole(second), pool.alice)

    follow(alice, why_of(alice, third), "rm")
    pool.schedule()
    follow(alice, why_of(alice, third), "rm")
    assert third.jobs.get().status == "REMOVED"


def test_a_policy_does_not_release_what_would_be_held_again(pool):
    first = pool.submit()
    second = pool.submit(after=[first.pk], policy=Policy(periodic_release="true"))
    actions.remove(whole(first), pool.alice)
    pool.schedule()
    periodic_policies.apply_periodic_policies()
    assert list(second.events.order_by("number").values_list("type", flat=True)) == [
        "SUBMIT",
        "JOB_HELD",
    ]
