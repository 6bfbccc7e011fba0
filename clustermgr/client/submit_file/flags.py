"""condor_submit's flags, which it takes shortened, and with one dash or two."""

from collections.abc import Iterator, Sequence

# The letters before the | are the fewest that it takes. The first flag that fits is meant.
_FLAGS = """
    v|erbose ter|se di|sable d|ebug dry|-run du|mp s|pool sin|gle-cluster ad|dr a|ppend
    allow-crlf|-script r|emote n|ame po|ol b|atch-name q|ueue fi|le fa|ctory u|nused i|nteractive
    max|jobs
""".split()  # noqa: SIM905
_OURS = ("--dry-run",)
_TAKE_A_VALUE = ("-append", "-batch-name", "-queue", "--after", "--after-any")


def spelled_out(words: Sequence[str]) -> list[str]:
    """The command line with each of those flags in full, behind one dash."""
    return list(_spelled_out(iter(words)))


def _spelled_out(words: Iterator[str]) -> Iterator[str]:
    for word in words:
        yield (word := _flag(word) if word.startswith("-") and word not in _OURS else word)
        if word == "--":
            yield from words
        elif word in _TAKE_A_VALUE and (value := next(words, None)) is not None:
            yield value


def _flag(word: str) -> str:
    given = word.removeprefix("-").removeprefix("-")
    for fewest, rest in (flag.split("|") for flag in _FLAGS):
        if given.startswith(fewest) and (fewest + rest).startswith(given):
            return f"-{fewest}{rest}"
    return word
