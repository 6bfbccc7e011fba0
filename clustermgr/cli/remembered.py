"""An agent's options describe its machine, so each holds until it is given again or forgotten."""

import os
import shlex
from typing import Any

import click

from clustermgr.cli.output import notice
from clustermgr.launcher.home import Home

RECORD = "agent-options"
# These name the node, or matter only when it joins, and node.json has what came of them.
NOT_REMEMBERED = ("code", "name", "label", "forget", "help")

forget_option = click.option(
    "--forget", is_flag=True, help="Drop the agent's options that earlier starts gave."
)


class Remembering(click.Command):
    """Takes the options that it was not given from the state folder, as if they had been typed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given, _, _ = self.make_parser(ctx).parse_args(list(args))
        if ctx.resilient_parsing or "help" in given:
            return super().parse_args(ctx, args)
        earlier: dict[str, list[str]] = {} if "forget" in given else Home.find().recall(RECORD)
        if "htcondor" in given and "htcondor" not in earlier:  # those were about this machine
            earlier = {}
        options = {
            each.name: _arguments(each, given[each.name])
            if each.name in given
            else earlier[each.name]
            for each in self.params
            if each.name in {*given, *earlier} and each.name not in NOT_REMEMBERED
        }
        ctx.meta[RECORD] = options
        recalled = [word for name in options if name not in given for word in options[name]]
        if recalled:
            notice(
                f"The agent keeps {shlex.join(recalled)} from an earlier start. "
                "Give --forget to start afresh."
            )
        return super().parse_args(ctx, [*recalled, *args])


def remember(home: Home) -> None:
    """Keep the options of the command that is running."""
    options = click.get_current_context().meta[RECORD]
    if options != home.recall(RECORD):
        try:
            home.record(RECORD, options)
        except OSError as error:  # a full disk must not keep an agent from saying that it is full
            notice(f"The agent cannot remember its options in {home.path}: {error.strerror}.")


def _arguments(option: click.Parameter, typed: Any) -> list[str]:
    """What says the same from any folder."""
    if typed is True:
        return [option.opts[0]]
    values = typed if option.multiple else [typed]
    if isinstance(option.type, click.Path):
        values = map(os.path.abspath, values)
    return [f"{option.opts[0]}={value}" for value in values]
