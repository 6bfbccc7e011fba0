"""The handwritten SQL behind the picture of a pipeline."""

# The ORM would take a query for each link of a chain.
TIED_TO = """
WITH RECURSIVE tied(id) AS (
    SELECT %(cluster)s::bigint
    UNION
    SELECT other FROM tied, LATERAL (
        SELECT on_id FROM jobs_dependency WHERE cluster_id = tied.id
        UNION ALL
        SELECT cluster_id FROM jobs_dependency WHERE on_id = tied.id
    ) AS next(other)
)
SELECT id FROM tied LIMIT %(limit)s
"""
