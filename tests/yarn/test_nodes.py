import pytest

from clustermgr.control import membership
from clustermgr.core.messages import NodeStatus
from clustermgr.core.states import NodeState
from nodes.models import Node, NodeLabel
from scheduler.models import SchedulerSettings
from tests.scheduler.queues.files import TWO_QUEUES, import_capacity

BOOKED = ("numContainers", "usedMemoryMB", "availMemoryMB", "usedVirtualCores")


@pytest.fixture
def one_in_each_state(pool):
    size = {"cpus": 4, "memory_mib": 4096}
    Node.objects.bulk_create(Node(name=state.lower(), state=state, **size) for state in NodeState)


def hosts(yarn, query=""):
    return [node["nodeHostName"] for node in yarn.get(f"/nodes{query}")["nodes"].get("node", [])]


def test_without_states_all_are_listed_and_inactive_ones_have_no_address(yarn, one_in_each_state):
    nodes = {node["state"]: node for node in yarn.get("/nodes")["nodes"]["node"]}

    assert nodes.keys() == set(NodeState)
    for state, node in nodes.items():
        is_dropped = state in ("LOST", "DECOMMISSIONED", "REBOOTED", "SHUTDOWN")
        assert node["nodeHTTPAddress"] == ("" if is_dropped else f"{state.lower()}:0")
        assert node["availMemoryMB"] == (0 if is_dropped else 4096)
        assert ("usedResource" in node) != is_dropped
        assert yarn.get(f"/nodes/{node['id']}") == {"node": node}


def test_states_is_a_comma_list_in_any_case(yarn, one_in_each_state):
    assert hosts(yarn, "?states=running,Lost") == ["lost", "running"]
    assert hosts(yarn, "/?states=NEW,%20unhealthy&name=ignored") == ["new", "unhealthy"]


@pytest.mark.parametrize(("states", "name"), [("BOGUS", "BOGUS"), ("", ""), ("NEW,,LOST", "")])
def test_an_unknown_or_empty_state_is_an_illegal_argument(yarn, states, name):
    assert yarn.error(f"/nodes?states={states}") == (
        "400 IllegalArgumentException "
        f"No enum constant org.apache.hadoop.yarn.api.records.NodeState.{name}"
    )


def test_a_node_reports_what_is_booked_until_it_is_dropped(pool, yarn):
    agent = pool.add_node(cpus=4, memory_mib=4096)
    pool.submit(cpus=3, memory_mib=1024, requeue=False)
    pool.schedule()
    agent.sync(status=NodeStatus(cpus_used=2, memory_used_mib=1024))

    node = yarn.get("/nodes/n1")["node"]
    assert [node[name] for name in BOOKED] == [1, 1024, 3072, 3]
    assert (node["cpuUtilization"], node["memUtilization"]) == (50.0, 25.0)

    agent.go_silent()
    assert [yarn.get("/nodes/n1:0")["node"][name] for name in BOOKED] == [0, 0, 0, 0]


def test_no_nodes_and_wrong_ids(yarn):
    assert yarn.get("/nodes") == {"nodes": {}}
    assert yarn.error("/nodes/x:1").endswith("java.lang.Exception: nodeId, x:1, is not found")
    assert yarn.error("/nodes/foo").startswith("400 IllegalArgumentException Invalid NodeId [foo]")


def test_with_no_scheduler_chosen_there_is_a_404(pool, yarn):
    pool.add_node()
    settings = SchedulerSettings.load()
    settings.kind = "none"
    settings.save()

    for path in ("/nodes", "/nodes/n1:0", "/scheduler"):
        assert yarn.error(path) == (
            "404 NotFoundException java.lang.Exception: Null ResourceScheduler instance"
        )
    assert yarn.get("/metrics")["clusterMetrics"]["activeNodes"] == 1


def test_listing_takes_the_same_queries_for_any_number_of_nodes(
    yarn, one_in_each_state, django_assert_max_num_queries
):
    yarn.get("/nodes")
    with django_assert_max_num_queries(3):
        yarn.get("/nodes")


def test_resizing_changes_what_is_scheduled(pool, yarn_admin):
    pool.add_node(cpus=4, gpus=1)
    body = {"resource": {"memory": "2048", "vCores": 1}, "overCommitTimeout": -1}

    assert yarn_admin.ok("POST", "/nodes/n1:0/resource", body)["vCores"] == 1
    cluster = pool.submit(count=2)
    pool.schedule()

    assert (cluster.jobs.filter(state="RUNNING").count(), Node.objects.get().gpus) == (1, 1)
    assert yarn_admin.error("/nodes/n1:0/resource", "POST", {"resource": {}}).startswith("400")


def test_labels_are_added_given_listed_and_removed(pool, yarn_admin):
    pool.add_node("a"), pool.add_node("b"), pool.add_node("c")
    gpu, ssd = {"name": "gpu", "exclusivity": "true"}, {"name": "ssd", "exclusivity": "false"}
    assert yarn_admin.get("/get-node-labels") == {}

    for _ in range(2):
        yarn_admin.ok("POST", "/add-node-labels", {"nodeLabelInfo": [gpu, ssd]})
    yarn_admin.ok("POST", "/nodes/a/replace-labels?labels=gpu")
    assert yarn_admin.get("/get-node-to-labels") == {
        "nodeToLabels": {"entry": {"key": "a:0", "value": {"nodeLabelInfo": gpu}}}
    }
    both = [{"nodeId": "b:0", "labels": ["ssd"]}, {"nodeId": "c:0", "labels": "ssd"}]
    yarn_admin.ok("POST", "/replace-node-to-labels", {"nodeToLabels": both})

    assert yarn_admin.get("/nodes/a:0/get-labels") == {"nodeLabelInfo": gpu}
    assert yarn_admin.get("/label-mappings?labels=ssd") == {
        "labelsToNodes": {"entry": {"key": ssd, "value": {"nodes": ["b:0", "c:0"]}}}
    }
    listed = yarn_admin.get("/get-node-labels")["nodeLabelInfo"]
    assert listed[1]["partitionInfo"]["resourceAvailable"]["vCores"] == "8"

    yarn_admin.ok("POST", "/nodes/a:0/replace-labels")
    yarn_admin.ok("POST", "/remove-node-labels?labels=gpu&labels=ssd")
    assert not NodeLabel.objects.exists()


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/add-node-labels", {"nodeLabelInfo": [{"name": "ok"}, {"name": "not ok"}]}),
        ("/add-node-labels", {"nodeLabelInfo": {"name": "gpu", "exclusivity": False}}),
        ("/remove-node-labels?labels=nope", None),
        ("/remove-node-labels?labels=gpu", None),
        ("/nodes/a:0/replace-labels?labels=nope", None),
        ("/nodes/a:0/replace-labels?labels=gpu&labels=other", None),
        ("/replace-node-to-labels", {"nodeToLabels": [{"nodeId": "a:0"}, {"nodeId": "z:0"}]}),
    ],
)
def test_a_wrong_label_write_changes_nothing(pool, yarn, yarn_admin, path, body):
    import_capacity(pool, TWO_QUEUES + "root.ml.accessible-node-labels = gpu")
    membership.set_label(pool.add_node("a").node, pool.admin, "gpu")

    assert yarn_admin.error(path, "POST", body).startswith("400 BadRequestException")
    assert yarn.error(path, "POST", body).startswith("401 AuthorizationException")
    assert Node.objects.get().label == NodeLabel.objects.get(exclusive=True)
