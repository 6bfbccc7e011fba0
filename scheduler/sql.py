"""The scheduler's handwritten SQL. Each statement says why the ORM would not do."""

# One statement sees one moment, so the version always belongs to these very containers.
# It is read for every sync, and as one JSON text it is decoded in C.
NODE_WORK = """
WITH live AS (
    SELECT j.group_id, json_build_array(
        c.id, c.node_version, c.started_at IS NOT NULL, t.stop > 0, c.signals,
        c.stdout_bytes, c.stderr_bytes, c.cpus, c.memory_mib, c.gpus, c.gpu_indexes, c.standby,
        c.rank, t.id, t.number, j.id, j.cluster_id, j.index, j.group_id, j."values", j.changes
    ) AS container
    FROM jobs_container AS c
    JOIN jobs_attempt AS t ON t.id = c.attempt_id
    JOIN jobs_application AS j ON j.id = t.application_id
    WHERE c.node_id = %(node)s AND c.ended_at IS NULL
    ORDER BY c.id
)
SELECT json_build_object(
    'version', version,
    'containers', (SELECT coalesce(json_agg(container), '[]') FROM live),
    'needs', (SELECT coalesce(json_object_agg(id, needs_json), '{}') FROM jobs_jobgroup
              WHERE id = ANY(ARRAY(SELECT DISTINCT group_id FROM live)))
)::text
FROM nodes_node WHERE id = %(node)s
"""
