"""The handwritten SQL about jobs. Each statement says why the ORM would not do.

Sets of rows travel as one JSON parameter: it is encoded in C, and the statement's text stays
the same size however many rows there are.

These tables can grow a thousandfold between two runs of ANALYZE, and with stale statistics
PostgreSQL has chosen joins that took minutes. So no statement here leaves it a join to plan:
rows are reached by their keys.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from django.db import DEFAULT_DB_ALIAS, models
from django.db.models.expressions import DatabaseDefault

from clustermgr.web import queries
from clustermgr.web.queries import Keyed, PlannedOnce, Write
from jobs.billing import Rates
from jobs.dependency_sql import DECIDED_CLUSTERS as DECIDED_CLUSTERS

# bulk_create would build a million model objects for an array that is one line of JSON.
INSERT_JOBS = PlannedOnce("""
INSERT INTO jobs_application (id, cluster_id, index, group_id, "values", changes, state,
                              state_since, hold_code, diagnostics, expires_at,
                              not_before, start_by)
SELECT coalesce(%(id)s, nextval('jobs_application_id_seq')), %(cluster)s, index, s.group_id,
       s.items -> (index - s.first), s.changes, s.state,
       %(now)s, s.hold_code, s.diagnostics, s.expires_at, s.not_before, s.start_by
FROM jsonb_to_recordset(%(segments)s::jsonb) AS s(
         first int, last int, group_id bigint, items jsonb, changes jsonb, state text,
         hold_code smallint, diagnostics text, expires_at timestamptz,
         not_before timestamptz, start_by timestamptz),
     generate_series(s.first, s.last) AS index
""")

# Sequences have no ORM call.
RESERVE_JOB_ID = "SELECT nextval('jobs_application_id_seq')"
LAST_JOB_ID = "SELECT last_value FROM jobs_application_id_seq WHERE is_called"
RESERVE_CLUSTER_ID = "SELECT nextval('jobs_jobcluster_id_seq')"
LAST_CLUSTER_ID = "SELECT last_value FROM jobs_jobcluster_id_seq WHERE is_called"

# The first few waiting jobs of each of many groups need LATERAL. Their attempts come along.
TAKE_WAITING_JOBS = Keyed("""
WITH taken AS (
    UPDATE jobs_application
    SET attempt_count = attempt_count + 1, standby = %(standby)s::boolean,
        state = CASE WHEN %(standby)s THEN state ELSE 'RUNNING' END,
        state_since = CASE WHEN %(standby)s THEN state_since ELSE %(now)s END
    WHERE id = ANY(ARRAY(
        SELECT job.id
        FROM json_each_text(%(wanted)s::json) AS wanted,
             LATERAL (SELECT id FROM jobs_application
                      WHERE group_id = wanted.key::bigint AND state = 'ACCEPTED' AND NOT standby
                      ORDER BY index LIMIT wanted.value::int) AS job))
    RETURNING id, group_id, index, attempt_count, nextval('jobs_attempt_id_seq') AS attempt_id
), attempts AS (
    INSERT INTO jobs_attempt (id, application_id, number, placed_at)
    SELECT attempt_id, id, attempt_count, %(now)s FROM taken
)
SELECT group_id, attempt_id FROM taken ORDER BY group_id, index
""")

# With the leases of their GPUs, which need their ids. bulk_create would cost more than placing.
INSERT_CONTAINERS = PlannedOnce("""
WITH made AS (
    INSERT INTO jobs_container (attempt_id, rank, node_id, node_version, cpus, memory_mib, gpus,
                                standby, gpu_indexes, gpu_share_mib, gpu_fraction)
    SELECT attempt_id, rank, node_id, node_version, cpus, memory_mib, gpus,
           standby, coalesce(gpu_indexes, '{}'), gpu_share_mib, gpu_fraction
    FROM json_to_recordset(%(rows)s::json) AS c(
        attempt_id bigint, rank smallint, node_id bigint, node_version bigint, cpus int,
        memory_mib int, gpus int, standby boolean, gpu_indexes smallint[], gpu_share_mib int,
        gpu_fraction float8)
    RETURNING id, node_id, gpu_indexes, gpu_share_mib
)
INSERT INTO jobs_gpulease (container_id, node_id, index, share_mib)
SELECT id, node_id, unnest(gpu_indexes), gpu_share_mib FROM made
""")

# Containers (c) with their attempts (t) and jobs (j). OFFSET 0 keeps each a lookup by key.
CONTAINERS_WITH_JOBS = """jobs_container AS c,
     LATERAL (SELECT * FROM jobs_attempt WHERE id = c.attempt_id OFFSET 0) AS t,
     LATERAL (SELECT * FROM jobs_application WHERE id = t.application_id OFFSET 0) AS j"""

# Runs for every report; four model objects per container would cost more than the job.
LIVE_CONTAINERS = Keyed(f"""
SELECT c.id, c.node_id, c.cpus, c.memory_mib, c.gpus, c.gpu_fraction, c.standby, c.started_at,
       c.message,
       t.id, t.number, t.placed_at, t.started_at, t.stop, t.stop_reason, t.stop_hold_code,
       t.stop_hold_subcode, t.requeued, t.moves::text,
       j.id, j.cluster_id, j.index, j.group_id, j.changes::text, j.started_at, j.retries_used,
       j.timeouts_used
FROM {CONTAINERS_WITH_JOBS}
WHERE c.id = ANY(%(ids)s::bigint[]) AND c.ending = ''
""")

# Every job cluster that some containers belong to, to lock before reading those containers.
CLUSTERS_OF_CONTAINERS = Keyed(f"""
SELECT DISTINCT j.cluster_id
FROM {CONTAINERS_WITH_JOBS}
WHERE c.id = ANY(%(ids)s::bigint[])
""")

# The ORM's cascade would query each table below these, for attempts known to have no rows there.
FORGET_ATTEMPTS = """
WITH containers AS (DELETE FROM jobs_container WHERE attempt_id = ANY(%(ids)s::bigint[]))
DELETE FROM jobs_attempt WHERE id = ANY(%(ids)s::bigint[])
"""

# A different increment for each row: the ORM would send one UPDATE per group.
ADD_TO_GROUPS = PlannedOnce("""
UPDATE jobs_jobgroup AS g
SET (waiting, standby, running, waiting_since, reason, reason_code, expected_start) = (
    SELECT g.waiting + d.waiting, g.standby + d.standby, g.running + d.running,
           CASE WHEN g.waiting + g.standby = 0 THEN %(now)s ELSE g.waiting_since END,
           CASE WHEN g.waiting + d.waiting > 0 THEN g.reason ELSE '' END,
           CASE WHEN g.waiting + d.waiting > 0 THEN g.reason_code ELSE '' END,
           CASE WHEN g.waiting + d.waiting > 0 THEN g.expected_start END
    FROM jsonb_to_record(%(rows)s::jsonb -> g.id::text)
         AS d(waiting int, standby int, running int)),
    changed_in = txid_current()
WHERE g.id = ANY(%(ids)s::bigint[])
""")

# Likewise for nodes. An UPDATE locks rows in no set order, so they are locked by id first.
ADD_TO_NODES = PlannedOnce("""
UPDATE nodes_node AS n
SET (booked_cpus, booked_memory_mib, booked_gpus, container_count) = (
        SELECT n.booked_cpus + d.cpus, n.booked_memory_mib + d.memory_mib,
               n.booked_gpus + d.gpus, n.container_count + d.containers
        FROM jsonb_to_record(%(rows)s::jsonb -> n.id::text)
             AS d(cpus int, memory_mib bigint, gpus int, containers int)),
    version = n.version + 1, changed_in = txid_current()
WHERE n.id = ANY(ARRAY(
    SELECT id FROM nodes_node WHERE id = ANY(%(ids)s::bigint[]) ORDER BY id FOR NO KEY UPDATE))
""")

# bulk_create's update_conflicts can replace a total, but not add to it.
ADD_TO_USAGE = PlannedOnce(f"""
INSERT INTO jobs_usage AS u (hour, user_id, queue_id, {", ".join(Rates._fields)})
SELECT to_timestamp(hour), user_id, queue_id, {", ".join(Rates._fields)}
FROM json_to_recordset(%(rows)s::json) AS d(
    hour bigint, user_id int, queue_id bigint, {", ".join(f"{n} float8" for n in Rates._fields)})
ORDER BY hour, user_id, queue_id
ON CONFLICT (hour, user_id, queue_id) DO UPDATE
SET {", ".join(f"{name} = u.{name} + excluded.{name}" for name in Rates._fields)}
""")

Row = Mapping[str, Any]


def run(statement: str, **parameters: Any) -> list[tuple[Any, ...]]:
    return queries.run(statement, parameters)


def as_json(rows: object) -> str:
    return msgspec.json.encode(rows).decode()


def as_array(ids: Collection[int]) -> str:
    return "{" + ",".join(map(str, ids)) + "}"


def insert_rows(model: type[models.Model], rows: Sequence[Row]) -> None:
    queries.run_together(inserting(model, rows))


def run_by_id(statement: str, rows: Mapping[int, Row], **parameters: Any) -> None:
    if rows:
        queries.run(statement, _by_id(rows) | parameters)


def update_rows(model: type[models.Model], rows: Mapping[int, Row]) -> None:
    queries.run_together(updating(model, rows))


def insert_objects(objects: Sequence[models.Model]) -> None:
    """bulk_create in a third of its time, for models with plain fields. All or none have ids."""
    model, first = type(objects[0]), vars(objects[0])
    names = [
        field.attname
        for field in model._meta.concrete_fields
        if not isinstance(first[field.attname], DatabaseDefault)
        and not (field.primary_key and first[field.attname] is None)
    ]
    rows = [{name: getattr(each, name) for name in names} for each in objects]
    ids = run(PlannedOnce(f"{_insert(model, names)} RETURNING id"), rows=as_json(rows))
    for each, (pk,) in zip(objects, ids, strict=True):
        each.pk, each._state.adding, each._state.db = pk, False, DEFAULT_DB_ALIAS


def inserting(model: type[models.Model], rows: Sequence[Row]) -> Write | None:
    """bulk_create without the model objects. All rows name the same columns."""
    return Write(PlannedOnce(_insert(model, rows[0])), {"rows": as_json(rows)}) if rows else None


def by_id(
    statement: PlannedOnce | Keyed, rows: Mapping[int, Row], **parameters: Any
) -> Write | None:
    """An UPDATE of the rows in `ids`, in which each finds its own values in `rows`."""
    return Write(statement, _by_id(rows) | parameters) if rows else None


def updating(
    model: type[models.Model], rows: Mapping[int, Row], kind: type[PlannedOnce | Keyed] = Keyed
) -> Write | None:
    """bulk_update without its CASE per row and column. A column that a row omits stays."""
    columns = _quoted(sorted(set().union(*rows.values())))
    statement = kind(
        f"UPDATE {model._meta.db_table} AS old SET ({columns}) = (SELECT {columns} "
        "FROM jsonb_populate_record(old, %(rows)s::jsonb -> old.id::text)) "
        "WHERE id = ANY(%(ids)s::bigint[])"
    )
    return by_id(statement, rows)


def _insert(model: type[models.Model], names: Iterable[str]) -> str:
    table, columns = model._meta.db_table, _quoted(names)
    return (
        f"INSERT INTO {table} ({columns}) SELECT {columns} "
        f"FROM json_populate_recordset(NULL::{table}, %(rows)s::json)"
    )


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _by_id(rows: Mapping[int, Row]) -> dict[str, Any]:
    return {"rows": as_json(rows), "ids": as_array(rows)}
