from typing import Any

import click

from clustermgr.cli.completion import complete_user
from clustermgr.cli.guesses import GuessedGroup
from clustermgr.cli.login import warn_if_local
from clustermgr.cli.options import NAMES, json_option, list_option
from clustermgr.cli.output import Styled, notice, print_json, print_table, say
from clustermgr.cli.wording import relative
from clustermgr.client.connection import Connection, Row, segment
from clustermgr.core.errors import BadInput

unix_option = click.option(
    "--unix", "unix_account", metavar="ACCOUNT", help="The Unix account that their jobs run as."
)
group_option = list_option(
    "--group", "groups", type=NAMES, help="All their groups, the main one first; '' for none."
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
        print_table(["NAME", "ROLE", "UNIX ACCOUNT", "GROUPS", "JOINED"], map(_cells, rows))


def _cells(user: Row) -> list[object]:
    role = "administrator" if user["admin"] else "user"
    return [
        user["username"],
        role if user["active"] else Styled("disabled", "red"),
        user["unix_account"],
        ",".join(user["groups"]) or None,
        relative(user["joined_at"]),
    ]


@users.command()
@click.argument("name")
@unix_option
@group_option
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
@group_option
@click.option("--admin/--no-admin", default=None, help="Whether they are an administrator.")
def edit(name: str, **changes: Any) -> None:
    """Change a user's Unix account, groups or role.

    \b
    Examples:
      clustermgr users edit alice --unix asmith --admin
      clustermgr users edit alice --group vision
    """
    given = {field: value for field, value in changes.items() if value is not None}
    if not given:
        raise BadInput("Say what to change: --unix ACCOUNT, --group NAME, --admin or --no-admin.")
    user = Connection.configured().call("PATCH", f"users/{segment(name)}/", given)
    role = "an administrator" if user["admin"] else "a user"
    account = f"the Unix account {user['unix_account']}" if user["unix_account"] else None
    say(f"{user['username']} is {role}, with {account or 'no Unix account'}.")
    if "groups" in given:
        say(f"Their groups: {', '.join(user['groups']) or 'none'}.")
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
