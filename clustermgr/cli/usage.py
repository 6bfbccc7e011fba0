from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import click

from clustermgr.cli.completion import complete_queue, complete_user
from clustermgr.cli.options import Parsed, json_option, words_option
from clustermgr.cli.output import Styled, notice, print_json, print_table, warn, write_bytes
from clustermgr.cli.wording import short_queue
from clustermgr.client.connection import Connection, Row
from clustermgr.core.errors import BadInput
from clustermgr.core.times import local_zone, zone_named
from clustermgr.core.units import parse_duration

PERIOD_FORMATS = {"hour": "%Y-%m-%d %H:%M", "day": "%Y-%m-%d", "month": "%Y-%m"}
AMOUNTS = {"cpu_hours": "CPU HOURS", "memory_gib_hours": "GiB HOURS", "gpu_hours": "GPU HOURS"}


def _parse_moment(text: str) -> str:
    try:
        if text[-1:].lower() in ("d", "h", "m", "s"):
            return (datetime.now(UTC) - timedelta(seconds=parse_duration(text))).isoformat()
        return datetime.fromisoformat(text).astimezone().isoformat()
    except (ValueError, OverflowError):
        raise BadInput(
            f'"{text}" is not a time. Give a date such as 2026-03-01, or a time ago such as 7d.'
        ) from None


MOMENT = Parsed("time", _parse_moment)


@click.command()
@words_option(
    "--by",
    choices=["user", "queue", *PERIOD_FORMATS],
    help="Any of user, queue, and one of hour, day, month. The default is user.",
)
@click.option("--since", type=MOMENT, help="A date, or a time ago. The default is 30d.")
@click.option("--until", type=MOMENT, help="Likewise. The default is now.")
@click.option("--user", metavar="NAME", shell_complete=complete_user, help="Only this user.")
@click.option(
    "--queue",
    metavar="QUEUE",
    shell_complete=complete_queue,
    help="Only this queue, and those below it.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for a spreadsheet.")
@json_option
def usage(by: list[str] | None, as_csv: bool, as_json: bool, **filters: str | None) -> None:
    """Add up the CPU, memory and GPU hours that jobs have booked, and how much they used.

    \b
    Examples:
      clustermgr usage
      clustermgr usage --by queue,day --since 7d
      clustermgr usage --by user,month --since 2026-01-01 --csv > usage.csv
    """
    groupings = by or ["user"]
    if sum(name in PERIOD_FORMATS for name in groupings) > 1:
        raise BadInput("--by takes only one of hour, day and month.")
    zone = _local_zone()
    connection, query = Connection.configured(), {"by": groupings, "time_zone": zone, **filters}
    if (as_csv or as_json) and PERIOD_FORMATS.keys() & groupings:
        notice(f"Periods are those of the time zone {zone}.", "dim")
    if as_csv:
        with connection.stream("GET", "usage/csv/", query=query) as (_, chunks):
            for chunk in chunks:
                write_bytes(chunk)
        return
    report = connection.get("usage/", **query)
    if as_json:
        print_json(report["results"])
        return
    since, until = (_in_zone(report[end], zone, "hour") for end in ("since", "until"))
    rows = report["results"]
    notice(f"{'Booked' if rows else 'Nothing was booked'} from {since} to {until} ({zone}).", "dim")
    if rows:
        _print_usage(rows, groupings, zone)


def _print_usage(rows: list[Row], groupings: list[str], zone: str) -> None:
    # An older server measures no use.
    kinds = [
        kind for kind in AMOUNTS if f"used_{kind}" in rows[0] and any(row[kind] for row in rows)
    ]
    headers = [*map(str.upper, groupings), *(f">{name}" for name in AMOUNTS.values())]
    headers += (f">{AMOUNTS[kind].split()[0]} USED" for kind in kinds)
    table: list[list[object]] = [
        [*(_group(row, name, zone) for name in groupings), *_amounts(row, kinds)] for row in rows
    ]
    if len(rows) > 1:
        total = {key: sum(row[key] for row in rows) for key in rows[0] if key.endswith("_hours")}
        cells = ["total", *[""] * (len(groupings) - 1), *_amounts(total, kinds)]
        table.append([Styled(cell, "bold") for cell in cells])
    print_table(headers, table)
    if kinds:
        notice("Hours used are those of runs that have ended, beside what those booked.", "dim")


def _amounts(row: Row, kinds: list[str]) -> list[str]:
    """The hours booked, and then of these kinds those used."""
    pairs = ((row[f"used_{kind}"], row[f"measured_{kind}"]) for kind in kinds)
    return [
        *(f"{row[kind]:,.2f}" for kind in AMOUNTS),
        *(f"{used:,.2f} ({used / measured:.0%})" if measured else "-" for used, measured in pairs),
    ]


def _group(row: Row, name: str, zone: str) -> str:
    if name in PERIOD_FORMATS:
        return _in_zone(row["period"], zone, name)
    return short_queue(row[name]) if name == "queue" else row[name]


def _in_zone(moment: str, zone: str, period: str) -> str:
    local = datetime.fromisoformat(moment).astimezone(UTC if zone == "UTC" else ZoneInfo(zone))
    return local.strftime(PERIOD_FORMATS[period])


def _local_zone() -> str:
    """The server needs the zone's name to know where days start."""
    try:
        return str(zone_named(local_zone()))
    except BadInput:
        warn("this machine's time zone has no name, so UTC is used. Set TZ, as in TZ=Asia/Tokyo.")
        return "UTC"
