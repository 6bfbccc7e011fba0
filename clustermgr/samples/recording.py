"""Storing a sync's samples: one statement, which waits for no job cluster and no container."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from clustermgr.core.samples import MAX_SAMPLES_PER_SYNC, Sample
from clustermgr.core.specs import MAX_MIB, MAX_SECONDS
from clustermgr.samples import points
from clustermgr.web.queries import Keyed
from jobs import sql

RECENT_BYTES = 1500  # PostgreSQL keeps a row of up to 2,000 in place, and does not compress it
MAX_CPUS, MAX_GPUS = 100_000, 1000

# The ORM's upsert cannot add to a column.
_APPEND = Keyed("""
INSERT INTO samples_series AS s (
    container_id, last_second, latest, recent, peak_cpus,
    gpu_read_seconds, gpu_busy_seconds, peak_gpu_memory_mib, used_gpus
)
SELECT new.* FROM json_to_recordset(%(rows)s::json) AS new(
    id bigint, second int, latest text, lines text, cpus float8,
    read_seconds float8, busy_seconds float8, gpu_memory_mib int, used_gpus int[]
)
WHERE (SELECT node_id FROM jobs_container WHERE id = new.id) = %(node)s
ON CONFLICT (container_id) DO UPDATE SET
    last_second = excluded.last_second,
    latest = excluded.latest,
    recent = s.recent || excluded.recent,
    peak_cpus = greatest(s.peak_cpus, excluded.peak_cpus),
    gpu_read_seconds = s.gpu_read_seconds + excluded.gpu_read_seconds,
    gpu_busy_seconds = s.gpu_busy_seconds + excluded.gpu_busy_seconds,
    peak_gpu_memory_mib = greatest(s.peak_gpu_memory_mib, excluded.peak_gpu_memory_mib),
    used_gpus = ARRAY(SELECT DISTINCT unnest(s.used_gpus || excluded.used_gpus))
WHERE excluded.last_second > s.last_second
RETURNING container_id, last_second,
    CASE WHEN octet_length(recent) > %(most)s THEN ARRAY[older, recent] END
""")
# A series that has grown since it was read, or is growing now, is left for its next sample to thin.
_REPLACE = """
UPDATE samples_series SET recent = '', older = %(rows)s::jsonb -> container_id::text ->> 'older'
WHERE container_id = ANY(ARRAY(
    SELECT container_id FROM samples_series WHERE container_id = ANY(%(ids)s::bigint[])
    AND last_second = (%(rows)s::jsonb -> container_id::text ->> 'second')::int
    FOR UPDATE SKIP LOCKED
))
"""


def record(node_id: int, samples: Sequence[Sample]) -> None:
    """Those of another node's containers, and those that cannot be true, are passed over."""
    by_container = defaultdict(list)
    for sample in filter(_is_sane, samples[-MAX_SAMPLES_PER_SYNC:]):
        by_container[sample.container].append(sample)
    if not by_container:
        return
    rows = [_row(by_container[container]) for container in sorted(by_container)]
    appended = sql.run(_APPEND, rows=sql.as_json(rows), node=node_id, most=RECENT_BYTES)
    thinned = {
        container: {"second": second, "older": points.as_lines(points.thinned(points.read(*full)))}
        for container, second, full in appended
        if full
    }
    sql.run_by_id(_REPLACE, thinned)


def _is_sane(sample: Sample) -> bool:
    return (
        0 < sample.container < 2**63
        and 0 < sample.seconds <= sample.second <= MAX_SECONDS
        and 0 <= sample.cpus <= MAX_CPUS
        and 0 <= sample.memory_mib <= MAX_MIB
        and len(sample.gpus) <= MAX_GPUS
        and all(
            0 <= gpu.index < MAX_GPUS
            and 0 <= (gpu.percent or 0) <= 100
            and 0 <= (gpu.memory_mib or 0) <= MAX_MIB
            for gpu in sample.gpus
        )
    )


def _row(samples: list[Sample]) -> dict[str, Any]:
    readings = [(sample.seconds, gpu) for sample in samples for gpu in sample.gpus]
    return {
        "id": samples[-1].container,
        "second": samples[-1].second,
        "latest": points.as_lines(samples[-1:]),
        "lines": points.as_lines(samples),
        "cpus": max(sample.cpus for sample in samples),
        "read_seconds": sum(seconds for seconds, gpu in readings if gpu.percent is not None),
        "busy_seconds": sum(seconds * (gpu.percent or 0) / 100 for seconds, gpu in readings),
        "gpu_memory_mib": max((gpu.memory_mib or 0 for _, gpu in readings), default=0),
        "used_gpus": list({gpu.index for _, gpu in readings if gpu.percent != 0}),
    }
