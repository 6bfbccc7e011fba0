"""What a spreadsheet leaves in a `queue from` list. HTCondor makes jobs of it, and so do we."""

import re
from collections.abc import Iterator, Sequence

from clustermgr.client.submit_file.context import quoted

_USE_TABLE = "For a CSV file with a header, write queue from table FILE."
_ERRORS = r"#(?:N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!)"
# A character that must be there, which saves searching most lists; a pattern; and what it means.
_IN_ANY_LIST = (
    (',;"', r'^[,;" \t]+$', "has no values, yet makes a job. Delete it."),
    ("=", r"\Asep=.$", "is a spreadsheet's note, yet makes a job. Delete it."),
    ("#", rf"(?<![^\s,;]){_ERRORS}", "holds a spreadsheet's error in place of a value."),
    ("\xa0\u200b\ufeff", "[\xa0\u200b\ufeff]", "holds an invisible character, which jobs get."),
)
_IN_FIELDS = (
    ('"', r'(?:^|,)"[^"\n]*"(?:,|$)', f"has quotes, which stay, and group nothing. {_USE_TABLE}"),
    (";", r"\A[^\s,;]+;", f"has semicolons, but only commas and blanks split it. {_USE_TABLE}"),
)


def warnings(rows: Sequence[str], names: Sequence[str]) -> Iterator[str]:
    """One for each kind, which names the first row of that kind."""
    if not rows:
        return
    header = re.findall(r'[^\s,;"]+', rows[0].lower())
    if header == [name.lower() for name in names]:
        yield f"the row {quoted(rows[0])} looks like a header, yet makes a job. {_USE_TABLE}"
    text = "\n".join(rows)
    # In `a,b,` for three variables, the last comma only says that the third is empty.
    padded = rf"^(?=.*[^,;\s])(?:[^,\n]*+,){{{len(names)},}}+$"
    kinds = [*_IN_ANY_LIST, (",", padded, "ends in commas, which its last value keeps.")]
    for characters, pattern, meaning in (*kinds, *(_IN_FIELDS if names[1:] else ())):
        is_possible = any(character in text for character in characters)
        if is_possible and (match := re.search(pattern, text, re.MULTILINE)):
            row = rows[text.count("\n", 0, match.start())]
            yield f"the row {quoted(row)} {meaning}"
