"""The handwritten SQL of syncs and chores. Each statement says why the ORM would not do."""

from clustermgr.web.queries import Keyed, PlannedOnce
from jobs.sql import CONTAINERS_WITH_JOBS

# The next two run in syncs, of which a large cluster has hundreds a second. Writing each in the
# ORM takes several times as long as running it.
CLUSTER_SPECS = PlannedOnce("""
SELECT k.id, k.spec_json::text, k.variables, u.username,
       (SELECT account FROM accounts_unixidentity WHERE user_id = k.owner_id)
FROM jobs_jobcluster AS k JOIN auth_user AS u ON u.id = k.owner_id
WHERE k.id = ANY(%(ids)s::bigint[])
""")
HEAR_RUNNING_NODE = PlannedOnce("""
UPDATE nodes_node
SET heard_at = now(), heard_at_listening_seconds = %(listening_seconds)s,
    status_json = coalesce(%(status)s::jsonb, status_json), changed_in = txid_current(),
    status_sent_at = CASE WHEN %(status)s::jsonb IS NULL THEN status_sent_at ELSE %(sent_at)s END
WHERE id = %(node)s AND state = 'RUNNING' AND status_sent_at = %(read_status_sent_at)s
  AND silent_since IS NULL
RETURNING id
""")

# One statement sees one moment, so the version always belongs to these very containers.
# It is read for every sync, and as one JSON text it is decoded in C.
NODE_WORK = Keyed(f"""
WITH live AS (
    SELECT c.id, j.group_id, json_build_array(
        c.id, c.node_version, c.started_at IS NOT NULL, t.stop, c.signals,
        c.stdout_bytes, c.stderr_bytes, c.cpus, c.memory_mib, c.gpus, c.gpu_indexes, c.standby,
        c.rank, t.id, t.number, j.id, j.cluster_id, j.index, j.group_id, j."values", j.changes,
        t.number > 1 AND EXISTS (SELECT FROM jobs_attempt WHERE application_id = j.id
                                 AND number < t.number AND started_at IS NOT NULL OFFSET 0),
        CASE WHEN c.started_at IS NULL AND NOT c.standby AND c.message = ''
             -- Nothing can be reported during an outage, and a step of the clock looks like one.
             THEN (SELECT extract(epoch FROM listened_at - greatest(listening_since, t.placed_at))
                   FROM nodes_installation WHERE id = 1) END
    ) AS container
    FROM {CONTAINERS_WITH_JOBS}
    WHERE c.node_id = %(node)s AND c.ended_at IS NULL
)
SELECT json_build_object(
    'version', version,
    'drain_seconds', extract(epoch FROM drain_deadline - now()),
    'containers', (SELECT coalesce(json_agg(container ORDER BY id), '[]') FROM live),
    'needs', (SELECT coalesce(json_object_agg(id, needs_json), '{{}}') FROM jobs_jobgroup
              WHERE id = ANY(ARRAY(SELECT DISTINCT group_id FROM live))),
    'calls', (SELECT coalesce(json_agg(call_json), '[]') FROM tunnels_pendingcall
              WHERE node_id = %(node)s AND expires_at > now())
)::text
FROM nodes_node WHERE id = %(node)s
""")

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

# Until the transaction ends. SET LOCAL takes no parameter.
SET_LOCK_TIMEOUT = PlannedOnce("SELECT set_config('lock_timeout', %(timeout)s, true)")
