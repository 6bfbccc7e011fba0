"""How values split into words: `arguments`, `environment`, file lists and remaps."""

import re
from collections.abc import Iterable

from clustermgr.client.submit_file.context import quoted
from clustermgr.client.submit_file.values import unquoted
from clustermgr.core.errors import BadInput

# A Python list arrives already split, between these. No text holds one: it is a surrogate.
BREAK = "\udbff"

# What each splitter treats specially, in column values that are joined by NULs.
IN_WORDS = re.compile(r"""[\s"'\\$]""")
IN_ENVIRONMENT = re.compile(r"""[\s"'\\$=;]""")
IN_PATH = re.compile(r"\0\s|\s\0|/?dev\b|\bnull\0|://")
IN_LIST = re.compile(r"""\0\s|\s\0|[,"=;\\\n]""")
IN_OUTPUT_LIST = re.compile(rf"{IN_LIST.pattern}|://|\0/|\.\.")

_BLANK = r" \t\r\n"
_MACHINE_EXPRESSION = r"\$\$\(\[[^\]$]*+\]\)"  # filled in later, and may hold blanks
_OLD_WORD = re.compile(rf"(?:{_MACHINE_EXPRESSION}|[^{_BLANK}])++")
_NEW_WORD = re.compile(rf"(?:{_MACHINE_EXPRESSION}|'(?:[^']|'')*+'|[^{_BLANK}'])++|'")
_GROUP = re.compile(r"'((?:[^']|'')*+)'")
_NEW_STYLE = re.compile(r'"((?:[^"]|"")*+)"')


def presplit(words: Iterable[str]) -> str:
    """Text that the splitters give back as these words, whatever the macros in them hold."""
    return BREAK.join(("", *words, ""))


def _presplit_words(text: str) -> list[str] | None:
    return text.split(BREAK)[1:-1] if text[0] == text[-1] == BREAK else None


def _new_style(text: str) -> list[str]:
    match = _NEW_STYLE.match(text)
    if not match:
        raise BadInput("the opening double quote is not closed.")
    if rest := text[match.end() :].strip():
        raise BadInput(
            f"{quoted(rest)} follows the closing double quote. Put the whole value in one pair of "
            'double quotes, group words with single quotes, and write "" for a double quote.'
        )
    words = _NEW_WORD.findall(match[1].replace('""', '"'))
    if "'" in words:
        raise BadInput("a single quote is not closed. Inside single quotes, write '' for one.")
    return [_GROUP.sub(lambda group: group[1].replace("''", "'"), word) for word in words]


def split_arguments(text: str) -> list[str]:
    if (words := _presplit_words(text)) is not None:
        return words
    if text[0] == '"':
        return _new_style(text)
    if '"' in text.replace('\\"', ""):
        raise BadInput(
            "a double quote does not group words here. Put the whole value in double quotes and "
            """group with single ones, as in "--title 'my run'", or write \\" for the character."""
        )
    return _OLD_WORD.findall(text.replace('\\"', '"'))


def split_environment(text: str) -> dict[str, str]:
    if (entries := _presplit_words(text)) is None and text[0] == '"':
        entries = _new_style(text)
    elif entries is None:
        entries = [entry.lstrip() for entry in re.split(r"[;\n]", text) if entry.strip()]
    environment = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if not (name and equals):
            raise BadInput(f"{quoted(entry)} is not of the form NAME=VALUE.")
        environment[name] = value
    return environment


def split_list(text: str) -> list[str]:
    if (entries := _presplit_words(text)) is None:
        entries = [entry.strip() for entry in re.split(r"[,\n]", unquoted(text))]
    return [entry for entry in entries if entry]


def _remap_sides(entry: str) -> list[str]:
    """A new name may hold =, as in lr=0.1.txt. After a blank or a comma, a ; was forgotten."""
    sides = re.split(r"(?<!\\)=", entry)
    if len(sides) < 3 or re.search(r"[\s,]", "".join(sides[1:-1]).lstrip()):
        return sides
    return [sides[0], "=".join(sides[1:])]


def split_remaps(text: str) -> dict[str, str]:
    if (entries := _presplit_words(text)) is not None:
        pairs = [entry.split("=", 1) for entry in entries]
    else:
        entries = [entry for entry in re.split(r"(?<!\\);", unquoted(text)) if entry.strip()]
        pairs = [
            [re.sub(r"\\([=;])", r"\1", side).strip() for side in _remap_sides(entry)]
            for entry in entries
        ]
    for entry, pair in zip(entries, pairs, strict=True):
        if len(pair) != 2 or not all(pair):
            raise BadInput(f"{quoted(entry.strip())} is not of the form NAME = NEW_NAME.")
    return dict(pairs)
