import click

from clustermgr.cli import wording
from clustermgr.cli.guesses import GuessedGroup
from clustermgr.cli.options import COUNT, json_option
from clustermgr.cli.output import Styled, notice, print_fields, print_json, print_table, say
from clustermgr.client.connection import Connection, Row

ids_argument = click.argument("ids", type=COUNT, nargs=-1, required=True, metavar="ID...")


@click.group(cls=GuessedGroup, invoke_without_command=True)
@click.option("-a", "--all", "everyone", is_flag=True, help="Everyone's schedules.")
@json_option
@click.pass_context
def schedules(ctx: click.Context, everyone: bool, as_json: bool) -> None:
    """List your schedules, with each one's last result and next time.

    \b
    Examples:
      clustermgr run --cron '0 3 * * *' -- ./nightly.sh
      clustermgr schedules
      clustermgr schedules pause 3
    """
    if ctx.invoked_subcommand:
        return
    listing = Connection.configured().listing("schedules/", owner=None if everyone else "me")
    rows = sorted(listing, key=lambda row: row["id"])
    if as_json:
        print_json(rows)
    elif rows:
        headers = [">ID", "NAME", "OWNER", "WHEN", "NEXT", "LAST RESULT"]
        print_table(headers, map(_cells, rows), cut="NAME")
    else:
        notice("There are no schedules. `clustermgr run --cron` makes one.")


def _cells(schedule: Row) -> list[object]:
    return [
        *(schedule[name] for name in ("id", "name", "owner")),
        f"{schedule['cron']} ({schedule['time_zone']})",
        Styled("paused", "yellow") if schedule["paused"] else wording.relative(schedule["next_at"]),
        schedule["last_run"] and schedule["last_run"]["result"],
    ]


@schedules.command()
@click.argument("id", type=COUNT)
@json_option
def show(id: int, as_json: bool) -> None:
    """Show a schedule, and what came of its latest times.

    \b
    Examples:
      clustermgr schedules show 3
    """
    connection = Connection.configured()
    schedule = connection.get(f"schedules/{id}/")
    runs = connection.get(f"schedules/{id}/runs/")["results"]
    if as_json:
        print_json(schedule | {"runs": runs})
        return
    say(f"Schedule {id}: {schedule['name']}", "bold")
    print_fields(
        {
            "When": f"{schedule['cron']} ({schedule['time_zone']})",
            "Next": "paused" if schedule["paused"] else wording.dated(schedule["next_at"]),
            "Owner": schedule["owner"],
            "Made": wording.dated(schedule["created_at"]),
        }
    )
    say("\nRuns" if runs else "\nIt has not run yet.", "bold" if runs else None)
    print_table(["", "", ""], map(_run_cells, runs))


def _run_cells(run: Row) -> list[object]:
    at = Styled(f"  {wording.local_time(run['due_at'])}", "dim")
    return [at, run["result"], run["detail"] or ""]


@schedules.command()
@ids_argument
def pause(ids: tuple[int, ...]) -> None:
    """Submit nothing more until they are resumed.

    \b
    Examples:
      clustermgr schedules pause 3
    """
    connection = Connection.configured()
    for id in _existing(connection, ids):
        connection.post(f"schedules/{id}/pause/")
        say(f"Paused schedule {id}.")


@schedules.command()
@ids_argument
def resume(ids: tuple[int, ...]) -> None:
    """Let paused schedules go on from their next time.

    \b
    Examples:
      clustermgr schedules resume 3
    """
    connection = Connection.configured()
    for id in _existing(connection, ids):
        next_at = connection.post(f"schedules/{id}/resume/")["next_at"]
        say(f"Resumed schedule {id}. Next: {wording.dated(next_at)}.")


@schedules.command()
@ids_argument
def remove(ids: tuple[int, ...]) -> None:
    """Remove schedules. What they have already submitted goes on.

    \b
    Examples:
      clustermgr schedules remove 3
    """
    connection = Connection.configured()
    for id in _existing(connection, ids):
        connection.delete(f"schedules/{id}/")
        say(f"Removed schedule {id}.")


def _existing(connection: Connection, ids: tuple[int, ...]) -> list[int]:
    """Look all of them up first, so that a mistyped id leaves nothing half done."""
    return [connection.get(f"schedules/{id}/")["id"] for id in dict.fromkeys(ids)]
