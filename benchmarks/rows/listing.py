"""Pages and lists on a large, full cluster."""

from urllib.request import Request, urlopen

from benchmarks import inside
from benchmarks.figures import Figure, median_seconds
from tests.live import Clusters
from tests.waiting import wait_until

LISTS = [
    *("/cluster", "/cluster/apps/RUNNING", "/cluster/nodes", "/cluster/scheduler"),
    *("/api/v1/job-clusters/", "/api/v1/applications/", "/api/v1/nodes/", "/api/v1/containers/"),
    *("/ws/v1/cluster/metrics", "/ws/v1/cluster/apps?limit=100"),
]


def get(cluster, path):
    request = Request(cluster.url + path, headers={"Authorization": f"Bearer {cluster.token}"})
    with urlopen(request) as response:
        return response.read()


def measure(scale):
    nodes, clusters = int(10_000 * scale), int(1000 * scale)
    with Clusters() as start:
        cluster = start("--no-agent")
        inside.attach(cluster)
        inside.add_waiting_jobs(clusters, 1000, int(100 * scale))
        inside.add_nodes(nodes, cpus=4)
        cluster.query("UPDATE nodes_node SET changed_in = txid_current()")
        wait_until(lambda: not cluster.query("SELECT 1 FROM nodes_node WHERE booked_cpus < 4"), 300)
        cluster.query("VACUUM ANALYZE")

        def milliseconds(path):
            return 1000 * median_seconds(lambda: get(cluster, path), 7)

        every_node = milliseconds("/ws/v1/cluster/nodes")
        yield Figure(f"All {nodes:,} nodes from YARN's API", every_node, "ms", at_most=500)
        slowest, path = max((milliseconds(path), path) for path in LISTS)
        work = f"The slowest of {len(LISTS)} lists at {1000 * clusters:,} jobs, `{path}`"
        yield Figure(work, slowest, "ms", at_most=200)
