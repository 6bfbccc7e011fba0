"""Reading a `core.briefs.Brief`. Model objects and serializers would take fifty times as long."""

from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

from django.contrib.auth.models import AnonymousUser, User
from django.db.models import Q, QuerySet
from django.utils import timezone
from msgspec import Raw

from clustermgr.accounts.permissions import is_administrator
from clustermgr.core.briefs import ARRAY_INDEX, MAX_ROWS, BriefDependency, Part
from clustermgr.core.errors import BadInput
from clustermgr.core.states import ENDED_STATES, Status
from jobs import chains, sql
from jobs.models import Dependency, JobCluster

_ARRAY_INDEX = """CASE WHEN g.is_numbered AND j."values" ->> 0 ~ '^[0-9]{1,9}$'
                       THEN (j."values" ->> 0)::int ELSE j.index END"""
_CHOSEN = (
    f"""(%(array_indexes)s::int[] IS NULL OR {_ARRAY_INDEX} = ANY(%(array_indexes)s::int[]))"""
)

# One statement, so that a job that starts or is edited meanwhile is listed exactly once: whoever
# polls takes a missing job for one that has ended. A running job's time is as in `run_times`.
_JOBS = f"""
WITH g AS MATERIALIZED (
    SELECT g.id, c.size, c.ended_at, c.variables[1] = '{ARRAY_INDEX}' AS is_numbered
    FROM jobs_jobcluster AS c,
         LATERAL (SELECT id FROM jobs_jobgroup WHERE cluster_id = c.id OFFSET 0) AS g
    WHERE c.id = ANY(%(clusters)s::bigint[]))
SELECT waiting.*, NULL, 0, '', NULL, NULL, NULL, NULL, NULL, NULL, NULL
FROM g, LATERAL (
    SELECT g.id, min(index), (array_agg({_ARRAY_INDEX} ORDER BY index))[1],
           CASE WHEN count(*) > 1 THEN json_build_array(
               array_agg(index ORDER BY index), array_agg({_ARRAY_INDEX} ORDER BY index)) END,
           state, hold_code, floor(date_part('epoch', not_before))::bigint,
           attempt_count - standby::int
    FROM jobs_application AS j
    WHERE group_id = g.id AND state IN ('SUBMITTED', 'ACCEPTED') AND {_CHOSEN}
    GROUP BY 5, 6, 7, 8) AS waiting
WHERE g.ended_at IS NULL AND g.size > 1
UNION ALL
SELECT g.id, j.index, {_ARRAY_INDEX}, NULL, j.state, j.hold_code,
       floor(date_part('epoch', j.not_before))::bigint, j.attempt_count - j.standby::int,
       floor(date_part('epoch', j.ended_at))::bigint,
       floor(greatest(CASE WHEN j.state = 'RUNNING' THEN t.seconds
                           WHEN j.ended_at IS NOT NULL THEN j.run_seconds END, 0))::int,
       j.ending, j.exit_code, j.signal, j.peak_memory_mib,
       t.started_at, t.stopping, t.nodes, t.cpu_seconds
FROM g, LATERAL (
    SELECT * FROM jobs_application AS j
    WHERE group_id = g.id AND {_CHOSEN} AND (ended_at IS NULL OR ended_at >= %(since)s)
      AND state = ANY(%(states)s::varchar[] || CASE WHEN g.size = 1
                                                    THEN '{{SUBMITTED,ACCEPTED}}'::varchar[] END)
    OFFSET 0) AS j
LEFT JOIN LATERAL (
    SELECT floor(date_part('epoch', coalesce(t.started_at, t.placed_at)))::bigint AS started_at,
           t.stop > 0 AS stopping, date_part('epoch', k.ran_until - t.started_at) AS seconds,
           k.nodes, k.cpu_seconds
    FROM jobs_attempt AS t, LATERAL (
        SELECT array_agg(coalesce(nullif(k.machine, ''), n.name) ORDER BY k.rank) AS nodes,
               max(coalesce(k.ended_at, n.silent_since, %(now)s)) AS ran_until,
               sum(k.cpu_seconds) AS cpu_seconds
        FROM jobs_container AS k,
             LATERAL (SELECT name, silent_since FROM nodes_node WHERE id = k.node_id OFFSET 0) AS n
        WHERE k.attempt_id = t.id) AS k
    WHERE t.application_id = j.id AND t.number = j.attempt_count AND t.ending <> 'never_started'
      AND (j.state = 'RUNNING' OR %(attempts)s AND j.ended_at IS NOT NULL)
    OFFSET 0) AS t ON true
LIMIT {MAX_ROWS + 1}
"""

_GROUPS = f"""
SELECT g.id, c.id, c.name, u.username, c.application_type,
       c.size > 1 OR c.variables[1] IS NOT DISTINCT FROM '{ARRAY_INDEX}', c.max_running,
       floor(date_part('epoch', c.submitted_at))::bigint, q.path,
       nullif(n.label, q.default_label), g.priority,
       coalesce(n.nodes, 1), coalesce(n.cpus, 1), g.memory_mib, coalesce(n.gpus, 0), n.gpu_model,
       n.time_limit_seconds, coalesce(n.requeue, true),
       CASE WHEN is_own THEN g.reason_code END,
       CASE WHEN is_own AND g.expected_start > %(now)s
            THEN floor(date_part('epoch', g.expected_start))::bigint END,
       CASE WHEN is_own AND %(specs)s THEN (
           SELECT jsonb_strip_nulls(to_jsonb(s) || jsonb_build_object('host', n.host))
           FROM jsonb_to_record(c.spec_json) AS s(command jsonb, folder text, stdin text,
                    stdout text, stderr text, attributes jsonb, uses jsonb)) END,
       c.ended_at IS NULL AND (c.blocked OR c.after_each)
FROM jobs_jobgroup AS g,
     LATERAL (SELECT *, %(sees_all)s OR owner_id = %(user)s AS is_own
              FROM jobs_jobcluster WHERE id = g.cluster_id OFFSET 0) AS c
     JOIN auth_user AS u ON u.id = c.owner_id,
     scheduler_queue AS q,
     jsonb_to_record(g.needs_json) AS n(label text, host text, nodes int, cpus int, gpus int,
                                        gpu_model text, time_limit_seconds int, requeue bool)
WHERE g.id = ANY(%(groups)s::bigint[]) AND q.id = g.queue_id
"""


def read(
    clusters: QuerySet[JobCluster],
    user: User | AnonymousUser,
    *,
    since: int | None,
    array_indexes: Collection[int],
    parts: Collection[Part],
) -> dict[str, Any]:
    """The live jobs of these job clusters, and those that have ended since then."""
    now, start = timezone.now(), None if since is None else datetime.fromtimestamp(since, UTC)
    in_view = Q(ended_at=None) | Q(ended_at__gte=start) if start else Q(ended_at=None)
    ids = _within_limit(list(clusters.filter(in_view).values_list("pk", flat=True)[: MAX_ROWS + 1]))
    jobs = sql.run(
        _JOBS,
        clusters=sql.as_array(ids),
        states=["RUNNING", *(map(str, ENDED_STATES) if start else ())],
        since=start,
        array_indexes=sql.as_array(array_indexes) if array_indexes else None,
        attempts="attempts" in parts,
        now=now,
    )
    groups = sql.run(
        _GROUPS,
        groups=sql.as_array({job[0] for job in _within_limit(jobs)}),
        user=user.pk,
        sees_all=is_administrator(user),
        specs="specs" in parts,
        now=now,
    )
    unmet = _unmet([group[1] for group in groups if group[-1]])
    shown = [(*row, spec and Raw(spec), unmet.get(row[1])) for *row, spec, _ in groups]
    return {"groups": shown, "jobs": jobs}


def _within_limit(rows: list[Any]) -> list[Any]:
    if len(rows) > MAX_ROWS:
        raise BadInput(f"That is more than {MAX_ROWS:,} jobs. Ask for a shorter time or for ids.")
    return rows


def _unmet(cluster_ids: list[int]) -> dict[int, list[BriefDependency]]:
    stored = list(Dependency.objects.filter(cluster__in=cluster_ids).order_by("pk"))
    links = [
        (link.dependency, link.cause in (Status.FAILED, Status.REMOVED))
        for link in chains.unmet(stored)
    ]
    unmet = defaultdict(list)
    for each, stuck in (*links, *((each, False) for each in stored if each.each)):
        unmet[each.cluster_id].append(
            BriefDependency(each.on_id, each.first, each.last, each.until, stuck)
        )
    return unmet
