"""The handwritten SQL about jobs. Each statement says why the ORM would not do.

Sets of rows travel as one JSON parameter: it is encoded in C, and the statement's text stays
the same size however many rows there are.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec
from django.db import connection, models

# bulk_create would build a million model objects for an array that is one line of JSON.
INSERT_JOBS = """
INSERT INTO jobs_application (id, cluster_id, index, group_id, "values", changes, state,
                              state_since, hold_code, diagnostics, expires_at)
SELECT coalesce(%(id)s, nextval('jobs_application_id_seq')), %(cluster)s, index, s.group_id,
       s.items -> (index - s.first), s.changes, s.state,
       %(now)s, s.hold_code, s.diagnostics, s.expires_at
FROM jsonb_to_recordset(%(segments)s::jsonb) AS s(
         first int, last int, group_id bigint, items jsonb, changes jsonb, state text,
         hold_code smallint, diagnostics text, expires_at timestamptz),
     generate_series(s.first, s.last) AS index
"""

# Sequences have no ORM call.
RESERVE_JOB_ID = "SELECT nextval('jobs_application_id_seq')"
LAST_JOB_ID = "SELECT last_value FROM jobs_application_id_seq WHERE is_called"

# The first few waiting jobs of each of many groups need LATERAL. Their attempts come along.
TAKE_WAITING_JOBS = """
WITH chosen AS MATERIALIZED (
    SELECT job.id, wanted.standby, wanted.place, job.index
    FROM json_to_recordset(%(wanted)s::json)
             AS wanted(place int, group_id bigint, skip int, count int, standby bool),
         LATERAL (SELECT id, index FROM jobs_application
                  WHERE group_id = wanted.group_id AND state = 'ACCEPTED' AND NOT standby
                  ORDER BY index OFFSET wanted.skip LIMIT wanted.count) AS job
), taken AS (
    UPDATE jobs_application AS job
    SET attempt_count = job.attempt_count + 1,
        standby = chosen.standby,
        state = CASE WHEN chosen.standby THEN job.state ELSE 'RUNNING' END,
        state_since = CASE WHEN chosen.standby THEN job.state_since ELSE %(now)s END
    FROM chosen
    WHERE job.id = chosen.id AND job.id = ANY(ARRAY(SELECT id FROM chosen))
    RETURNING job.id, job.attempt_count
), attempts AS (
    INSERT INTO jobs_attempt (application_id, number, placed_at)
    SELECT id, attempt_count, %(now)s FROM taken
    RETURNING id, application_id
)
SELECT chosen.place, attempts.id
FROM attempts JOIN chosen ON chosen.id = attempts.application_id
ORDER BY chosen.place, chosen.index
"""

# Runs for every report; four model objects per container would cost more than the job.
LIVE_CONTAINERS = """
SELECT c.id, c.node_id, c.cpus, c.memory_mib, c.gpus, c.standby, c.started_at, c.message,
       t.id, t.number, t.placed_at, t.started_at, t.stop, t.stop_reason, t.stop_hold_code,
       t.stop_hold_subcode,
       j.id, j.cluster_id, j.index, j.group_id, j.changes::text, j.started_at, j.retries_used
FROM jobs_container AS c
JOIN jobs_attempt AS t ON t.id = c.attempt_id
JOIN jobs_application AS j ON j.id = t.application_id
WHERE c.id = ANY(%(ids)s::bigint[]) AND c.ended_at IS NULL
"""

# Every job cluster that some containers belong to, to lock before reading those containers.
CLUSTERS_OF_CONTAINERS = """
SELECT DISTINCT j.cluster_id
FROM jobs_container AS c
JOIN jobs_attempt AS t ON t.id = c.attempt_id
JOIN jobs_application AS j ON j.id = t.application_id
WHERE c.id = ANY(%(ids)s::bigint[])
"""

# The ORM's cascade would query each table below these, for attempts known to have no rows there.
FORGET_ATTEMPTS = """
WITH containers AS (DELETE FROM jobs_container WHERE attempt_id = ANY(%(ids)s::bigint[]))
DELETE FROM jobs_attempt WHERE id = ANY(%(ids)s::bigint[])
"""

# A different increment for each row: the ORM would send one UPDATE per group.
ADD_TO_GROUPS = """
UPDATE jobs_jobgroup AS g
SET waiting = g.waiting + d.waiting, standby = g.standby + d.standby,
    running = g.running + d.running,
    waiting_since = CASE WHEN g.waiting + g.standby = 0 THEN %(now)s ELSE g.waiting_since END,
    reason = CASE WHEN g.waiting + d.waiting = 0 THEN '' ELSE g.reason END,
    reason_code = CASE WHEN g.waiting + d.waiting = 0 THEN '' ELSE g.reason_code END,
    expected_start = CASE WHEN g.waiting + d.waiting > 0 THEN g.expected_start END
FROM json_to_recordset(%(rows)s::json) AS d(id bigint, waiting int, standby int, running int)
WHERE g.id = d.id AND g.id = ANY(%(ids)s::bigint[])
"""

# Likewise for nodes. An UPDATE locks rows in no set order, so they are locked by id first.
ADD_TO_NODES = """
WITH locked AS MATERIALIZED (
    SELECT id FROM nodes_node WHERE id = ANY(%(ids)s::bigint[]) ORDER BY id FOR NO KEY UPDATE
)
UPDATE nodes_node AS n
SET booked_cpus = n.booked_cpus + d.cpus, booked_memory_mib = n.booked_memory_mib + d.memory_mib,
    booked_gpus = n.booked_gpus + d.gpus, container_count = n.container_count + d.containers,
    version = n.version + 1, changed_in = txid_current()
FROM json_to_recordset(%(rows)s::json)
     AS d(id bigint, cpus int, memory_mib bigint, gpus int, containers int)
WHERE n.id = d.id AND n.id = ANY(ARRAY(SELECT id FROM locked))
"""

# bulk_create's update_conflicts can replace a total, but not add to it.
ADD_TO_USAGE = """
INSERT INTO jobs_usage AS u (hour, user_id, queue_id, cpu_seconds, memory_mib_seconds, gpu_seconds)
SELECT to_timestamp(hour), user_id, queue_id, cpu, memory, gpu
FROM json_to_recordset(%(rows)s::json)
     AS d(hour bigint, user_id int, queue_id bigint, cpu float8, memory float8, gpu float8)
ORDER BY hour, user_id, queue_id
ON CONFLICT (hour, user_id, queue_id) DO UPDATE
SET cpu_seconds = u.cpu_seconds + excluded.cpu_seconds,
    memory_mib_seconds = u.memory_mib_seconds + excluded.memory_mib_seconds,
    gpu_seconds = u.gpu_seconds + excluded.gpu_seconds
"""

Row = Mapping[str, Any]


def run(statement: str, **parameters: Any) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []


def as_json(rows: object) -> str:
    return msgspec.json.encode(rows).decode()


def as_array(ids: Collection[int]) -> str:
    return "{" + ",".join(map(str, ids)) + "}"


def insert_rows(model: type[models.Model], rows: Sequence[Row]) -> None:
    """bulk_create without the model objects. All rows name the same columns."""
    if rows:
        table, columns = model._meta.db_table, ", ".join(f'"{name}"' for name in rows[0])
        run(
            f"INSERT INTO {table} ({columns}) SELECT {columns} "
            f"FROM json_populate_recordset(NULL::{table}, %(rows)s::json)",
            rows=as_json(rows),
        )


def update_rows(model: type[models.Model], rows: Sequence[Row]) -> None:
    """bulk_update without its CASE per row and column. Rows that name the same columns, `id`
    among them, share a statement."""
    table = model._meta.db_table
    by_columns: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        by_columns.setdefault(tuple(row), []).append(row)
    for columns, alike in by_columns.items():
        assignments = ", ".join(f'"{name}" = new."{name}"' for name in columns if name != "id")
        # The planner cannot see into the JSON; the list of ids keeps it on the primary key.
        run(
            f"UPDATE {table} AS old SET {assignments} "
            f"FROM json_populate_recordset(NULL::{table}, %(rows)s::json) AS new "
            "WHERE old.id = new.id AND old.id = ANY(%(ids)s::bigint[])",
            rows=as_json(alike),
            ids=as_array([row["id"] for row in alike]),
        )
