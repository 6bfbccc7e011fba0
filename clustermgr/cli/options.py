"""Option types and options that several commands share, so that they read the same everywhere."""

import math
import re
from collections.abc import Callable, Iterable
from itertools import chain
from typing import Any, TypeVar

import click
from click.shell_completion import CompletionItem

from clustermgr.core.errors import BadInput
from clustermgr.core.units import parse_duration, parse_size

Command = TypeVar("Command", bound=Callable[..., Any])


class Parsed(click.ParamType):
    """A value read by a function that raises BadInput."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self.parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value) if isinstance(value, str) else value
        except BadInput as error:
            self.fail(str(error), param, ctx)


def _parse_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise BadInput(f'"{text}" is not of the form NAME=VALUE.')
    return name, value


def whole_number(*, least: int) -> Parsed:
    def parse(text: str) -> int:
        if not re.fullmatch("[0-9]{1,18}", text.strip()) or int(text) < least:
            raise BadInput(f'"{text}" is not a whole number from {least} up.')
        return int(text)

    return Parsed("n", parse)


class Words(Parsed):
    """A comma list of some of these, in any letter case."""

    def __init__(self, choices: Iterable[str]) -> None:
        super().__init__("list", self._parse)
        self._known = {choice.lower(): choice for choice in choices}

    def _parse(self, text: str) -> list[str]:
        words = [word.strip().lower() for word in text.split(",")]
        for word in words:
            if word not in self._known:
                raise BadInput(f'"{word}" is not one of {", ".join(self._known)}.')
        return [self._known[word] for word in words]

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        earlier, comma, last = incomplete.lower().rpartition(",")
        words = (word for word in self._known if word.startswith(last))
        return [CompletionItem(earlier + comma + word) for word in words]


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    """Several options as one decorator."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def list_option(*names: str, type: Parsed, **how: Any) -> Callable[[Command], Command]:
    """`--status a --status b` is `--status a,b`. The command gets one list, or None."""
    return click.option(
        *names,
        type=type,
        multiple=True,
        callback=lambda ctx, param, lists: list(dict.fromkeys(chain(*lists))) if lists else None,
        **how,
    )


def words_option(*names: str, choices: Iterable[str], help: str) -> Callable[[Command], Command]:
    return list_option(*names, type=Words(choices), help=help)


COUNT = whole_number(least=1)
NUMBER = whole_number(least=0)
NAMES = Parsed("names", lambda text: [name for part in text.split(",") if (name := part.strip())])
SIZE = Parsed("size", parse_size)  # in MiB
DURATION = Parsed("duration", parse_duration)  # in seconds
WHOLE_SECONDS = Parsed("duration", lambda text: math.ceil(parse_duration(text)))
ASSIGNMENT = Parsed("name=value", _parse_assignment)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
ignore_gpu_program_option = click.option(
    "--ignore-gpu-program",
    "ignored_gpu_programs",
    metavar="NAME",
    multiple=True,
    help="A program that may compute on a GPU without keeping jobs off it.",
)
