"""Whether the drain rate lasts: with millions of finished jobs stored, and after long churn."""

import time

from benchmarks.figures import Figure, medians_in_turns
from benchmarks.rows.drain import NO_CGROUPS, SLOTS, rate
from tests.live import Clusters

# Each table's columns that must differ in a copy, with what to add to them per copy.
COPIES = {
    "jobs_jobcluster": {"id": 1, "idempotency_key": None},
    "jobs_jobgroup": {"id": 1, "cluster_id": 1},
    "jobs_application": {"id": "jobs", "cluster_id": 1, "group_id": 1},
    "jobs_attempt": {"id": "jobs", "application_id": "jobs"},
    "jobs_container": {"id": "jobs", "attempt_id": "jobs"},
    "jobs_event": {"id": "jobs", "cluster_id": 1},
}


def measure(scale):
    jobs, history, churn = 10_000, int(5_000_000 * scale), 900 * scale
    with Clusters() as start:
        aged, fresh = (start(*SLOTS, env=NO_CGROUPS) for _ in range(2))

        def beside_fresh(work):
            ours, theirs = medians_in_turns(lambda each: rate(each, jobs), (aged, fresh), turns=3)
            return Figure(work, ours, "/s", "fresh", theirs, at_least=0.8)

        rate(aged, jobs)
        multiply_history(aged, copies=history // jobs - 1)
        ((stored,),) = aged.query("SELECT sum(finished_count) FROM jobs_jobcluster")
        yield beside_fresh(f"Drain with {stored:,} finished jobs")
        until = time.monotonic() + churn
        while time.monotonic() < until:
            rate(aged, jobs)
        yield beside_fresh(f"Drain after {churn:.0f} s more of churn")


def multiply_history(cluster, copies):
    """Copy the jobs that really ran, with their attempts, containers and events."""
    strides = {1: 100, "jobs": 1_000_000}
    for table, shifted in COPIES.items():
        names = "SELECT column_name FROM information_schema.columns WHERE table_name = %s"
        columns = [name for (name,) in cluster.query(names, [table])]
        values = [
            f'"{name}"'
            if name not in shifted
            else f"{name} + copy::bigint * {strides[shifted[name]]}"
            if shifted[name]
            else "''"
            for name in columns
        ]
        quoted = ", ".join(f'"{name}"' for name in columns)
        cluster.query(
            "SET session_replication_role = replica; "  # the copies' keys need no checking
            f"INSERT INTO {table} ({quoted}) SELECT {', '.join(values)} "
            f"FROM generate_series(1, {copies}) AS copy, {table} ORDER BY copy; "
            f"SELECT setval('{table}_id_seq', max(id)) FROM {table}"
        )
    cluster.query("VACUUM ANALYZE")
    cluster.query("CHECKPOINT")
