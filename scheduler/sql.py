"""The scheduler's handwritten SQL. Each statement says why the ORM would not do."""

from clustermgr.web.queries import Prepared
from jobs.sql import CONTAINERS_WITH_JOBS

# The next two run in syncs, of which a large cluster has hundreds a second. Writing each in the
# ORM takes several times as long as running it.
CLUSTER_SPECS = Prepared("""
SELECT k.id, k.spec_json::text, k.variables, u.username,
       (SELECT account FROM accounts_unixidentity WHERE user_id = k.owner_id)
FROM jobs_jobcluster AS k JOIN auth_user AS u ON u.id = k.owner_id
WHERE k.id = ANY(%(ids)s::bigint[])
""")
HEAR_RUNNING_NODE = Prepared("""
UPDATE nodes_node
SET heard_at = %(now)s, heard_at_listening_seconds = %(listening_seconds)s,
    status_json = coalesce(%(status)s::jsonb, status_json), changed_in = txid_current(),
    status_sent_at = CASE WHEN %(status)s::jsonb IS NULL THEN status_sent_at ELSE %(sent_at)s END
WHERE id = %(node)s AND state = 'RUNNING' AND status_sent_at = %(read_status_sent_at)s
RETURNING id
""")

# One statement sees one moment, so the version always belongs to these very containers.
# It is read for every sync, and as one JSON text it is decoded in C.
NODE_WORK = f"""
WITH live AS (
    SELECT j.group_id, json_build_array(
        c.id, c.node_version, c.started_at IS NOT NULL, t.stop > 0, c.signals,
        c.stdout_bytes, c.stderr_bytes, c.cpus, c.memory_mib, c.gpus, c.gpu_indexes, c.standby,
        c.rank, t.id, t.number, j.id, j.cluster_id, j.index, j.group_id, j."values", j.changes
    ) AS container
    FROM {CONTAINERS_WITH_JOBS}
    WHERE c.node_id = %(node)s AND c.ended_at IS NULL
    ORDER BY c.id
)
SELECT json_build_object(
    'version', version,
    'containers', (SELECT coalesce(json_agg(container), '[]') FROM live),
    'needs', (SELECT coalesce(json_object_agg(id, needs_json), '{{}}') FROM jobs_jobgroup
              WHERE id = ANY(ARRAY(SELECT DISTINCT group_id FROM live)))
)::text
FROM nodes_node WHERE id = %(node)s
"""

# For the leader's connection, so that a plan made while the tables were small suits large ones.
# A scan that cannot be avoided then looks so costly that it would be compiled.
PREFER_INDEXES = "SET enable_seqscan = off; SET jit = off"

# Everything that a pass reads, at one moment and in one round trip. Nodes come only if a
# transaction changed them that the last read might not have seen. Planning it takes five times as
# long as running it on a small cluster, and PREFER_INDEXES makes its plan safe to keep.
CLUSTER_STATE = Prepared(f"""
SELECT json_build_object(
    'horizon', txid_snapshot_xmin(txid_current_snapshot()),
    'revision', (SELECT revision FROM scheduler_schedulersettings),
    'groups', (
        SELECT coalesce(json_agg(json_build_array(
            g.id, k.id, q.path, u.username, x.account, g.priority, g.needs_json, g.memory_mib,
            g.waiting, g.standby, g.running, k.max_running, k.running_count,
            k.finished_count + k.failed_count, g.reason, extract(epoch FROM g.expected_start)
        ) ORDER BY g.id), '[]')
        FROM jobs_jobcluster AS k
        JOIN jobs_jobgroup AS g ON g.cluster_id = k.id
        JOIN scheduler_queue AS q ON q.id = g.queue_id
        JOIN auth_user AS u ON u.id = k.owner_id
        LEFT JOIN accounts_unixidentity AS x ON x.user_id = k.owner_id
        WHERE k.ended_at IS NULL AND g.waiting + g.standby + g.running > 0),
    'nodes', (
        SELECT coalesce(json_agg(json_build_array(
            n.id, n.name, n.state, n.retired, l.name, n.cpus, n.memory_mib, n.gpus,
            n.booked_cpus, n.booked_memory_mib, n.booked_gpus, n.facts_json, n.status_json,
            (SELECT coalesce(json_agg(json_build_array(
                t.id, j.group_id, c.standby, c.cpus, c.memory_mib, c.gpus, c.gpu_indexes,
                extract(epoch FROM coalesce(c.started_at, t.placed_at)), t.stop > 0
             )), '[]')
             FROM {CONTAINERS_WITH_JOBS}
             WHERE c.node_id = n.id AND c.ended_at IS NULL)
        )), '[]')
        FROM nodes_node AS n LEFT JOIN nodes_nodelabel AS l ON l.id = n.label_id
        WHERE n.changed_in >= %(horizon)s),
    'decided', (
        SELECT coalesce(json_agg(k.id), '[]') FROM jobs_jobcluster AS k
        WHERE k.ended_at IS NULL AND k.blocked AND (
            SELECT coalesce(bool_and(CASE WHEN d.needs_success THEN o.finished_count = o.size
                                          ELSE o.ended_at IS NOT NULL END), true)
                OR bool_or(d.needs_success AND o.killed_count > 0)
                   AND k.submitted_count > k.held_count
            FROM jobs_dependency AS d JOIN jobs_jobcluster AS o ON o.id = d.on_id
            WHERE d.cluster_id = k.id))
)::text
""")

# The shared lock makes a successor wait for this transaction, or end it. The ORM has only
# FOR UPDATE, which would also stop the lease from being renewed meanwhile.
HOLD_LEASE = Prepared("""
SELECT set_config('lock_timeout', %(lock_timeout)s, true)
FROM scheduler_lease WHERE epoch = %(epoch)s FOR SHARE
""")

END_CONNECTIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = %(holder)s AND datname = current_database()
"""

# Those that PostgreSQL is waiting for in a transaction, and that say nothing on any connection.
END_FROZEN_SERVERS = """
SELECT application_name, pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND application_name = ANY(ARRAY(
    SELECT application_name FROM pg_stat_activity
    WHERE application_name LIKE %(names)s AND datname = current_database()
      AND usename = session_user
    GROUP BY application_name
    HAVING bool_or(wait_event_type = 'Client' AND xact_start IS NOT NULL)
       AND max(query_start) < now() - make_interval(secs => %(seconds)s)))
"""

# Reasons are written without their job clusters' locks, so they must never wait for a row.
STORE_REASONS = """
UPDATE jobs_jobgroup AS g
SET (reason_code, reason, expected_start) = (
    SELECT code, text, to_timestamp(r.expected_start)
    FROM jsonb_to_record(%(rows)s::jsonb -> g.id::text)
         AS r(code text, text text, expected_start float8))
WHERE g.id = ANY(ARRAY(
    SELECT id FROM jobs_jobgroup WHERE id = ANY(%(ids)s::bigint[]) AND waiting > 0
    FOR NO KEY UPDATE SKIP LOCKED))
"""

# Past use by queue and user, halved for every half-life of age. A running job's is the integral
# of that decay since it started. Ten half-lives back, nothing is left to count.
DECAYED_USAGE = """
WITH used AS (
    SELECT queue_id, user_id, cpu_seconds AS cpu, memory_mib_seconds AS memory, gpu_seconds AS gpu,
           power(0.5, greatest(extract(epoch FROM now() - hour)::float8 - 3600, 0) / %(half_life)s)
               AS decay
    FROM jobs_usage WHERE hour > now() - make_interval(secs => 10 * %(half_life)s + 3600)
  UNION ALL
    SELECT g.queue_id, k.owner_id, coalesce((g.needs_json ->> 'cpus')::int, 1), g.memory_mib,
           coalesce((g.needs_json ->> 'gpus')::int, 0),
           coalesce((g.needs_json ->> 'nodes')::int, 1) * %(half_life)s / ln(2) * (1 - power(0.5,
               least(extract(epoch FROM now() - j.state_since)::float8 / %(half_life)s, 10)))
    FROM jobs_application AS j
    JOIN jobs_jobgroup AS g ON g.id = j.group_id
    JOIN jobs_jobcluster AS k ON k.id = j.cluster_id
    WHERE j.state = 'RUNNING'
)
SELECT q.path, u.username, sum(cpu * decay), sum(memory * decay), sum(gpu * decay)
FROM used
JOIN scheduler_queue AS q ON q.id = used.queue_id
JOIN auth_user AS u ON u.id = used.user_id
GROUP BY q.path, u.username
"""
