"""From the fields of each queue statement's jobs to one small Submission."""

from itertools import count, groupby
from typing import Any

import msgspec

from clustermgr.client.submit_file.columns import ANY_MARK, NODE, PROCESS, Each
from clustermgr.client.submit_file.context import CLUSTER, readable
from clustermgr.client.submit_file.macros import Scope
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import literal, placeholder
from clustermgr.core.specs import FILLED_FIELDS, Change, JobSpec, Submission

_BUILT_IN = {CLUSTER: "cluster", NODE: "_node", PROCESS: "index"}
_DEFAULTS = {
    field.name: msgspec.to_builtins(getattr(JobSpec(command=[""]), field.name))
    for field in msgspec.structs.fields(JobSpec)
}


class Packer:
    """Collects the jobs of one job cluster. The first job's fields are the shared ones."""

    def __init__(self) -> None:
        self.size = 0
        self.own_fields: dict[str, Any] = {}  # of the job cluster as a whole
        self._shared: dict[str, Any] = {}
        self._changes: list[Change] = []
        self._variables: dict[str, list[str]] = {}
        self._digests: dict[str, None] = {}
        self._sources: list[dict[str, Any]] = []

    def add(self, scope: Scope, fields: dict[str, Any]) -> None:
        """Take a statement's fields: plain JSON with marks, or an Each of that."""
        for name in scope.queue.items:
            if _can_be_shown(name):
                values = scope.queue.values(name)
                if ANY_MARK.search("".join(values)):  # then they are only shown, never filled in
                    values = list(map(readable, values))
                self._set_variable(name, values)
        names, hidden = dict(_BUILT_IN), count(1)

        def name_of(mark: str) -> str:
            if mark not in names:
                names[mark] = scope.variable_marks.get(mark, "_")
                if not _can_be_shown(names[mark]):
                    names[mark] = f"_{next(hidden)}"
                    self._set_variable(names[mark], scope.columns.values[mark])
            return names[mark]

        def encoded(value: Any) -> Any:
            if isinstance(value, str):
                return ANY_MARK.sub(lambda mark: placeholder(name_of(mark[0])), literal(value))
            if isinstance(value, list):
                return type(value)(map(encoded, value))
            if isinstance(value, dict):
                return {encoded(key): encoded(entry) for key, entry in value.items()}
            return value

        fields = _DEFAULTS | fields
        self._add_sources(
            encoded(scope.columns.fold(fields.pop("sources", []))), scope.columns.size
        )
        for name in FILLED_FIELDS:
            if fields[name]:
                fields[name] = scope.columns.fold(fields[name])
        self._note_digests(scope, fields["inputs"])
        fields |= {name: encoded(fields[name]) for name in FILLED_FIELDS}
        self._add_changes(fields, scope.columns.size)
        self.size += scope.columns.size

    def _set_variable(self, name: str, values: Any) -> None:
        column = self._variables.setdefault(name, [])
        column += [""] * (self.size - len(column))
        column += values

    def _note_digests(self, scope: Scope, inputs: Any) -> None:
        """The server must be told of the files that it cannot find by reading the spec."""
        for own in inputs if type(inputs) is Each else [inputs]:
            marks = {entry.get("digest") for entry in own} & scope.columns.values.keys()
            if marks:
                for mark in marks:
                    self._digests.update(dict.fromkeys(scope.columns.values[mark]))
                return  # a mark stands at the same place for every job

    def _add_sources(self, named: Any, size: int) -> None:
        first = self.size
        for own, jobs in groupby(named) if type(named) is Each else [(named, range(size))]:
            last = first + len(list(jobs)) - 1
            self._sources += (
                {"name": entry["name"], "path": entry["path"], "first": first, "last": last}
                for entry in own
                if "path" in entry  # and not a URL
            )
            first = last + 1

    def _add_changes(self, fields: dict[str, Any], size: int) -> None:
        varying = {name: value for name, value in fields.items() if type(value) is Each}
        if not self._shared:
            self._shared = fields | {name: values[0] for name, values in varying.items()}
        shared = self._shared
        common = {n: v for n, v in fields.items() if n not in varying and v != shared[n]}
        runs = groupby(zip(*varying.values(), strict=True))
        first = self.size
        for row, length in ((r, len(list(jobs))) for r, jobs in runs) if varying else [((), size)]:
            own = common | {n: v for n, v in zip(varying, row, strict=True) if v != shared[n]}
            if own:
                self._changes.append(Change(first=first, last=first + length - 1, fields=own))
            first += length

    def submission(self, cluster_id: int | None) -> Submission:
        for name in self._variables:
            self._set_variable(name, [])
        try:
            submission = msgspec.convert(
                self._shared
                | self.own_fields
                | {
                    "count": self.size,
                    "variables": list(self._variables),
                    "sources": self._sources,
                },
                Submission,
            )
        except msgspec.ValidationError as error:
            raise BadInput(f"the jobs go past a limit: {error}.") from None
        submission.items = list(map(list, zip(*self._variables.values(), strict=True)))
        submission.id = cluster_id
        submission.changes = self._changes
        submission.files = list(self._digests)
        return submission


def _can_be_shown(variable: str) -> bool:
    return not variable.startswith("_") and variable not in _BUILT_IN.values()
