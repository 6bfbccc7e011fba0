"""What a spreadsheet leaves in a `queue from` list. HTCondor makes jobs of it, and so do we."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from clustermgr.client.submit_file.context import quoted

_USE_TABLE = "For a CSV file with a header, write queue from table FILE."
_ERRORS = r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!)"
_INVISIBLE = "\xa0\u200b\ufeff"


class _Kind(NamedTuple):
    characters: str  # one of these must be there, which saves searching most lists
    pattern: str
    meaning: str


_IN_CELLS = (
    _Kind("#", rf"(?<![^\s,;]){_ERRORS}", "holds a spreadsheet's error in place of a value."),
    _Kind(_INVISIBLE, f"[{_INVISIBLE}]", "holds an invisible character, which jobs get."),
    _Kind("T", r"^(?:Grand )?Totals?[,;\t].*\Z", "looks like a sum of the rest, yet makes a job."),
)
_IN_ROWS = (
    _Kind(',;"', r'^[,;" \t]+$', "has no values, yet makes a job. Delete it."),
    _Kind("=", r"\Asep=.$", "is a spreadsheet's note, yet makes a job. Delete it."),
    _Kind("#`", r"^(?:# |```)", "makes a job: a file of items has no comments."),
)
_IN_FIELDS = (
    _Kind('"', r'(?:^|,)"[^"\n]*"(?:,|$)', f"has quotes, which group nothing. {_USE_TABLE}"),
    _Kind(";", r"\A[^\s,;]+;[^\s,]", f"has semicolons, which split nothing. {_USE_TABLE}"),
)
_SPLIT_CELL = _Kind(
    " \t",
    r"^(?=.*,)(?:[^,\s]*+, *+)*+[^,\s]++[ \t]++[^,\s].*,",
    f"is split at its blanks too. {_USE_TABLE}",
)


def in_list(rows: Sequence[str], names: Sequence[str]) -> Iterator[str]:
    """A warning for each kind, which names the first row of that kind."""
    if rows and re.findall(r'[^\s,;"]+', rows[0].lower()) == [name.lower() for name in names]:
        yield f"the row {quoted(rows[0])} looks like a header, yet makes a job. {_USE_TABLE}"
    text = "\n".join(rows)
    # In `a,b,` for three variables, the last comma only says that the third is empty.
    padded = rf"^(?=.*[^,;\s])(?:[^,\n]*+,){{{len(names)},}}+$"
    kinds = [*_IN_ROWS, *_IN_CELLS, _Kind(",", padded, "ends in commas, which stay in its value.")]
    if names[1:]:
        is_csv = text.count(",") == (len(names) - 1) * len(rows)
        kinds += [*_IN_FIELDS, _SPLIT_CELL] if is_csv else _IN_FIELDS
    yield from _found(text, kinds)


def in_table(rows: Iterable[Sequence[str]]) -> Iterator[str]:
    return _found("\n".join(map(",".join, rows)), _IN_CELLS)


def _found(text: str, kinds: Iterable[_Kind]) -> Iterator[str]:
    for characters, pattern, meaning in kinds:
        is_possible = any(character in text for character in characters)
        if is_possible and (match := re.search(pattern, text, re.MULTILINE)):
            row = text[text.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0]
            yield f"the row {quoted(row)} {meaning}"
