"""The functions that take a regular expression."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from clustermgr.core.errors import BadInput
from clustermgr.core.expressions.texts import words
from clustermgr.core.expressions.values import MAX_TEXT, Value, entries

_MAX_PATTERN_BYTES = 2**18  # compiled
_MAX_MATCH_WORK = 2_000_000  # at worst, each character visits each of the pattern's instructions


@lru_cache(maxsize=128)
def compiled_pattern(pattern: str, options: str = "", groups: bool = False) -> Any:
    """RE2 matches in linear time, so that nobody's pattern can stall the scheduler."""
    import re2  # late: most expressions have no pattern

    settings = re2.Options()
    settings.log_errors = False
    settings.never_capture = not groups
    settings.max_mem = _MAX_PATTERN_BYTES
    flags = "".join(flag for flag in "ims" if flag in options.lower())
    try:
        return re2.compile(f"(?{flags}){pattern}" if flags else pattern, settings)
    except (re2.error, UnicodeError):
        raise BadInput(
            f'"{pattern[:120]}" is not a usable regular expression. Look-arounds and '
            "back-references are not supported; write !regexp(...) to exclude."
        ) from None


def _usable(pattern: str, texts: tuple[Any, ...], options: str, groups: bool = False) -> Any:
    if not all(isinstance(text, str) for text in (pattern, *texts)):
        raise TypeError
    regex = compiled_pattern(pattern, options, groups)
    if regex.programsize * sum(map(len, texts)) * (regex.groups + 1) > _MAX_MATCH_WORK:
        raise OverflowError
    return regex


def _any_matches(pattern: str, texts: Value, options: str = "") -> bool:
    regex = _usable(pattern, entries(texts), options)
    return any(map(regex.fullmatch if "f" in options.lower() else regex.search, entries(texts)))


def _substitution(implied: str) -> Callable[..., str]:
    """The option f keeps the text around a match, and g goes on to the later matches."""

    def function(pattern: str, text: str, template: str, options: str = "") -> str:
        regex, options = _usable(pattern, (text,), options, groups=True), options.lower() + implied
        pieces = re.split(r"\\([0-9])", template)
        result, position = "", 0
        for count, match in enumerate(regex.finditer(text), 1):
            result += text[position : match.start()] if "f" in options else ""
            for place, piece in enumerate(pieces):
                result += (match[int(piece)] or "") if place % 2 else piece
                if len(result) > MAX_TEXT:
                    raise OverflowError
            # Each search may read all of the text.
            if count * (regex.programsize * len(text) + 100 * len(pieces)) > _MAX_MATCH_WORK:
                raise OverflowError
            position = match.end()
            if "g" not in options:
                break
        return result + (text[position:] if "f" in options else "")

    return function


def _in_string_list(pattern: str, text: str, separators: str = ", ", options: str = "") -> bool:
    return _any_matches(pattern, words(text, separators), options)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "regexp": lambda pattern, text, options="": _any_matches(pattern, (text,), options),
    "regexpmember": _any_matches,
    "stringlist_regexpmember": _in_string_list,
    "regexps": _substitution(""),
    "replace": _substitution("f"),
    "replaceall": _substitution("fg"),
}
