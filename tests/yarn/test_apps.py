from datetime import timedelta
from urllib.parse import urlsplit

import pytest
from django.utils import timezone

from clustermgr.control import membership
from clustermgr.yarn.api import apps as app_views
from jobs.models import Container
from tests.scheduler.queues.files import TWO_QUEUES, import_capacity
from tests.yarn.calls import Yarn, id_of


@pytest.fixture
def three(pool):
    """A finished, a running and a waiting job, oldest first."""
    pool.add_node(cpus=2)
    import_capacity(pool, TWO_QUEUES + "user-limit-factor = -1")
    finished = pool.submit_job(name="old", tags=["Nightly"])
    pool.schedule()
    pool.finish(finished)
    running = pool.submit_job(name="older", cpus=2, queue="ml", application_type="Spark")
    pool.schedule()
    waiting = pool.submit_job(owner=pool.admin)
    pool.schedule()
    return finished, running, waiting


def test_filters(yarn, three):
    finished, running, waiting = map(id_of, three)
    app = yarn.app(three[0])
    started, ended = app["startedTime"], app["finishedTime"]

    for query, expected in {
        "": [waiting, running, finished],
        "limit=2": [waiting, running],
        "states=finished,%20NEW&state=Running": [running, finished],
        "states=&user=&owner=admin": [waiting, running, finished],
        "finalStatus=UNDEFINED&limit=1&user=alice": [running],
        "name=old": [finished],
        "queue=ml": [running],
        "queue=root.ml": [running],
        "applicationTypes=SPARK,other": [running],
        "applicationTags=x&applicationTags=NIGHTLY": [finished],
        f"startedTimeBegin={started}&startedTimeEnd={started}": [finished],
        f"finishedTimeBegin={ended}&finishedTimeEnd={2**63 - 1}": [finished],
        f"finishedTimeBegin=0&finishedTimeEnd={ended - 1}": [waiting, running],
        "user=nobody": [],
    }.items():
        assert yarn.listed(query) == expected, query


@pytest.mark.parametrize(
    "query",
    [
        *("states=DONE", "finalStatus=DONE", "limit=0", "limit=x", "limit=²", "queue=nope"),
        *("startedTimeBegin=-1", "finishedTimeBegin=9&finishedTimeEnd=8", "deSelects=id"),
        "othersBefore=" + "9" * 30,
    ],
)
def test_a_wrong_filter_is_a_400(yarn, query):
    assert yarn.error(f"/apps?{query}").startswith("400")


def test_each_state_has_its_sentinels(yarn_admin, three):
    finished, running, waiting = map(yarn_admin.app, three)

    assert (finished["allocatedMB"], finished["progress"], finished["trackingUI"]) == (
        *(-1, 100.0, "History"),
    )
    assert (running["allocatedVCores"], running["clusterUsagePercentage"]) == (2, 100.0)
    assert (running["queue"], running["amHostHttpAddress"]) == ("root.ml", "n1:0")
    assert (waiting["masterNodeId"], waiting["launchTime"]) == ("", 0)
    assert not {"trackingUrl", "amContainerLogs"} & waiting.keys()
    assert "full" in waiting["diagnostics"]
    assert "timeouts" not in yarn_admin.get("/apps?deSelects=TIMEOUTS")["apps"]["app"][0]


def test_the_links_lead_to_pages(yarn, three):
    app = yarn.app(three[1])

    for link in ("trackingUrl", "amContainerLogs"):
        assert yarn.client.get(urlsplit(app[link]).path, follow=True).status_code == 200


def test_a_long_list_keeps_running_jobs_and_links_to_the_rest(pool, yarn, monkeypatch):
    monkeypatch.setattr(app_views, "MAX_LISTED", 3)
    pool.add_node(cpus=4)
    jobs = [id_of(job) for job in pool.submit(count=10).jobs.order_by("index")]
    pool.schedule()

    pages, path = [], "/ws/v1/cluster/apps?user=alice"
    while path:
        response = yarn.client.get(path)
        pages.append([jobs.index(app["id"]) for app in response.json()["apps"]["app"]])
        path = response.get("Link", "<>")[1:].partition(">")[0]

    assert pages == [[3, 2, 1], [9, 8, 0], [7, 6, 5], [4]]


def test_listing_takes_the_same_queries_for_any_number_of_jobs(
    pool, yarn, three, django_assert_max_num_queries
):
    pool.submit(count=50)
    with django_assert_max_num_queries(12):
        assert len(yarn.listed()) == 53


def test_statistics_and_metrics_count_jobs(yarn, three):
    everything = yarn.get("/appstatistics")["appStatInfo"]["statItem"]
    of_type = yarn.get("/appstatistics?states=running&applicationTypes=SPARK")
    metrics = yarn.get("/metrics")["clusterMetrics"]

    assert [item["count"] for item in everything] == [0, 0, 0, 1, 1, 1, 0, 0]
    assert of_type["appStatInfo"]["statItem"] == [{"state": "RUNNING", "type": "spark", "count": 1}]
    assert yarn.error("/appstatistics?applicationTypes=a,b").startswith("400")
    names = ("appsSubmitted", "appsPending", "allocatedVirtualCores", "containersPending")
    assert [metrics[name] for name in names] == [3, 1, 2, 1]


def test_wrong_ids(yarn, three):
    app, other = id_of(three[0]), id_of(three[1])
    attempt = id_of(three[0].attempts.get())
    container = id_of(three[1].attempts.get().containers.get())

    assert yarn.error("/apps/application_invalid_12") == (
        "400 BadRequestException "
        "java.lang.IllegalArgumentException: Invalid ApplicationId: application_invalid_12"
    )
    assert yarn.error("/apps/application_1_1").endswith("app with id: application_1_1 not found")
    assert "appId and appAttemptId don't" in yarn.error(f"/apps/{other}/appattempts/{attempt}")
    assert "and containerId don't" in yarn.error(
        f"/apps/{app}/appattempts/{attempt}/containers/{container}"
    )
    assert yarn.error(f"/apps/{app}/appattempts/{attempt}9999999999").startswith("404")


def test_attempts_and_finished_containers_stay_listed_and_preemption_is_counted(pool, yarn):
    first = pool.add_node("first")
    job = pool.submit_job(memory_mib=1000)
    assert yarn.get(f"/apps/{id_of(job)}/appattempts") == {"appAttempts": {}}
    pool.schedule()
    Container.objects.update(started_at=timezone.now() - timedelta(seconds=100))
    membership.drain(first.node, pool.admin, deadline=timezone.now())
    membership.sweep()
    first.obey_stops()
    pool.add_node("second")
    pool.schedule()

    app = yarn.app(job)
    attempts = yarn.get(f"/apps/{app['id']}/appattempts")["appAttempts"]["appAttempt"]
    path = f"/apps/{app['id']}/appattempts/{attempts[0]['appAttemptId']}"
    container = yarn.get(f"{path}/containers")["container"]

    assert [(each["id"], each["nodeId"]) for each in attempts] == [(1, "first:0"), (2, "second:0")]
    assert (container["containerState"], container["containerExitStatus"]) == ("COMPLETE", "-102")
    assert yarn.get(f"{path}/containers/{container['containerId']}") == container
    assert yarn.get(path)["appAttemptState"] == "KILLED"
    assert (app["numAMContainerPreempted"], app["preemptedResourceMB"]) == (1, 1000)
    assert app["memorySeconds"] >= app["preemptedMemorySeconds"] >= 100_000


def test_a_kill_is_accepted_and_then_done(pool, yarn, three):
    path = f"/apps/{id_of(three[1])}/state"
    assert yarn.ok("PUT", path, {"state": "RUNNING"}) == {"state": "RUNNING"}
    assert "Only 'KILLED' is allowed" in yarn.error(path, "PUT", {"state": "killed"})
    assert "403 ForbiddenException java.lang.Exception: Unauthorized attempt to kill" in Yarn(
        pool.user("eve")
    ).error(path, "PUT", {"state": "KILLED"})

    response = yarn.call("PUT", path, {"state": "KILLED", "diagnostics": "wrong input"})
    assert (response.status_code, response.json()) == (202, {"state": "KILLING"})
    assert response["Location"].endswith(path)
    pool.agents["n1"].obey_stops()

    assert yarn.ok("PUT", path, "<appstate><state>KILLED</state></appstate>") == {"state": "KILLED"}
    assert "wrong input" in yarn.app(three[1])["diagnostics"]
    ended = f"/apps/{id_of(three[0])}/state"
    assert yarn.ok("PUT", ended, {"state": "KILLED"}) == {"state": "FINISHED"}


def test_a_live_job_is_moved_and_given_a_priority(yarn, three):
    finished, running = (f"/apps/{id_of(job)}" for job in three[:2])

    assert yarn.ok("PUT", f"{running}/priority", {"priority": "8"}) == {"priority": 8}
    assert yarn.ok("PUT", f"{running}/queue", {"queue": "default"}) == {"queue": "root.default"}
    assert yarn.get(f"{running}/priority") == {"priority": 8}
    assert yarn.ok("PUT", f"{finished}/priority", {"priority": 8}) == {"priority": 0}
    assert "FINISHED state cannot be" in yarn.error(f"{finished}/queue", "PUT", {"queue": "ml"})
    assert yarn.error(f"{running}/queue", "PUT", {"queue": "nope"}).startswith("400")
    assert yarn.error(f"{running}/priority", "PUT", {"priority": 2**40}).startswith("400")


def test_a_lifetime_is_set_in_yarns_time_format(yarn, three):
    path = f"/apps/{id_of(three[1])}"
    year = timezone.now().year + 2

    def body(expiry):
        return {"timeout": {"type": "LIFETIME", "expiryTime": expiry}}

    timeout = yarn.ok("PUT", f"{path}/timeout", body(f"{year}-01-05T23:51:00.104+0100"))["timeout"]

    assert timeout["expiryTime"] == f"{year}-01-05T22:51:00.104+0000"
    assert yarn.get(f"{path}/timeouts/lifetime")["timeout"]["remainingTimeInSeconds"] > 86400
    assert yarn.get(f"{path}/timeouts")["timeouts"]["timeout"][0]["type"] == "LIFETIME"
    for wrong in ("2001-01-01T00:00:00.000+0000", f"{year}-01-05T22:51", "9999-12-31T23:59-0500"):
        assert yarn.error(f"{path}/timeout", "PUT", body(wrong)).startswith("400")
    assert yarn.error(f"{path}/timeouts/other").startswith("400")
