"""Every list, filter and search, at 1,000,000 jobs against 10,000.

The hard case is a filter whose matches are few or old. So the first job cluster is the only one of
its owner, queue and node, the only one with failures, and lies under copies of an ordinary one.
"""

from datetime import UTC, datetime
from urllib.parse import quote

from benchmarks.figures import Figure, seconds
from clustermgr.client.connection import Connection
from tests.live import Clusters

JOBS = 100  # in each job cluster
# Each table's columns that must differ in a copy, with what to add to them per copy.
STRIDES = {
    "jobs_jobcluster": {"id": 1},
    "jobs_jobgroup": {"id": 1, "cluster_id": 1},
    "jobs_application": {"id": JOBS, "cluster_id": 1, "group_id": 1},
    "jobs_attempt": {"id": 10 * JOBS, "application_id": JOBS},
    "jobs_container": {"id": 10 * JOBS, "attempt_id": 10 * JOBS},
    "jobs_event": {"id": 10 * JOBS, "cluster_id": 1},
}
_SHARED = "owner=rare name=rare name=usual queue=rare tags=rare"
_TIMES = "submitted_before={then} submitted_after={never} ended_before={then} ended_after={never}"
_OF_JOBS = (
    f"{_SHARED} {_TIMES} states=failed status=held status=running final_status=killed ids=1.3-7 "
    "cluster=1 first=500 last=0 types=rare ending=out_of_time exit_code=3 cause=exit-3 "
    "submitted_before={middle} ended_before={middle} value=n=rare7 value=usual7 value=none"
)
FILTERS = {
    "/api/v1/applications/": _OF_JOBS,
    "/cluster/apps": "owner=rare ended_before={then} exit_code=3 sort=-run sort=owner",
    "/api/v1/applications/brief/": "owner=rare&since=0 cluster=1&since=0",
    "/api/v1/job-clusters/": f"{_SHARED} {_TIMES} status=failed live=true",
    "/cluster/job-clusters": "owner=rare status=failed sort=name",
    "/api/v1/attempts/": "cluster=1 index=500 live=true ending=out_of_time",
    "/api/v1/containers/": "cluster=1 index=500 attempt=2 node=none live=true ending=out_of_time",
    "/api/v1/events/": (
        "cluster=1 index=500 types=job_held since={never} until={then} until={middle}"
    ),
    "/ws/v1/cluster/apps": "limit=100&user=rare limit=100&finalStatus=FAILED",
    "/cluster/search": "q=1.3 q=rare7 q=none",
    **dict.fromkeys(("/cluster", "/cluster/scheduler", "/cluster/queue/rare"), ""),
    **dict.fromkeys(("/cluster/nodes", "/cluster/usage", "/metrics"), ""),
}


def measure(scale):
    with Clusters() as start:
        cluster = start("--cpus=8", "--memory=16G")
        ends = run_two_job_clusters(cluster)
        few, many = 10_000 // JOBS, int(1_000_000 * scale) // JOBS
        copy(cluster, ends, 1, few - 2)
        before = timings(cluster)
        copy(cluster, ends, few - 1, many - 2)
        after = timings(cluster)
    paths = sorted(after, key=lambda path: after[path] / before[path], reverse=True)
    for path in paths:
        print(f"{before[path]:7.1f} ms {after[path]:7.1f} ms  {path}")
    missed = [path for path in paths if after[path] > 3 * before[path]]
    size = f"at {many * JOBS:,} jobs"
    yield Figure(
        f"Of {len(paths)} lists {size}, over 3 times slower", len(missed), "lists", at_most=0
    )
    for what, path in (("slowed most", paths[0]), ("slowest", max(after, key=after.get))):
        work = f"The list that is {what} {size}, `{path}`"
        yield Figure(work, after[path], "ms", "at 10,000", before[path], at_most=3)


def run_two_job_clusters(cluster):
    """Return each table's last id after the first and after the second."""
    client, ends = cluster.client(), []
    cluster.run("queues", "add", "rare")
    cluster.run("users", "add", "rare")
    for name, queue, script in (("rare", "rare", "exit 3"), ("usual", "default", "true")):
        values = {"n": [f"{name}{number}" for number in range(JOBS)]}
        sweep = client.run(["sh", "-c", script, "{n}"], each=values, name=name, queue=queue)
        cluster.run("wait", sweep.id, check=False)
        ends.append(
            {table: cluster.query(f"SELECT max(id) FROM {table}")[0][0] for table in STRIDES}
        )
    cluster.query(
        "UPDATE jobs_jobcluster SET tags = '{rare}', application_type = 'rare', "
        "owner_id = (SELECT id FROM auth_user WHERE username = 'rare') WHERE name = 'rare'"
    )
    return ends


def copy(cluster, ends, first, last):
    """Copies of the second job cluster, each a minute later, with attempts and events."""
    columns = "SELECT column_name, data_type FROM information_schema.columns WHERE table_name = %s"
    for table, strides in STRIDES.items():
        values = {
            f'"{name}"': f"{name} + copy * interval '1 minute'"
            if kind.startswith("timestamp")
            else f"{name} + copy * {strides[name]}"
            if name in strides
            else "''"
            if name == "idempotency_key"
            else f'"{name}"'
            for name, kind in cluster.query(columns, [table])
        }
        cluster.query(
            "SET session_replication_role = replica; "  # the copies' keys need no checking
            f"INSERT INTO {table} ({', '.join(values)}) SELECT {', '.join(values.values())} "
            f"FROM generate_series({first}, {last}) AS copy, {table} "
            f"WHERE id > {ends[0][table]} AND id <= {ends[1][table]} ORDER BY copy"
        )
    cluster.query("VACUUM ANALYZE")


def paths_of(then, middle):
    times = {"then": then, "middle": middle, "never": datetime(2999, 1, 1, tzinfo=UTC)}
    quoted = {name: quote(time.isoformat()) for name, time in times.items()}
    return {
        f"{route}?{query}".rstrip("?"): f"{route}?{query.format(**quoted)}"
        for route, queries in FILTERS.items()
        for query in ("", *queries.split())
        if query or ("brief" not in route and "/ws/" not in route)
    }


def timings(cluster):
    """In milliseconds: the least of five, as whatever else the machine does only adds to one."""
    link = Connection(cluster.url, cluster.token).link
    ends = "SELECT min(ended_at), min(ended_at) + (max(ended_at) - min(ended_at)) / 2"
    [times] = cluster.query(f"{ends} FROM jobs_jobcluster")

    def get(target):
        with link.stream("GET", target, None, None, 600) as response:
            body = b"".join(link.chunks(response))
            assert response.status < 400, (target, body)

    return {
        name: 1000 * min(seconds(lambda target=target: get(target)) for _ in range(5))
        for name, target in paths_of(*times).items()
    }
