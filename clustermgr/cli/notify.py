import time
from itertools import islice

import click

from clustermgr.cli.guesses import GuessedGroup
from clustermgr.cli.main import Exit
from clustermgr.cli.options import COUNT, Words, json_option
from clustermgr.cli.output import notice, print_json, print_table, say
from clustermgr.cli.wording import relative
from clustermgr.client.connection import Connection, Row
from clustermgr.client.text_files import read_text
from clustermgr.core.errors import BadInput, NotFound, Refused

ADDRESSES, MESSAGES = "notifications/addresses/", "notifications/messages/"
DEFAULT = f"{MESSAGES}default/"
TEST_SECONDS = 60
LOG_ROWS = 100


@click.group(cls=GuessedGroup, invoke_without_command=True)
@json_option
@click.pass_context
def notify(ctx: click.Context, as_json: bool) -> None:
    """List where you are told about your jobs. Addresses are secrets, so only labels are shown.

    \b
    Examples:
      clustermgr notify add alice@example.org
      clustermgr notify test
      clustermgr run --notify end,fail -- python train.py
    """
    if ctx.invoked_subcommand:
        return
    connection, default = _connect()
    rows = list(connection.listing(ADDRESSES))
    if as_json:
        print_json(rows)
        return
    if rows:
        cells = ([row["id"], row["label"], relative(row["created_at"])] for row in rows)
        print_table([">ID", "ADDRESS", "ADDED"], cells)
    else:
        services = ", ".join(default["services"]) or "nothing yet"
        notice(f"You have no addresses. This cluster sends to {services}.")
    notice(_in_words(default), "dim")
    latest = islice(connection.listing(MESSAGES), LOG_ROWS)
    if any(row["problem"] for row in latest):
        notice("Some messages were not sent. `clustermgr notify log` says why.", "yellow")


@notify.command()
@click.argument("address")
@json_option
def add(address: str, as_json: bool) -> None:
    """Add a mail address, or the URL of a chat or webhook. - reads it from stdin, unseen by ps.

    \b
    Examples:
      clustermgr notify add alice@example.org
      clustermgr notify add ntfy://my-topic
      clustermgr notify add - < slack-webhook.txt
    """
    url = read_text("-") if address == "-" else address
    added = _connect()[0].post(ADDRESSES, {"url": url})
    if as_json:
        print_json(added)
        return
    say(f"Added {added['label']} as address {added['id']}.")
    notice(f"Try it with `clustermgr notify test {added['id']}`.", "dim")


@notify.command()
@click.argument("ids", type=COUNT, nargs=-1, required=True, metavar="ID...")
def remove(ids: tuple[int, ...]) -> None:
    """Remove addresses, and whatever waits to be sent to them.

    \b
    Examples:
      clustermgr notify remove 3
    """
    connection, _ = _connect()
    for id in dict.fromkeys(ids):
        connection.delete(f"{ADDRESSES}{id}/")
        say(f"Removed address {id}.")


@notify.command(short_help="Send a message, and say whether it was taken.")
@click.argument("ids", type=COUNT, nargs=-1, metavar="[ID...]")
@click.pass_context
def test(ctx: click.Context, ids: tuple[int, ...]) -> None:
    """Send a message to these addresses, or to all of yours, and say whether it was taken.

    \b
    Examples:
      clustermgr notify test
    """
    connection, _ = _connect()
    if not (chosen := ids or [row["id"] for row in connection.listing(ADDRESSES)]):
        raise Refused("You have no addresses. Add one with `clustermgr notify add`.")
    messages = [connection.post(f"{ADDRESSES}{id}/test/", {}) for id in dict.fromkeys(chosen)]
    deadline = time.monotonic() + TEST_SECONDS
    outcomes = [_outcome(connection, message, deadline) for message in messages]
    for message in outcomes:
        stuck = "It still waits. `clustermgr doctor` on the head says whether a scheduler runs."
        result = "Sent." if message["state"] == "sent" else message["problem"] or stuck
        say(f"{message['to']}: {result}")
    if any(message["state"] != "sent" for message in outcomes):
        ctx.exit(Exit.FAILED)


@notify.command(short_help="Choose what a job cluster with no --notify tells you.")
@click.argument("when", type=Words(["start", "fail", "end", "never"]))
def default(when: list[str]) -> None:
    """Say when to tell you about job clusters that have no --notify: start, fail, end or never.

    \b
    Examples:
      clustermgr notify default fail,end
    """
    occasions = set(when) - {"never"}
    if occasions and "never" in when:
        raise BadInput("never goes alone.")
    say(_in_words(_connect()[0].post(DEFAULT, {"notify": sorted(occasions)})))


@notify.command()
@json_option
def log(as_json: bool) -> None:
    """List your latest messages, with why any was not sent.

    \b
    Examples:
      clustermgr notify log
    """
    rows = list(islice(_connect()[0].listing(MESSAGES), LOG_ROWS))[::-1]
    if as_json:
        print_json(rows)
    elif rows:
        print_table(["WHEN", "TO", "SUBJECT", "STATE"], map(_cells, rows), cut="SUBJECT")
    else:
        notice("You have had no messages in the last 30 days.")


def _connect() -> tuple[Connection, Row]:
    connection = Connection.configured()
    try:
        return connection, connection.get(DEFAULT)
    except NotFound:
        raise Refused("Notifications need a server of clustermgr 1.1 or later.") from None


def _outcome(connection: Connection, message: Row, deadline: float) -> Row:
    while message["state"] == "waiting" and not message["problem"] and time.monotonic() < deadline:
        time.sleep(0.5)
        message = connection.get(f"{MESSAGES}{message['id']}/")
    return message


def _in_words(default: Row) -> str:
    if not default["notify"]:
        return "You are told only about job clusters that have --notify."
    return f"Job clusters with no --notify count as --notify {','.join(default['notify'])}."


def _cells(message: Row) -> list[object]:
    state = ": ".join(filter(None, [message["state"], message["problem"]]))
    return [relative(message["created_at"]), message["to"], message["subject"], state]
