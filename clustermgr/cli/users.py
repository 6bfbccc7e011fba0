from typing import Any

import click

from clustermgr.cli.completion import complete_user
from clustermgr.cli.guesses import GuessedGroup
from clustermgr.cli.login import warn_if_local
from clustermgr.cli.options import NAMES, json_option, list_option
from clustermgr.cli.output import Styled, notice, print_json, print_table, say
from clustermgr.cli.rule_options import counts_option, or_none, stated
from clustermgr.cli.wording import local_time, relative
from clustermgr.client.connection import Connection, Row, segment
from clustermgr.core.counts import CAPS, format_counts
from clustermgr.core.errors import BadInput
from clustermgr.core.times import parse_until

unix_option = click.option(
    "--unix", "unix_account", metavar="ACCOUNT", help="The Unix account that their jobs run as."
)


@click.group(cls=GuessedGroup, invoke_without_command=True)
@json_option
@click.pass_context
def users(ctx: click.Context, as_json: bool) -> None:
    """List the users. Administrators add, change and disable them.

    \b
    Examples:
      clustermgr users
      clustermgr users add alice --unix alice
      clustermgr users disable alice
    """
    if ctx.invoked_subcommand:
        return
    rows = list(Connection.configured().listing("users/", page_size=1000))
    if as_json:
        print_json(rows)
    else:
        headers = ["NAME", "ROLE", "UNIX ACCOUNT", "GROUPS", "JOINED"]
        headers += ["OWN CAPS"] * any(row.get("own_caps") for row in rows)
        print_table(headers, (_cells(row)[: len(headers)] for row in rows))


def _cells(user: Row) -> list[object]:
    role = "administrator" if user["admin"] else "user"
    return [
        user["username"],
        role if user["active"] else Styled("disabled", "red"),
        user["unix_account"],
        ",".join(user["groups"]) or None,
        relative(user["joined_at"]),
        (own := user.get("own_caps")) and _own_caps(own),
    ]


def _own_caps(own: Row) -> str:
    until = f", until {local_time(own['max_until'])}" if own["max_until"] else ""
    return format_counts(own["max"]) + until


@users.command()
@click.argument("name")
@unix_option
@list_option("--group", "groups", type=NAMES, help="Their groups, the main one first.")
@click.option("--admin", is_flag=True, help="Make them an administrator.")
@json_option
def add(
    name: str, unix_account: str | None, groups: list[str] | None, admin: bool, as_json: bool
) -> None:
    """Add a user, and print their invitation.

    \b
    Examples:
      clustermgr users add alice --unix alice
    """
    user: Row = {"username": name, "unix_account": unix_account, "admin": admin}
    user |= {"groups": groups} if groups else {}
    _print_invitation(Connection.configured().post("users/", user), as_json)


@users.command()
@click.argument("name", shell_complete=complete_user)
@json_option
def invite(name: str, as_json: bool) -> None:
    """Print a new invitation, for someone who lost their login or was disabled.

    Earlier ones stop working.

    \b
    Examples:
      clustermgr users invite alice
    """
    connection, path = Connection.configured(), f"users/{segment(name)}/"
    action = "invite" if connection.get(path)["active"] else "enable"
    _print_invitation(connection.post(f"{path}{action}/"), as_json)


@users.command()
@click.argument("name", shell_complete=complete_user)
@unix_option
@list_option("--group", "join_groups", type=NAMES, help="Groups that they join.")
@list_option("--leave-group", "leave_groups", type=NAMES, help="Groups that they leave.")
@counts_option("--max", kinds=CAPS, help="Their own caps, in place of the queues'; or none.")
@click.option(
    "--until",
    "max_until",
    type=or_none("date", parse_until),
    help="When their own caps end: a day, which is included, a time, or +3d.",
)
@click.option("--admin/--no-admin", default=None, help="Whether they are an administrator.")
def edit(name: str, **changes: Any) -> None:
    """Change a user's Unix account, groups, role or own caps.

    \b
    Examples:
      clustermgr users edit alice --unix asmith --admin
      clustermgr users edit alice --group vision
      clustermgr users edit alice --max gpus=8 --until +7d
    """
    if not (given := stated(changes)):
        raise BadInput("Say what to change: --unix, --group, --max, --admin or --no-admin.")
    user = Connection.configured().call("PATCH", f"users/{segment(name)}/", given)
    role = "an administrator" if user["admin"] else "a user"
    account = f"the Unix account {user['unix_account']}" if user["unix_account"] else None
    say(f"{user['username']} is {role}, with {account or 'no Unix account'}.")
    if given.keys() & {"join_groups", "leave_groups"}:
        say(f"Their groups: {', '.join(user['groups']) or 'none'}.")
    for sentence in user.get("said", ()):
        say(sentence)
    if "unix_account" in given or user.get("warnings"):
        _pass_on_warnings(user, user)


@users.command()
@click.argument("name", shell_complete=complete_user)
def disable(name: str) -> None:
    """End a user's logins and tokens at once. Their jobs run on.

    \b
    Examples:
      clustermgr users disable alice
    """
    user = Connection.configured().post(f"users/{segment(name)}/disable/")["username"]
    say(f"Disabled {user}.")
    notice(f"Their jobs run on: see `clustermgr q --user {user}`.", "dim")


def _print_invitation(invitation: Row, as_json: bool) -> None:
    if as_json:
        print_json(invitation)
        _pass_on_warnings(invitation, invitation["user"])
        return
    name = invitation["user"]["username"]
    notice(f"Send these to {name}: the link is for a browser, the line for a terminal.\n")
    say(f"  {invitation['link']}")
    say(f"  clustermgr login {invitation['code']}")
    notice(f"\nEach works once, and expires {relative(invitation['expires_at'])}.")
    _pass_on_warnings(invitation, invitation["user"])
    warn_if_local(invitation["code"])


def _pass_on_warnings(answer: Row, user: Row) -> None:
    warnings, name = answer.get("warnings", []), user["username"]
    if "warnings" not in answer and not user["unix_account"]:  # an older server gives none
        warnings = [
            f"{name} has no Unix account, so their jobs run only on nodes with a shared one. "
            f"To set it: clustermgr users edit {name} --unix ACCOUNT"
        ]
    for text in warnings:
        notice(text, "yellow")
