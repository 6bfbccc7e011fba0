"""The envelope around every reply, and our fields against those that YARN really sends."""

import gzip
import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from django.test import Client

from clustermgr.core.messages import NodeStatus
from scheduler.models import SchedulerSettings
from tests.scheduler.queues.files import import_capacity, import_fair
from tests.yarn.calls import BASE, id_of

RECORDINGS = Path(__file__).parents[3] / "shared" / "samples" / "yarn-rm"
XSI_TYPE = "{http://www.w3.org/2001/XMLSchema-instance}type"
NESTED = """
    root.queues = lab, default
    root.default.capacity = 25
    root.lab.capacity = 75
    root.lab.maximum-capacity = 80
    root.lab.queues = a, b
    root.lab.a.capacity = 1w
    root.lab.b.capacity = 2w
    user-limit-factor = -1
"""


@pytest.fixture
def paths(pool):
    """Every route that can be read, with its XML root, on a cluster with something in each."""
    import_capacity(pool, NESTED)
    pool.add_node("a", cpus=8), pool.add_node("b", cpus=8)
    pool.add_node("c", label="ssd"), pool.add_node("d", label="gpu")
    finished = pool.submit_job()
    pool.schedule()
    pool.finish(finished)
    job = pool.submit_job(nodes=2, cpus=3, queue="a", name="bell \x07 <&>")
    pool.submit(cpus=8)
    pool.schedule()
    app, attempt = f"/apps/{id_of(job)}", job.attempts.get()
    below = f"{app}/appattempts/{id_of(attempt)}"
    return {
        "": "clusterInfo",
        "/info": "clusterInfo",
        "/metrics": "clusterMetrics",
        "/scheduler": "scheduler",
        "/userinfo": "clusterUserInfo",
        "/nodes": "nodes",
        "/nodes/a:0": "node",
        "/apps": "apps",
        "/appstatistics": "appStatInfo",
        app: "app",
        f"{app}/state": "appstate",
        f"{app}/queue": "appqueue",
        f"{app}/timeouts": "timeouts",
        f"{app}/priority": "applicationpriority",
        f"{app}/timeouts/LIFETIME": "timeout",
        f"{app}/appattempts": "appAttempts",
        below: "appAttempt",
        f"{below}/containers": "containers",
        f"{below}/containers/{id_of(attempt.containers.first())}": "container",
        "/nodes/c:0/get-labels": "nodeLabelsInfo",
        "/get-node-labels": "nodeLabelsInfo",
        "/get-node-to-labels": "nodeToLabelsInfo",
        "/label-mappings": "labelsToNodesInfo",
        "/nothing": "RemoteException",
    }


def leaves(value, path=""):
    """The path and type of every value, however often it comes."""
    if isinstance(value, dict):
        inner = (leaves(value[key], f"{path}.{key}") for key in value)
        return {(path, "object")}.union(*inner)
    if isinstance(value, list):
        return set().union(*(leaves(inner, f"{path}[]") for inner in value))
    return {(path, type(value).__name__)}


def xml_paths(element, path=""):
    own = {path, f"{path}.type"} if XSI_TYPE in element.attrib else {path}
    return own.union(*(xml_paths(child, f"{path}.{child.tag}") for child in element))


def test_every_route_gives_the_same_fields_as_json_and_as_xml(yarn, paths):
    for path, root in paths.items():
        as_json = yarn.call("GET", f"{path}/")
        as_xml = yarn.call("GET", path, Accept="application/xml")
        element, data = ElementTree.fromstring(as_xml.content), as_json.json()

        assert as_json["Content-Type"] == "application/json;charset=utf-8"
        assert as_xml["Content-Type"] == "application/xml;charset=utf-8"
        assert element.tag == root
        found = leaves(data[root] if list(data) == [root] else data)
        assert xml_paths(element) == {name.replace("[]", "") for name, _ in found}, path
        assert all(name.endswith(".attributes") for name, kind in found if kind == "NoneType")
        assert b"[]" not in as_json.content, path


@pytest.mark.parametrize(
    ("accept", "status", "kind"),
    [
        ("", 200, "json"),
        ("*/*", 200, "json"),
        ("application/json; charset=UTF-8", 200, "json"),
        ("application/json;q=0.5, application/xml", 200, "xml"),
        ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", 200, "xml"),
        ("text/plain", 406, "json"),
        ("*/*;charset*=unknown''%ff", 406, "json"),
    ],
)
def test_the_format_follows_accept(yarn, accept, status, kind):
    response = yarn.call("GET", "/info", Accept=accept)

    assert response.status_code == status
    assert response["Content-Type"].startswith(f"application/{kind}")


def test_a_long_reply_is_compressed_on_request(pool, yarn):
    pool.submit(count=20)

    response = yarn.call("GET", "/apps", **{"Accept-Encoding": "gzip"})

    assert len(json.loads(gzip.decompress(response.content))["apps"]["app"]) == 20
    assert int(response["Content-Length"]) == len(response.content)


@pytest.mark.parametrize(
    "body",
    [
        '<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>',
        "<a>" * 5000 + "</a>" * 5000,
        "<a>text</a>",
        "<a",
        [],
        {"application-id": {"a": 1}},
        None,
    ],
    ids=range(7),
)
def test_a_wrong_body_is_a_400(yarn, body):
    assert yarn.error("/apps", "POST", body).startswith("400")


def test_user_name_grants_nothing_and_neither_does_its_cookie(pool, settings):
    client = Client()
    assert client.get(f"{BASE}/info?user.name=admin").status_code == 401

    settings.PUBLIC_READ = True
    assert client.get(f"{BASE}/userinfo?user.name=admin").json()["requestedUser"] == "dr.who"
    assert "hadoop.auth" in client.cookies
    refused = client.post(f"{BASE}/apps/new-application?user.name=admin")
    assert refused.json()["RemoteException"]["exception"] == "AuthorizationException"


def test_the_capacity_tree_has_shares_of_the_parent_and_of_the_cluster(yarn, paths):
    root = yarn.get("/scheduler")["scheduler"]["schedulerInfo"]
    default, lab = root["queues"]["queue"]
    a = lab["queues"]["queue"][0]

    names = ("capacity", "absoluteCapacity", "maxCapacity", "absoluteMaxCapacity", "usedCapacity")
    assert [a[name] for name in names] == [33.3333, 25.0, 100.0, 80.0, 150.0]
    assert (default["users"]["user"][0]["username"], a["weight"]) == ("alice", 1.0)
    assert ("type" in lab, "queues" in default) == (False, False)


def choose(pool, kind):
    if kind == "fair":
        import_fair(pool, '<queue name="lab"><queue name="a"/></queue><queue name="default"/>')
    settings = SchedulerSettings.load()
    settings.kind = kind
    settings.save()


def test_the_other_schedulers_have_their_own_shapes(pool, yarn, paths):
    choose(pool, "fair")
    fair = yarn.get("/scheduler")["scheduler"]["schedulerInfo"]
    choose(pool, "fifo")
    fifo = yarn.get("/scheduler")["scheduler"]["schedulerInfo"]

    default = fair["rootQueue"]["childQueues"]["queue"][0]
    assert (fair["type"], default["queueName"]) == ("fairScheduler", "root.default")
    assert (default["fairResources"]["vCores"], default["demandResources"]["vCores"]) == (12, 8)
    assert (fifo["type"], fifo["numNodes"], fifo["numContainers"]) == ("fifoScheduler", 4, 2)


# YARN repeats the key `entry` in a map, which is not valid JSON. We write a list.
NOT_COPIED = (".resourceSecondsMap.entry", ".health.operationsInfo", ".health.lastRunDetails")


@pytest.mark.skipif(not RECORDINGS.exists(), reason=f"needs YARN's answers in {RECORDINGS}")
def test_our_fields_and_types_are_those_of_the_recordings(pool, yarn, paths):
    pool.agents["a"].sync(status=NodeStatus(cpus_used=1))
    by_root = {root: path for path, root in paths.items()}

    def missing(name, root, *, loosely=False):
        theirs = leaves(json.loads((RECORDINGS / f"{name}.json").read_text()))
        ours = leaves(yarn.get(by_root[root]))
        if loosely:  # reformatted by their publishers, so that 100.0 has become 100
            ours |= {(path, "int") for path, kind in ours if kind == "float"}
            ours |= {(path.replace(".queues.queue[]", "", 1), kind) for path, kind in ours}
        return {leaf for leaf in theirs - ours if not any(part in leaf[0] for part in NOT_COPIED)}

    for name, root in {
        "info": "clusterInfo",
        "metrics": "clusterMetrics",
        "nodes": "nodes",
        "apps": "apps",
        "appattempt": "appAttempt",
        "containers": "containers",
        "get-node-labels": "nodeLabelsInfo",
    }.items():
        assert missing(f"v3.4-{name}", root) == set(), name
    for mode in ("percentage", "weight"):
        assert missing(f"v3.4pre-scheduler-capacity-{mode}", "scheduler", loosely=True) == set()
    choose(pool, "fair")
    assert missing("doc3.3-scheduler-fair", "scheduler") == set()
    choose(pool, "fifo")
    not_a_number = {(".scheduler.schedulerInfo.usedCapacity", "str")}
    assert missing("doc3.3-scheduler-fifo", "scheduler", loosely=True) == not_a_number
