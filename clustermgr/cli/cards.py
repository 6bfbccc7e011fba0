"""The part of `clustermgr nodes` that lists each GPU."""

from collections import defaultdict

from clustermgr.cli.output import Styled, print_table, say
from clustermgr.client.connection import Row
from clustermgr.core.units import format_size

NAMES_SHOWN = 5
_STYLES = {"ok": "green", "faulty": "red", "drained": "yellow"}


def print_cards(nodes: list[Row]) -> None:
    rows = [_row(node, card) for node in nodes for card in node.get("cards", ())]
    if not rows:
        return
    say()
    print_table(["NODE", ">GPU", "MODEL", ">BOOKED", "HEALTH", "NOTES"], rows)
    alike = defaultdict(list)
    for node in nodes:
        if node["gpu_isolation"]:
            alike[node["gpu_isolation"]].append(node["name"])
    if alike:
        say()
    for text, names in alike.items():
        more = f" and {len(names) - NAMES_SHOWN:,} more" if names[NAMES_SHOWN:] else ""
        say(f"{', '.join(names[:NAMES_SHOWN])}{more}: {text}")


def notes(card: Row) -> str:
    """Who holds it, and what keeps others from it."""
    said = [card["problem"], card["drain_reason"], ", ".join(map(_holder, card["jobs"]))]
    if card["problem"] and card["drain_reason"] is not None:
        said[1] = f"drained: {card['drain_reason']}".removesuffix(": ")
    said += [f"{use['account']}, outside clustermgr" for use in card["outside"]]
    return "; ".join(filter(None, said))


def health(card: Row) -> Styled:
    return Styled(card["health"], _STYLES.get(card["health"]))


def _row(node: Row, card: Row) -> list[object]:
    model = card["model"] or None
    return [node["name"], card["index"], model, _booked(card), health(card), notes(card)]


def _booked(card: Row) -> str:
    taken = "all" if card["jobs"] else "none"
    if card["shared_mib"]:
        taken = format_size(card["shared_mib"])
    return f"{taken} of {format_size(card['memory_mib'])}" if card["memory_mib"] else taken


def _holder(job: Row) -> str:
    share = f" ({format_size(job['share_mib'])})" if job["share_mib"] else ""
    return f"{job['job']} of {job['owner']}{share}"
