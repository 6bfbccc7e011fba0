"""Options that state a rule. One that is left out changes nothing, and `none` takes it away."""

import math
from collections.abc import Callable, Collection
from typing import Any

import click

from clustermgr.cli.options import NAMES, Command, Parsed
from clustermgr.client.connection import Row
from clustermgr.core.counts import NONE, parse_counts
from clustermgr.core.errors import BadInput
from clustermgr.core.units import parse_duration

TAKEN_AWAY = object()  # click uses None for an option that was left out


def or_none(name: str, parse: Callable[[str], Any]) -> Parsed:
    return Parsed(name, lambda text: TAKEN_AWAY if text.strip().lower() == NONE else parse(text))


def _seconds(text: str) -> int:
    if not (seconds := math.ceil(parse_duration(text))):
        raise BadInput(f'No job could keep to {text}. "{NONE}" takes the rule away.')
    return seconds


RULE_SECONDS = or_none("duration", _seconds)


def counts_option(
    *names: str, kinds: Collection[str] = (), help: str
) -> Callable[[Command], Command]:
    """`--max gpus=2 --max cpus=8` is `--max gpus=2,cpus=8`."""

    def parse(text: str) -> dict[str, int | None]:
        if not (counts := parse_counts(text, kinds)):
            raise BadInput(f'Give NAME=NUMBER, or "{NONE}" to take them all away.')
        return counts

    return _repeatable(names, or_none("name=n,...", parse), help)


def people_option(*names: str, help: str) -> Callable[[Command], Command]:
    def parse(text: str) -> list[str]:
        return ["*" if name == "everyone" else name for name in NAMES.parse(text)]

    return _repeatable(names, or_none("names", parse), help)


def _repeatable(names: tuple[str, ...], kind: Parsed, help: str) -> Callable[[Command], Command]:
    def join(ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]) -> Any:
        return kind.convert(",".join(texts), param, ctx) if texts else None

    return click.option(*names, metavar=kind.name.upper(), multiple=True, callback=join, help=help)


def stated(options: Row) -> Row:
    """As the API takes them."""
    given = ((name, value) for name, value in options.items() if value is not None)
    return {name: None if value is TAKEN_AWAY else value for name, value in given}
