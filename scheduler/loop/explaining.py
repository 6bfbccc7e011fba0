"""Storing why groups wait, without letting a long backlog make every pass slow."""

from collections.abc import Collection, Mapping
from itertools import islice

from msgspec.structs import asdict, replace

from jobs import sql as jobs_sql
from scheduler import sql
from scheduler.loop.faults import Faults
from scheduler.loop.leadership import Leadership
from scheduler.loop.reading import ClusterReader
from scheduler.policies.backlog import Line
from scheduler.policies.plans import Reason

REWRITE_SECONDS = 1.0
# When the reason of a whole line changes, its hidden members are told so many at a time.
BATCH, BATCH_SECONDS = 500, 0.25


class Explainer:
    def __init__(self, cluster: ClusterReader, faults: Faults, leadership: Leadership) -> None:
        self._cluster, self._faults, self._leadership = cluster, faults, leadership
        self._rewritten_at = self._batch_at = 0.0
        self._told: dict[Line, str] = {}
        self._shown: set[int] = set()  # the groups in the last plan
        self._unchecked: dict[int, None] = {}  # hidden groups, in the order of their turns

    @property
    def wake_at(self) -> float | None:
        return self._batch_at + BATCH_SECONDS if self._unchecked else None

    def store(self, reasons: Mapping[int, Reason], now: float) -> None:
        """A first reason is stored at once; one whose numbers keep moving, once a second."""
        groups, faults = self._cluster.groups, self._faults
        may_rewrite = abs(now - self._rewritten_at) >= REWRITE_SECONDS
        if faults:
            aside = [row for row in self._cluster.active.values() if row.cluster in faults]
            reasons = {**reasons, **{r.id: faults.reason(r.cluster) for r in aside if r.waiting}}
        new = {
            pk: reason
            for pk, reason in reasons.items()
            if (may_rewrite or not groups[pk].reason) and self._differs(pk, reason)
        }
        if new and may_rewrite:
            self._rewritten_at = now
        new |= self._of_the_hidden(reasons, now)

        def write(cluster_ids: Collection[int]) -> None:
            rows = {pk: asdict(new[pk]) for pk in new if groups[pk].cluster in cluster_ids}
            with self._leadership.transaction():
                written = jobs_sql.run(
                    sql.STORE_REASONS, rows=jobs_sql.as_json(rows), ids=jobs_sql.as_array(rows)
                )
            for (pk,) in written:
                reason = new.pop(pk)
                groups[pk].reason, groups[pk].expected_start = reason.text, reason.expected_start

        faults.attempt("explain", write, {groups[pk].cluster for pk in new})
        self._unchecked |= dict.fromkeys(filter(self._cluster.backlog.line_of, new))  # locked rows

    def _of_the_hidden(self, reasons: Mapping[int, Reason], now: float) -> dict[int, Reason]:
        backlog = self._cluster.backlog
        self._unchecked |= dict.fromkeys(filter(backlog.line_of, self._shown - reasons.keys()))
        self._shown = set(reasons)
        due = list(self._cluster.changed_groups)
        if abs(now - self._batch_at) >= BATCH_SECONDS:
            self._batch_at = now
            self._note_changed_lines(reasons)
            for group_id in list(islice(self._unchecked, BATCH)):
                del self._unchecked[group_id]
                due.append(group_id)
        found = {}
        for group_id in due:
            line = backlog.line_of(group_id)
            if line and line.stand_in and group_id not in reasons and line.stand_in.id in reasons:
                reason = replace(reasons[line.stand_in.id], expected_start=None)
                if self._differs(group_id, reason):
                    found[group_id] = reason
        return found

    def _note_changed_lines(self, reasons: Mapping[int, Reason]) -> None:
        before, self._told = self._told, {}
        for line in self._cluster.backlog:
            if (stand_in := line.stand_in) and stand_in.id in reasons:
                self._told[line] = reasons[stand_in.id].text
                if self._told[line] != before.get(line):
                    self._unchecked |= dict.fromkeys(group.id for group in line.hidden)

    def _differs(self, group_id: int, reason: Reason) -> bool:
        stored = self._cluster.groups[group_id]
        drift = abs((reason.expected_start or 0) - (stored.expected_start or 0))
        return reason.text != stored.reason or drift > 1
