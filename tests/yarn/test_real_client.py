"""The `yarn-api-client` package, unchanged, against a real cluster."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from yarn_api_client import ResourceManager
from yarn_api_client.auth import SimpleAuth
from yarn_api_client.errors import APIError

from tests.scheduler.queues.files import TWO_QUEUES, capacity_file
from tests.waiting import wait_until


def submit(manager, command):
    app_id = manager.cluster_new_application().data["application-id"]
    manager.cluster_submit_application(
        {
            "application-id": app_id,
            "application-name": "from-yarn",
            "am-container-spec": {"commands": {"command": command}},
            "resource": {"memory": 256, "vCores": 1},
        }
    )
    return app_id


def wait_for(manager, app_id, state):
    def app_in_state():
        app = manager.cluster_application(app_id).data["app"]
        return app if app["state"] == state and (app["launchTime"] or app["finishedTime"]) else None

    return wait_until(app_in_state)


def expire_soon(manager, app_id):
    """Return the time that was set, or None if it had passed before the server saw it."""
    expiry = f"{datetime.now(UTC) + timedelta(seconds=2):%Y-%m-%dT%H:%M:%S}.000+0000"
    with suppress(APIError):
        manager.cluster_update_application_timeout(app_id, "LIFETIME", expiry)
        return expiry


def test_every_method_that_has_a_route(start_cluster):
    cluster = start_cluster("--cpus=4", "--memory=4G", env={"CLUSTERMGR_PUBLIC_READ": "1"})
    queues = capacity_file(TWO_QUEUES + "user-limit-factor = -1").decode()
    cluster.run("queues", "import", "-", input=queues)
    manager = ResourceManager([cluster.url], auth=("", cluster.token))

    assert manager.cluster_information().data["clusterInfo"]["haState"] == "ACTIVE"
    [node] = wait_until(lambda: manager.cluster_nodes(["RUNNING"]).data["nodes"].get("node"))
    smaller = {"resource": {"memory": 2048, "vCores": 3}, "overCommitTimeout": -1}
    manager.cluster_node_update_resource(node["id"], smaller)
    assert manager.cluster_node(node["id"]).data["node"]["availableVirtualCores"] == 3
    partition = manager.cluster_queue_partition(manager.cluster_scheduler_queue("ml"), "")
    assert manager.cluster_scheduler_queue_availability(partition, 50)
    assert manager.cluster_scheduler_queue("absent") is None

    done = submit(manager, "echo hello from {{CONTAINER_ID}} 1><LOG_DIR>/stdout")
    killed, expiring = submit(manager, "sleep 300"), submit(manager, "sleep 300")
    signalled = submit(manager, "trap 'exit 7' TERM; echo ready; sleep 300 & wait")

    assert wait_for(manager, done, "FINISHED")["finalStatus"] == "SUCCEEDED"
    [attempt] = manager.cluster_application_attempts(done).data["appAttempts"]["appAttempt"]
    names = done, attempt["appAttemptId"]
    assert manager.cluster_application_attempt_info(*names).data["appAttemptState"] == "FINISHED"
    container = manager.cluster_application_attempt_containers(*names).data["container"]
    alone = manager.cluster_application_attempt_container_info(*names, attempt["containerId"])
    assert alone.data == container
    assert cluster.run("logs", done).stdout == f"hello from {container['containerId']}\n"

    wait_for(manager, killed, "RUNNING")
    manager.cluster_change_application_queue(killed, "ml")
    manager.cluster_change_application_priority(killed, 4)
    assert manager.cluster_get_application_queue(killed).data == {"queue": "root.ml"}
    assert manager.cluster_get_application_priority(killed).data == {"priority": 4}
    listed = manager.cluster_applications(states=["RUNNING"], queue="ml", de_selects=["timeouts"])
    assert [app["id"] for app in listed.data["apps"]["app"]] == [killed]
    manager.cluster_application_kill(killed)

    expiry = wait_until(lambda: expire_soon(manager, expiring))
    timeout = manager.cluster_application_timeout(expiring, "LIFETIME").data["timeout"]
    timeouts = manager.cluster_application_timeouts(expiring).data["timeouts"]["timeout"]
    assert timeout["expiryTime"] == timeouts[0]["expiryTime"] == expiry

    logs = wait_for(manager, signalled, "RUNNING")["amContainerLogs"]
    wait_until(lambda: cluster.run("logs", signalled).stdout)
    manager.cluster_container_signal(logs.split("/")[-2], "GRACEFUL_SHUTDOWN")
    assert "7" in wait_for(manager, signalled, "FAILED")["diagnostics"]
    for app_id in (killed, expiring):
        wait_for(manager, app_id, "KILLED")
        assert manager.cluster_application_state(app_id).data == {"state": "KILLED"}

    monitor = ResourceManager([cluster.url], auth=SimpleAuth("anyone"))
    statistics = monitor.cluster_application_statistics(["KILLED"], ["YARN"]).data
    assert statistics["appStatInfo"]["statItem"][0]["count"] == 2
    assert monitor.cluster_metrics().data["clusterMetrics"]["appsSubmitted"] == 4
    with pytest.raises(APIError, match="401"):
        monitor.cluster_new_application()
    with pytest.raises(APIError, match="does not have the route"):
        manager.cluster_new_reservation()
