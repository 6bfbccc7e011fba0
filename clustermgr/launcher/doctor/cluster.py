"""The checks that read the database. They change nothing in it."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence

from django.conf import settings
from django.db.models import F

from clustermgr.agent.local.health import SCRIPT_SECONDS
from clustermgr.agent.service import LONGEST_LOOK_SECONDS
from clustermgr.control import retention
from clustermgr.control.membership import ABSENT_STATES
from clustermgr.core import abilities
from clustermgr.core.messages import NodeFacts
from clustermgr.core.states import NodeState
from clustermgr.core.units import format_duration, format_size, plural
from clustermgr.core.version import VERSION
from clustermgr.launcher import backups, own_database, schema
from clustermgr.launcher.django_project import uses_private_database
from clustermgr.launcher.doctor import gpus
from clustermgr.launcher.doctor.findings import (
    CLOCK_TOLERANCE_SECONDS,
    Finding,
    clock,
    ok,
    problem,
    some,
    warning,
)
from clustermgr.launcher.doctor.machine import CGROUPS_FIX
from clustermgr.quotas import room
from clustermgr.quotas.models import Kept
from jobs import sql
from nodes.models import Installation, Node
from scheduler.models import Lease

DATABASE_FACTS = "SELECT current_setting('fsync'), extract(epoch FROM clock_timestamp())::float"


def check() -> Iterator[Finding]:
    schema.connect()
    with own_database.naming_missing_rights():
        _, pending = schema.progress()
    if trouble := (own_database.unfit_for_tables() if pending else own_database.wrong_encoding()):
        yield problem("database", *trouble)
        if pending:
            return
    elif pending:
        text = f"It lacks {plural(pending, 'migration')} of this version."
        yield problem(
            "database", text, "Restart `clustermgr up` or the server, which applies them."
        )
        return
    yield from database()
    yield kept()
    yield from storage()
    yield scheduler()
    rows = list(Node.objects.filter(retired=False).order_by("name"))
    yield from nodes(rows)
    yield from gpus.check(rows)
    if installation := Installation.objects.first():
        yield from clocks(rows, installation.heartbeat_seconds)


def database() -> Iterator[Finding]:
    [(fsync, now)] = sql.run(DATABASE_FACTS)
    if fsync == "on":
        yield ok("database", f"PostgreSQL {backups.server_major()} answers, and is up to date.")
    else:
        text = "PostgreSQL runs with fsync off, so a power cut can lose or corrupt jobs."
        yield warning("database", text, "Set fsync = on in its postgresql.conf.")
    if not uses_private_database():
        yield clock(time.time() - now, "the database")


def kept() -> Finding:
    use = retention.disk_use()
    database, files = (
        format_size(use.database_bytes / 2**20),
        format_size(use.storage_bytes / 2**20),
    )
    text = f"The database takes {database}, and jobs' files {files}."
    if settings.RETENTION_DAYS or (settings.RETENTION_MIB and settings.RETENTION_JOBS):
        return ok("retention", text)
    return warning("retention", f"{text} Nothing bounds them.", "Set CLUSTERMGR_RETENTION_DAYS.")


def storage() -> Iterator[Finding]:
    disk = room.disk()
    if not disk.holds(0):
        fix = "Free some space, or lower CLUSTERMGR_FREE_FLOOR."
        yield problem("storage", f"{disk}, so uploads are refused.", fix)
    elif disk.floor_bytes:
        yield ok("storage", f"{disk}.")
    nearly_full = defaultdict(list)
    for kept, allowance in room.nearly_full():
        nearly_full[allowance.setting].append(f"{kept.user} ({allowance})")
    for setting, users in nearly_full.items():
        fix = f"Raise {setting}, or keep less with CLUSTERMGR_RETENTION_DAYS."
        yield warning("quotas", f"At or near the quota: {some(users)}.", fix)
    if not nearly_full:
        largest = Kept.objects.order_by(-F("output_bytes") - F("file_bytes")).first()
        text = "Nobody keeps any output or files."
        if largest:
            use = f"{room.output_of(largest)} and {room.files_of(largest)}"
            text = f"{largest.user} keeps the most: {use}."
        yield ok("quotas", text)


def scheduler() -> Finding:
    lease = Lease.objects.first()
    if lease and lease.is_held:
        return ok("scheduler", f"{lease.holder} leads.")
    fix = "Start `clustermgr up` or `clustermgr scheduler`."
    return problem("scheduler", "None is running, so no job starts.", fix)


def nodes(rows: Sequence[Node]) -> Iterator[Finding]:
    if not rows:
        fix = "`clustermgr nodes add` prints the line that joins a machine."
        yield warning("nodes", "There are none, so no job can run.", fix)
        return
    known = [(node, node.facts) for node in rows if node.facts]
    troubles = [
        (
            [node for node in rows if node.state in (NodeState.LOST, NodeState.SHUTDOWN)],
            "No agent is running on",
            "Start it there, or run `clustermgr nodes remove NAME`.",
        ),
        (
            [node for node in rows if node.state == NodeState.UNHEALTHY],
            "No work goes to the unhealthy",
            "`clustermgr nodes` says what is wrong with each.",
        ),
        (
            [
                node
                for node, facts in known
                if not facts.picks_machines and "cgroup" not in facts.enforcement
            ],
            "The agent has no cgroups to limit jobs with on",
            CGROUPS_FIX,
        ),
    ]
    found = [warning("nodes", f"{text} {some(of)}.", fix) for of, text, fix in troubles if of]
    found += versions(known)
    yield from found or [ok("nodes", f"{plural(len(rows), 'node')}, with agents of {VERSION}.")]


def versions(known: Sequence[tuple[Node, NodeFacts]]) -> Iterator[Finding]:
    """One finding for each other version that is in use, with what its nodes cannot do."""
    alike = defaultdict(list)
    for node, facts in known:
        missing = tuple(facts.gains_by_upgrade)
        if facts.agent_version != VERSION:
            alike["agent", facts.agent_version, missing].append(node)
        elif facts.keeper_version not in ("", VERSION):
            alike["keeper", facts.keeper_version, missing].append(node)
    for (part, version, missing), rows in alike.items():
        text = f"The {part}'s version is {version}, not {VERSION}, on {some(rows)}."
        if missing:
            text += f" {'They' if rows[1:] else 'It'} cannot {abilities.deeds(missing)}."
        step = "Upgrade clustermgr there and restart" if part == "agent" else "Restart"
        yield warning("nodes", text, f"{step} the agent. Its jobs keep running.")


def clocks(rows: Sequence[Node], heartbeat_seconds: float) -> Iterator[Finding]:
    """Compare when each agent says that it sent its status with when the server last heard it.

    It was heard after it was sent, so a status from the future proves a fast clock. One from the
    past proves a slow clock only if it is older than a working agent lets its status get.
    """
    oldest_seconds = heartbeat_seconds + LONGEST_LOOK_SECONDS + SCRIPT_SECONDS
    leads = {
        node.name: node.status_sent_at - node.heard_at.timestamp()
        for node in rows
        if node.status_sent_at and node.state not in ABSENT_STATES
    }
    fix = "Run `timedatectl set-ntp true` there and on the server's machine."
    stuck = " If `clustermgr doctor` there finds the clock right, look for a hung disk or GPU."
    for sign, allowed_seconds, verdict, advice in (
        (1, 0, "is ahead of", fix),
        (-1, oldest_seconds, "seems to be behind", fix + stuck),
    ):
        if wrong := [
            f"{name} (by about {format_duration(round(sign * lead))})"
            for name, lead in leads.items()
            if sign * lead > allowed_seconds + CLOCK_TOLERANCE_SECONDS
        ]:
            yield warning("nodes", f"The clock {verdict} the server's on {some(wrong)}.", advice)
