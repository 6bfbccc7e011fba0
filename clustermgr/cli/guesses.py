"""Answers to what people guess, or bring from other batch systems."""

from collections import Counter

import click

from clustermgr.cli.output import warn

_ADVICE = {
    ("help",): "Use `clustermgr --help`, or `clustermgr COMMAND --help`.",
    ("status", "ls", "list", "ps", "jobs", "history"): "`clustermgr q` lists jobs.",
    ("cancel", "kill", "remove", "delete"): "`clustermgr rm ID` removes jobs.",
    ("start",): "`clustermgr up` starts a cluster, and `clustermgr run` a job.",
    ("stop",): "`clustermgr down` stops the cluster, and `clustermgr rm ID` a job.",
    ("tail", "output"): "`clustermgr logs -f ID` follows a job's output.",
    (
        "resubmit",
    ): "`clustermgr retry ID` runs failed jobs again, and `clustermgr rerun ID` a copy.",
    ("join",): "`clustermgr nodes add` prints the line that joins a machine.",
    ("queues create",): "`clustermgr queues add NAME` makes a queue.",
    ("queues rm", "queues remove", "queues delete"): (
        "Queues are kept for their jobs' history. `clustermgr queues retire NAME` closes one."
    ),
    ("nodes rm", "nodes delete"): "`clustermgr nodes remove NAME` takes a node out.",
    ("users rm", "users remove", "users delete"): (
        "Users are kept for their jobs' history. `clustermgr users disable NAME` locks one out."
    ),
    ("schedules rm", "schedules delete"): "`clustermgr schedules remove ID` ends a schedule.",
    ("schedules add", "schedules create"): "`clustermgr run --cron` makes a schedule.",
    ("tokens rm", "tokens remove", "tokens delete"): "`clustermgr tokens revoke ID` ends a token.",
}


class GuessedGroup(click.Group):
    """A group that says what to type in place of a command that it lacks."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        known = self.list_commands(ctx)
        is_unknown = args[0] not in known and not ctx.resilient_parsing
        if is_unknown and (advice := _advice(self.name if ctx.parent else None, args[0], known)):
            ctx.fail(f"No such command {args[0]!r}. {advice}")
        name, command, rest = super().resolve_command(ctx, args)
        if command and len(rest) > 1 and not ctx.resilient_parsing:
            _warn_of_repeats(command, rest)
        return name, command, rest


def options_given(command: click.Command, args: list[str]) -> list[click.Parameter]:
    """One for each time that it was typed, in that order."""
    ctx = click.Context(command, resilient_parsing=True, **command.context_settings)
    return command.make_parser(ctx).parse_args(list(args))[2]


def _warn_of_repeats(command: click.Command, args: list[str]) -> None:
    for option, times in Counter(options_given(command, args)).items():
        is_single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
        if times > 1 and is_single:
            warn(f"{option.opts[-1]} is given {times} times, and only the last counts.")


def _advice(group: str | None, word: str, known: list[str]) -> str | None:
    from difflib import get_close_matches  # late: only a mistake needs it

    if group and word in ("list", "ls", "show", "status"):
        return f"`clustermgr {group}` by itself lists them."
    typed = f"{group} {word}" if group else word
    for guesses, advice in _ADVICE.items():
        if typed in guesses:
            return advice
    close = get_close_matches(word, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else None
