"""The one rule for dependencies, and the statements that apply it.

It is SQL because every pass applies it to every waiting job cluster, within its single query, and
because the ORM has no recursion. Here d is a dependency, and o the job cluster that it is on.
"""

# 1.0.0's follower does not say when results are home. It is taken to need this long.
UNCONFIRMED_DELIVERY_SECONDS = 15

COLUMNS = (
    *("id", "cluster_id", "on_id", "first", "last", "needs_success", "needs_failure", "each"),
    *("awaits_delivery", "seen_event"),
)
_OF_D = ", ".join(f'd."{name}"' for name in COLUMNS)


def _some_job(by_counts: str, *states: str) -> str:
    """Whether any job that d is on is in these states. Mostly, o's own row tells."""
    listed = ", ".join(f"'{state}'" for state in states)
    # The last jobs of a range tend to end last, so one that is live is soon found.
    return f"""CASE WHEN NOT ({by_counts}) THEN false WHEN d.first IS NULL THEN true ELSE EXISTS(
        SELECT FROM (SELECT state FROM jobs_application
                     WHERE cluster_id = o.id AND index BETWEEN d.first AND d.last
                     ORDER BY index DESC OFFSET 0) AS job
        WHERE state IN ({listed})) END"""


# The last of o's events whose results are where the dependent will read them.
_HORIZON = f"""CASE WHEN d.awaits_delivery AND o.has_results AND (
        o.followed OR o.ended_at IS NULL
        OR o.ended_at > statement_timestamp() - interval '{UNCONFIRMED_DELIVERY_SECONDS} s')
    THEN o.delivered_event ELSE o.last_event END"""

# A `chains.Standing`.
STANDING = f"""(SELECT CASE
    WHEN d.needs_success AND {_some_job("o.killed_count > 0", "KILLED")} THEN 'impossible'
    WHEN {_some_job("o.ended_at IS NULL", "SUBMITTED", "ACCEPTED", "RUNNING")} THEN 'waiting'
    WHEN d.needs_success AND {_some_job("o.failed_count > 0", "FAILED")} THEN 'waiting'
    WHEN d.needs_failure AND NOT {_some_job("o.finished_count < o.size", "FAILED", "KILLED")}
        THEN 'needless'
    WHEN {_HORIZON} < o.last_event AND (d.first IS NULL OR o.delivered_event < (
        SELECT max(number + 0) FROM jobs_event
        WHERE cluster_id = o.id AND first BETWEEN d.first AND d.last)) THEN 'undelivered'
    ELSE 'met' END
FROM jobs_jobcluster AS o WHERE o.id = d.on_id)"""
_HORIZON_OF_D = f"(SELECT {_HORIZON} FROM jobs_jobcluster AS o WHERE o.id = d.on_id)"

# The ids of those that `follow_dependencies` has something to do about, as JSON.
DECIDED_CLUSTERS = f"""
SELECT coalesce(json_agg(k.id), '[]') FROM jobs_jobcluster AS k
WHERE k.ended_at IS NULL AND (k.blocked OR k.after_each) AND k.set_aside = ''
  AND NOT k.awaits_inputs AND CASE WHEN k.blocked THEN (
    SELECT coalesce(bool_and(standing = 'met'), true) OR bool_or(standing = 'needless')
        OR bool_or(standing = 'impossible') AND k.submitted_count > k.held_count
    FROM (SELECT {STANDING} AS standing
          FROM jobs_dependency AS d WHERE d.cluster_id = k.id AND NOT d.each OFFSET 0) AS own
  ) ELSE k.submitted_count > k.held_count AND (
    SELECT bool_or({_HORIZON_OF_D} > d.seen_event)
    FROM jobs_dependency AS d WHERE d.cluster_id = k.id AND d.each
  ) END
"""

UNMET_AMONG = f"""
SELECT * FROM (
    SELECT {_OF_D}, {STANDING} AS standing
    FROM json_populate_recordset(NULL::jobs_dependency, %(rows)s::json) AS d OFFSET 0) AS judged
WHERE standing <> 'met'
"""

HORIZONS = f"""
SELECT {_OF_D}, {_HORIZON_OF_D} FROM jobs_dependency AS d
WHERE d.cluster_id = %(cluster)s AND d.each
"""


def _unmet_of(cluster: str, first: str, last: str) -> str:
    """What those jobs wait for. A dependency on each job takes on their range."""
    ranged = _OF_D.replace('d."first"', f"CASE WHEN d.each THEN {first} ELSE d.first END AS first")
    ranged = ranged.replace('d."last"', f"CASE WHEN d.each THEN {last} ELSE d.last END AS last")
    return f"""SELECT * FROM (
        SELECT d.*, {STANDING} AS standing FROM (
            SELECT {ranged} FROM jobs_dependency AS d
            WHERE d.cluster_id = {cluster}
              AND (d.each OR (SELECT blocked FROM jobs_jobcluster WHERE id = {cluster}))
            ORDER BY d.id) AS d OFFSET 0) AS judged
    WHERE standing <> 'met'"""


# Rows come level by level, the nearest first.
UNMET_UPSTREAM = f"""
WITH RECURSIVE unmet AS (
    {_unmet_of("%(cluster)s", "%(index)s::int", "%(index)s::int")}
  UNION
    SELECT link.* FROM unmet,
        LATERAL ({_unmet_of("unmet.on_id", "unmet.first", "unmet.last")}) AS link
    WHERE unmet.standing = 'waiting'
)
SELECT * FROM unmet
"""

ANCESTRY = f"""
WITH RECURSIVE ancestor(id) AS (
    SELECT unnest(%(ids)s::bigint[])
  UNION
    SELECT d.on_id FROM ancestor,
        LATERAL (SELECT on_id FROM jobs_dependency WHERE cluster_id = ancestor.id OFFSET 0) AS d
)
SELECT {_OF_D} FROM ancestor,
    LATERAL (SELECT * FROM jobs_dependency WHERE cluster_id = ancestor.id OFFSET 0) AS d
"""
