"""Reading keys for the jobs of one queue statement."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from clustermgr.client.submit_file import keys
from clustermgr.client.submit_file.columns import across, refuse_late_marks
from clustermgr.client.submit_file.context import Place, at
from clustermgr.client.submit_file.macros import Scope

_WRITTEN = {"output": "standard output", "error": "standard error", "log": "the event log"}


class Settings:
    """What it reads is one value for all jobs or an Each, so combine values with `across`."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.columns, self.context = scope, scope.columns, scope.context
        table, variables = scope.table, scope.queue.names
        given = (keys.KEY_OF.keys() & table.keys()) | (keys.KEY_OF.keys() & variables.keys())
        given = {name for name in given if name in variables or table[name].text}
        self._spelling = {
            key: next(name for name in keys.SPELLINGS[key] if name in given)
            for key in map(keys.KEY_OF.__getitem__, given)
        }
        newer = [key for key in keys.NEED_A_NEW_SERVER if key in self._spelling]
        if newer and not self.context.uploads.dry_run and (old := self.context.server.outdated):
            for key in newer:
                if self.text(key).lower() != "never":
                    self.warn(key, f"{key} is not honoured. {old.about('It')}")
                self.leave_out(key)

    def __contains__(self, key: str) -> bool:
        return key in self._spelling

    def warn_of_variables_that_are_keys(self) -> None:
        """`queue arguments from ...` is meant so, but a column called output seldom is."""
        table, variables = self.scope.table, self.scope.queue.names
        for key, spelling in self._spelling.items():
            if spelling not in variables:
                continue
            own = [table[name] for name in keys.SPELLINGS[key] if name in table]
            lost = next((m for m in own if m.text.lower() not in ("", f"$({spelling})")), None)
            if lost:
                effect = f"replaces {lost.name} = {lost.text[:80]} ({lost.place})"
            elif key in _WRITTEN and not own:
                effect = f"names the file that {_WRITTEN[key]} is written to"
            else:
                continue
            text = f"the variable {variables[spelling]} is also a key, so it {effect}."
            advice = "Rename the variable unless that is meant."
            self.context.warn(self.scope.queue.place, f"{text} {advice}", about=("variable", key))

    def leave_out(self, key: str) -> None:
        del self._spelling[key]

    def is_attribute(self, key: str) -> bool:
        """Whether the key is given in its `+Name` spelling."""
        return self._spelling.get(key, "").startswith("my.")

    def place(self, key: str) -> Place:
        name = self._spelling.get(key, key)
        if name in self.scope.table and name not in self.scope.queue.names:
            return self.scope.table[name].place
        return self.scope.queue.place

    def about(self, key: str) -> AbstractContextManager[None]:
        """Blame errors on a key."""
        return at(self.place(key), key)

    def warn(self, key: str, text: str) -> None:
        self.context.warn(self.place(key), text, about=key)

    def text(self, key: str) -> str:
        """The expanded value, with its marks."""
        if key not in self._spelling:
            return ""
        with self.about(key):
            return (self.scope.value(self._spelling[key]) or "").strip()

    def read(
        self,
        key: str,
        parse: Callable[[str], Any] = str,
        default: Any = None,
        *,
        special: re.Pattern[str] | None = None,
    ) -> Any:
        """Parse a key's value; an empty one is unset.

        Without `special`, `parse` gets each job's real text. With it, it also gets marks, except
        for columns that hold something which the pattern finds.
        """
        if not (text := self.text(key)):
            return default

        def parse_one(text: str) -> Any:
            if not (text := text.strip()):
                return default
            return parse(text if special else refuse_late_marks(self.context.with_cluster_id(text)))

        with self.about(key):
            return across(cache(parse_one), self.columns.per_job(text, special))
