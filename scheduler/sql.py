"""The scheduler's handwritten SQL. Each statement says why the ORM would not do."""

from clustermgr.core.specs import DEFAULT_SPEC
from clustermgr.web.queries import Keyed, PlannedOnce
from jobs.sql import CONTAINERS_WITH_JOBS, DECIDED_CLUSTERS

# Everything that a pass reads, at one moment and in one round trip. Groups and nodes come only if
# a transaction changed them that the last read might not have seen. A group restored from another
# PostgreSQL may bear the number of a transaction yet to come. Planning this takes five times as
# long as running it on a small cluster.
CLUSTER_STATE = Keyed(f"""
SELECT json_build_object(
    'horizon', txid_snapshot_xmin(txid_current_snapshot()),
    'revision', (SELECT revision FROM scheduler_schedulersettings WHERE id = 1),
    'groups', (
        SELECT coalesce(json_agg(json_build_array(
            g.id, k.id, (SELECT path FROM scheduler_queue WHERE id = g.queue_id),
            (SELECT username FROM auth_user WHERE id = k.owner_id),
            (SELECT account FROM accounts_unixidentity WHERE user_id = k.owner_id),
            g.priority, g.needs_json, g.memory_mib, g.waiting, g.standby, g.running,
            k.max_running, k.size, k.running_count, k.finished_count + k.failed_count,
            g.reason, extract(epoch FROM g.expected_start)
        ) ORDER BY g.id), '[]')
        FROM jobs_jobgroup AS g,
             LATERAL (SELECT * FROM jobs_jobcluster WHERE id = g.cluster_id OFFSET 0) AS k
        WHERE g.id = ANY(CASE WHEN %(groups_since)s::bigint > 0 THEN ARRAY(
            SELECT id FROM jobs_jobgroup WHERE changed_in BETWEEN %(groups_since)s::bigint AND (
                SELECT greatest(txid_snapshot_xmax(txid_current_snapshot()),
                                txid_current_if_assigned()))
        ) ELSE ARRAY(
            SELECT own.id FROM jobs_jobcluster AS live, LATERAL (
                SELECT id FROM jobs_jobgroup
                WHERE cluster_id = live.id AND waiting + standby + running > 0 OFFSET 0) AS own
            WHERE live.ended_at IS NULL
        ) END)),
    'accounts', (
        SELECT coalesce(json_object_agg(
            username, (SELECT account FROM accounts_unixidentity WHERE user_id = u.id)), '{{}}')
        FROM auth_user AS u
        WHERE username = ANY(ARRAY(SELECT json_array_elements_text(%(users)s::json)))),
    'nodes', (
        SELECT coalesce(json_agg(json_build_array(
            n.id, n.name, n.state, n.retired, l.name, n.cpus, n.memory_mib, n.gpus,
            n.booked_cpus, n.booked_memory_mib, n.booked_gpus, n.facts_json, n.status_json,
            n.withheld_gpus, n.silent_since IS NOT NULL,
            (SELECT coalesce(json_agg(json_build_array(
                t.id, j.group_id, c.standby, c.cpus, c.memory_mib, c.gpus, c.gpu_indexes,
                c.gpu_share_mib, c.gpu_fraction,
                extract(epoch FROM coalesce(c.started_at, t.placed_at)), t.stop > 0
             )), '[]')
             FROM {CONTAINERS_WITH_JOBS}
             WHERE c.node_id = n.id AND c.ended_at IS NULL)
        )), '[]')
        FROM nodes_node AS n LEFT JOIN nodes_nodelabel AS l ON l.id = n.label_id
        WHERE n.changed_in >= %(nodes_since)s),
    'decided', ({DECIDED_CLUSTERS})
)::text
""")

# The ORM would send each id as a parameter of its own.
COUNT_GROUPS = "SELECT count(*) FROM jobs_jobgroup WHERE id = ANY(%(ids)s::bigint[])"

# The shared lock makes a successor wait for this transaction, or end it. The ORM has only
# FOR UPDATE, which would also stop the lease from being renewed meanwhile.
HOLD_LEASE = PlannedOnce("""
SELECT set_config('lock_timeout', %(lock_timeout)s, true)
FROM scheduler_lease WHERE epoch = %(epoch)s FOR SHARE
""")

# It runs every two seconds, and in the ORM would be a tenth of what a cluster at rest costs.
RENEW_LEASE = PlannedOnce("""
UPDATE scheduler_lease SET renewed_at = statement_timestamp(), pass_seconds = %(pass_seconds)s
WHERE epoch = %(epoch)s RETURNING id
""")

END_CONNECTIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = %(holder)s AND datname = current_database()
"""

# Reasons are written without their job clusters' locks, so they must never wait for a row.
# They leave `changed_in` alone: the scheduler knows what it wrote.
STORE_REASONS = """
UPDATE jobs_jobgroup AS g
SET (reason_code, reason, expected_start) = (
    SELECT code, text, to_timestamp(r.expected_start)
    FROM jsonb_to_record(%(rows)s::jsonb -> g.id::text)
         AS r(code text, text text, expected_start float8))
WHERE g.id = ANY(ARRAY(
    SELECT id FROM jobs_jobgroup WHERE id = ANY(%(ids)s::bigint[]) AND waiting > 0
    FOR NO KEY UPDATE SKIP LOCKED))
RETURNING g.id
"""

# Past use by queue and user, halved for every half-life of age. A running job's is the integral
# of that decay since it started. Ten half-lives back, nothing is left to count.
DECAYED_USAGE = f"""
WITH used AS (
    SELECT queue_id, user_id, cpu_seconds AS cpu, memory_mib_seconds AS memory, gpu_seconds AS gpu,
           power(0.5, greatest(extract(epoch FROM now() - hour)::float8 - 900, 0) / %(half_life)s)
               AS decay
    FROM jobs_usage WHERE hour > now() - make_interval(secs => 10 * %(half_life)s + 3600)
  UNION ALL
    SELECT g.queue_id, k.owner_id, coalesce((g.needs_json ->> 'cpus')::int, {DEFAULT_SPEC.cpus}),
           g.memory_mib,
           CASE WHEN g.needs_json -> 'gpu_share_mib' IS NULL
                THEN coalesce((g.needs_json ->> 'gpus')::int, {DEFAULT_SPEC.gpus})
                ELSE (SELECT avg(gpu_fraction) FROM jobs_container WHERE attempt_id = (
                    SELECT id FROM jobs_attempt WHERE application_id = j.id AND ended_at IS NULL))
           END,
           coalesce((g.needs_json ->> 'nodes')::int, {DEFAULT_SPEC.nodes})
               * %(half_life)s / ln(2) * (1 - power(0.5,
                   least(extract(epoch FROM now() - j.state_since)::float8 / %(half_life)s, 10)))
    FROM jobs_application AS j
    JOIN jobs_jobgroup AS g ON g.id = j.group_id
    JOIN jobs_jobcluster AS k ON k.id = j.cluster_id
    WHERE j.state = 'RUNNING' AND g.needs_json -> 'preemptible' IS NULL
)
SELECT q.path, u.username, sum(cpu * decay), sum(memory * decay), sum(gpu * decay)
FROM used
JOIN scheduler_queue AS q ON q.id = used.queue_id
JOIN auth_user AS u ON u.id = used.user_id
GROUP BY q.path, u.username
"""
