import click

from clustermgr.cli.guesses import GuessedGroup
from clustermgr.cli.options import COUNT, WHOLE_SECONDS, json_option
from clustermgr.cli.output import notice, print_json, print_table, say
from clustermgr.cli.wording import relative
from clustermgr.client.connection import Connection, Row


@click.group(cls=GuessedGroup, invoke_without_command=True)
@click.option("-a", "--all", "everyone", is_flag=True, help="Everyone's, for an administrator.")
@json_option
@click.pass_context
def tokens(ctx: click.Context, everyone: bool, as_json: bool) -> None:
    """List your API tokens. Their secrets are not stored, so they cannot be shown again.

    \b
    Examples:
      clustermgr tokens
      clustermgr tokens add grafana --read-only --expires 90d
      clustermgr tokens revoke 7
    """
    if ctx.invoked_subcommand:
        return
    listing = Connection.configured().listing("tokens/", user=None if everyone else "me")
    rows = sorted(listing, key=lambda row: row["id"])
    if as_json:
        print_json(rows)
    else:
        headers = [">ID", "NAME", "USER", "ACCESS", "CREATED", "LAST USED", "EXPIRES"]
        print_table(headers, map(_cells, rows), cut="NAME")


def _cells(token: Row) -> list[object]:
    return [
        token["id"],
        token["name"] or None,
        token["user"],
        "read-only" if token["read_only"] else "full",
        *(relative(token[name]) for name in ("created_at", "last_used_at", "expires_at")),
    ]


@tokens.command()
@click.argument("name", default="")
@click.option("--read-only", is_flag=True, help="It can look, but change nothing.")
@click.option("--expires", type=WHOLE_SECONDS, help="How long it lasts, such as 90d.")
@json_option
def add(name: str, read_only: bool, expires: int | None, as_json: bool) -> None:
    """Make a token, and print only its secret on stdout.

    \b
    Examples:
      TOKEN=$(clustermgr tokens add ci --expires 30d)
    """
    asked = {"name": name, "read_only": read_only, "expires_in_seconds": expires}
    token = Connection.configured().post("tokens/", asked)
    if as_json:
        print_json(token)
        return
    say(token["token"])
    notice(f"That is token {token['id']}. Keep it now: it is not shown again.", "dim")


@tokens.command()
@click.argument("ids", type=COUNT, nargs=-1, required=True, metavar="ID...")
def revoke(ids: tuple[int, ...]) -> None:
    """Make tokens stop working at once.

    \b
    Examples:
      clustermgr tokens revoke 7
    """
    connection = Connection.configured()
    for id in dict.fromkeys(ids):
        connection.delete(f"tokens/{id}/")
        say(f"Revoked token {id}.")
