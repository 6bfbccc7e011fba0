"""Reading options as getopt_long does, which Python's own cannot: a value may be optional."""

from collections.abc import Iterable, Iterator

from clustermgr.core.errors import BadInput


class HelpWanted(Exception):
    """Holds the text to print."""


class Syntax:
    """Options as words: "N,nodes=" takes a value, "exclusive?" may, and "H,hold" takes none.

    "j,jobs+" takes a value too, and those of its repeats are joined with commas.
    Further names after commas are other spellings of the first long one.
    """

    def __init__(self, command: str, options: str) -> None:
        self.command = command
        self._spellings: dict[str, tuple[str, str]] = {"help": ("help", "")}
        self._lists: set[str] = set()
        for word in options.split():
            takes = word[-1] if word[-1] in "=+?" else ""
            spellings = word.rstrip("=+?").split(",")
            name = next(each for each in spellings if len(each) > 1)
            self._spellings |= dict.fromkeys(spellings, (name, takes.replace("+", "=")))
            if takes == "+":
                self._lists.add(name)

    def read(
        self, arguments: Iterable[str], *, mixed: bool = False
    ) -> tuple[dict[str, str], list[str]]:
        """The options by long name, last given last, and the other words.

        A flag's value is "". Unless `mixed`, the first other word ends the options.
        """
        options: dict[str, str] = {}
        others, words = [], iter(arguments)
        for word in words:
            if word == "--":
                break
            if len(word) < 2 or not word.startswith("-"):
                others.append(word)
                if not mixed:
                    break
                continue
            for name, value in (self._long if word[1] == "-" else self._short)(word, words):
                earlier = options.pop(name, None)
                options[name] = f"{earlier},{value}" if earlier and name in self._lists else value
        if "help" in options:
            raise HelpWanted(self._help())
        return options, [*others, *words]

    def _long(self, word: str, words: Iterator[str]) -> Iterator[tuple[str, str]]:
        typed, has_value, value = word[2:].partition("=")
        longs = {each: meant for each, meant in self._spellings.items() if len(each) > 1}
        meant = (
            {longs[typed]} if typed in longs else {longs[e] for e in longs if e.startswith(typed)}
        )
        if len(meant) != 1:
            what = f"option '--{typed}' is ambiguous" if meant else f"unrecognized option '{word}'"
            raise BadInput(what)
        name, takes = meant.pop()
        if has_value and not takes:
            raise BadInput(f"option '--{name}' doesn't allow an argument")
        yield name, _next(words, f"--{name}") if takes == "=" and not has_value else value

    def _short(self, word: str, words: Iterator[str]) -> Iterator[tuple[str, str]]:
        for at, letter in enumerate(word[1:], 2):
            if letter not in self._spellings:
                raise BadInput(f"invalid option -- '{letter}'")
            name, takes = self._spellings[letter]
            if takes:
                yield name, word[at:] or (_next(words, f"-{letter}") if takes == "=" else "")
                return
            yield name, ""

    def _help(self) -> str:
        import textwrap

        names = dict.fromkeys(f"--{name}" for name, _ in self._spellings.values())
        return (
            f"Usage: {self.command} [OPTIONS]\n\nclustermgr's {self.command}. "
            'The manual\'s "Coming from Slurm" says where it differs. It knows:\n\n'
            + textwrap.fill(" ".join(names), 96, break_on_hyphens=False)
        )


def _next(words: Iterator[str], option: str) -> str:
    if (value := next(words, None)) is None:
        raise BadInput(f"option '{option}' requires an argument")
    return value


def items(text: str) -> list[str]:
    """Those of a list with commas between."""
    return [item.strip() for item in text.split(",") if item.strip()]
