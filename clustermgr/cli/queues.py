"""`clustermgr queues`: the tree, and YARN's files for it."""

import math
from typing import IO, Any

import click
import msgspec

from clustermgr.cli import queue_rules
from clustermgr.cli.guesses import GuessedGroup
from clustermgr.cli.options import json_option
from clustermgr.cli.output import Styled, notice, print_json, print_table, say, warn, write_bytes
from clustermgr.client.connection import Connection
from clustermgr.core.errors import BadInput
from clustermgr.core.resources import Resources
from clustermgr.core.units import plural

MAX_FILE_BYTES = 4 * 2**20
_SCHEDULERS = {
    "capacity": "Capacity Scheduler",
    "fair": "Fair Scheduler",
    "fifo": "Default Scheduler: first come, first served, whatever the queue",
    "none": "No scheduler is chosen, so no job starts",
}
_COLOURS = {"add": "green", "change": "yellow", "retire": "red"}


@click.group(cls=GuessedGroup, commands=queue_rules.COMMANDS, invoke_without_command=True)
@json_option
@click.pass_context
def queues(context: click.Context, as_json: bool) -> None:
    """Show each queue's share and use. Administrators add queues and state their rules.

    \b
    Examples:
      clustermgr queues
      clustermgr queues show
      clustermgr queues add vision --share 60%
      clustermgr queues export > queues.xml
      clustermgr queues import queues.xml --dry-run
    """
    if context.invoked_subcommand:
        return
    rows = list(Connection.configured().listing("queues/", page_size=10_000))
    rows.sort(key=lambda row: row["path"].split("."))
    if as_json:
        print_json(rows)
        return
    notice(_SCHEDULERS[rows[0]["scheduler"]], "dim")
    shares = [_shares(row) for row in rows]
    print_table(
        ["QUEUE", "STATE", *shares[0], "USED", ">RUNNING", ">WAITING"],
        [
            [
                "  " * row["path"].count(".") + row["name"],
                Styled(row["state"], None if row["state"] == "RUNNING" else "yellow"),
                *own.values(),
                *(_used(row), f"{row['running']:,}", f"{row['waiting']:,}"),
            ]
            for row, own in zip(rows, shares, strict=True)
        ],
    )


def _shares(row: dict[str, Any]) -> dict[str, str | None]:
    if row["scheduler"] == "fifo":
        return {}
    if row["scheduler"] == "fair":
        minimum, amount = row.get("minimum", row["guarantee"]), _amount(row["fair_share"])
        # Amounts are rounded down, so half of one GPU shows only as a fraction.
        fraction = row.get("fair_fraction") and _percent(row["fair_fraction"])
        return {
            ">WEIGHT": f"{row['weight']:g}",
            "MINIMUM": _amount(minimum) if row["path"] != "root" else None,
            "MAXIMUM": _amount(row["maximum"]),
            "FAIR SHARE": f"{fraction} ({amount})" if fraction and amount else fraction or amount,
        }

    def percentages(name: str) -> str:
        """Of the unlabelled nodes, then of each label on which the queue has a guarantee."""
        return ", ".join(
            f"{label} {_percent(share[name])}".lstrip()
            for label, share in row["shares"].items()
            if not label or share["guarantee_fraction"]
        )

    return {
        "GUARANTEE": percentages("guarantee_fraction"),
        "MAXIMUM": percentages("maximum_fraction"),
        "GUARANTEED NOW": _amount(row["guarantee"]),
    }


def _percent(fraction: float) -> str:
    """Rounded down, so that shares never add up to more than the whole."""
    return f"{math.floor(round(fraction * 10_000, 6)) / 100:g}%"


def _used(row: dict[str, Any]) -> str | None:
    used, apart = _amount(row["used"]), _amount(row.get("out_of_service") or {})
    return f"{used} ({apart} on nodes out of service)" if apart else used


def _amount(figures: dict[str, int]) -> str | None:
    resources = Resources(**figures)
    return str(resources) if resources else None


@queues.command("import")
@click.argument("file", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@json_option
def import_file(file: IO[bytes], dry_run: bool, as_json: bool) -> None:
    """Replace the queues with those of a capacity-scheduler.xml or fair-scheduler.xml.

    The cluster switches to that scheduler. A queue that the file does not name is retired: its
    jobs run on, and it takes no new ones.

    \b
    Examples:
      clustermgr queues import capacity-scheduler.xml --dry-run
      clustermgr queues import fair-scheduler.xml
    """
    data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"{file.name} is larger than 4 MiB, the most for a queue file.")
    with Connection.configured().stream(
        "POST",
        "queues/import/",
        data,
        query={"dry_run": dry_run},
        headers={"Content-Type": "application/xml"},
    ) as (_, chunks):
        result = msgspec.json.decode(b"".join(chunks))
    if as_json:
        print_json(result)
        return
    for change in result["changes"]:
        say(f"{change['action']} {change['subject']}", _COLOURS[change["action"]])
        for detail in change["details"]:
            say(f"    {detail}")
    for key in result["not_honoured"]:
        notice(f"Not honoured: {key}.", "yellow")
    for warning in result["warnings"]:
        warn(warning)
    count = plural(len(result["changes"]), "change")
    if not result["changes"]:
        notice("The queues are already as the file says.")
    elif dry_run:
        notice(f"Nothing was changed. Without --dry-run, this makes {count}.")
    else:
        notice(f"Made {count}. {_SCHEDULERS[result['scheduler']]}.")


@queues.command()
def export() -> None:
    """Print the queues as a file that `queues import` reads.

    \b
    Examples:
      clustermgr queues export > queues.xml
    """
    with Connection.configured().stream("GET", "queues/export/") as (_, chunks):
        write_bytes(b"".join(chunks))
