"""A backup is one zip file: a manifest, pg_dump's SQL, the stored files and the secrets."""

import os
import shutil
import subprocess
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Literal, cast
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import msgspec
from django.conf import settings
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from psycopg.conninfo import make_conninfo

from clustermgr.control import database_locks
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.private_files import new_private_file
from clustermgr.core.states import ACTIVE_NODE_STATES
from clustermgr.core.version import VERSION
from clustermgr.launcher import own_database, programs
from clustermgr.launcher.django_project import uses_private_database
from clustermgr.launcher.postgres import Postgres
from nodes.models import Installation, new_epoch

MANIFEST = "manifest.json"
DUMP = "database.sql"
SECRETS = ("secret", "tls")
KEPT = (*SECRETS, "storage")
HEADER_BYTES = 4096
# RuntimeError is zipfile's word for an encrypted member, or a compression that it lacks.
UNREADABLE = (BadZipFile, EOFError, KeyError, RuntimeError, zlib.error, msgspec.DecodeError)

# After a restore, ids go on from beyond any that were given out since the backup, so that a node
# or a script never takes new work for old. Each jumps by a margin, plus a generous rate times the
# backup's age: restoring the same backup twice then gives different ids as well.
ID_JUMPS = {
    "jobs_jobcluster": (100_000, 1),
    "jobs_jobgroup": (1_000_000, 100),
    "jobs_application": (10_000_000, 10),
    "jobs_attempt": (10_000_000, 10_000),
    "jobs_container": (10_000_000, 10_000),
}


class Manifest(msgspec.Struct):
    format: Literal[1]
    version: str
    taken_at: float
    migrations: list[tuple[str, str]]
    stamp: int | None = None  # which cluster it is of; one that never ran has none

    @property
    def when(self) -> str:
        return time.strftime("%Y-%m-%d %H:%M", time.localtime(self.taken_at))


def write(path: Path, *, with_files: bool = True) -> None:
    """Safe while the cluster runs: the dump is one snapshot, and files never change."""
    home = settings.HOME.path
    applied = sorted(MigrationLoader(connection).applied_migrations)
    manifest = Manifest(1, VERSION, time.time(), applied, _stamp())
    with (
        new_private_file(path) as file,
        ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive,
    ):
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))
        with (
            archive.open(DUMP, "w", force_zip64=True) as member,
            _running("pg_dump", "--no-owner", "--no-privileges", "--no-comments") as dump,
        ):
            shutil.copyfileobj(cast(IO[bytes], dump.stdout), member)
        for name in KEPT if with_files else SECRETS:
            for kept in (home / name, *(home / name).rglob("*")):
                if kept.is_file():
                    archive.write(kept, kept.relative_to(home))
        _replaceable(path)  # something may have taken the name meanwhile


def back_up(path: Path) -> Manifest | None:
    """Return the manifest of the earlier backup that this one replaced, if any."""
    if not connection.introspection.table_names():
        raise Refused("The database is empty, so there is nothing to back up.")
    with database_locks.locked(database_locks.STORED_FILES):
        earlier = _replaceable(path)
        write(path)
    return earlier


@contextmanager
def opened(path: Path) -> Iterator[tuple[ZipFile, Manifest]]:
    """A backup whose every byte has been checked, and that this version can read."""
    try:
        with ZipFile(path) as archive:
            manifest = _manifest_of(archive)
            whole = DUMP in archive.namelist() and archive.testzip() is None
    except UNREADABLE:
        whole = False
    if not whole:
        raise BadInput(f"{path} is not a whole clustermgr backup. Nothing was changed.")
    refuse_newer(manifest.migrations, MigrationLoader(None), "This backup")
    with ZipFile(path) as archive:
        yield archive, manifest


def restore(archive: ZipFile, manifest: Manifest) -> None:
    if connection.introspection.table_names():
        way_out = (
            f"Move {Postgres(settings.HOME).folder} aside, or set CLUSTERMGR_HOME to a new folder."
            if uses_private_database()
            else "Name an empty one in DATABASE_URL."
        )
        raise Refused(f"The database is not empty, and a restore overwrites nothing. {way_out}")
    if trouble := own_database.unfit_for_tables():
        raise Refused(str(trouble))
    if not uses_private_database() and _holds_other_secrets(archive):
        raise Refused(
            f"{settings.HOME.path} holds another cluster's secrets, and a restore overwrites "
            "nothing. Set CLUSTERMGR_HOME to a new folder."
        )
    # Files first: a restore that stops here can simply be run again.
    for name in archive.namelist():
        parts = PurePosixPath(name).parts
        if parts[0] in KEPT and ".." not in parts and not name.endswith("/"):
            _extract(archive, name)
    with _running("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", f"--output={os.devnull}") as psql:
        script = cast(IO[bytes], psql.stdin)
        # psql stops reading at its first error, which it then reports.
        with suppress(BrokenPipeError), script, archive.open(DUMP) as dump:
            script.write(b"BEGIN;\n")
            # The one line of PostgreSQL 17's dumps that 15 and 16 do not know.
            script.write(dump.read(HEADER_BYTES).replace(b"SET transaction_timeout = 0;", b"", 1))
            shutil.copyfileobj(dump, script)
            script.write(f"{_fresh_start(manifest)}\nCOMMIT;\nANALYZE;\n".encode())


def refuse_newer(applied: Iterable[tuple[str, str]], loader: MigrationLoader, what: str) -> None:
    known = {*loader.disk_migrations}
    known.update(old for each in loader.disk_migrations.values() for old in each.replaces)
    if unknown := sorted(key for key in applied if key not in known):
        raise Refused(
            f"{what} was written by a newer clustermgr than this one, {VERSION}: it has the "
            f"migration {'.'.join(unknown[-1])}. Nothing was changed. Install the newer version, "
            f"or restore an older backup, such as one in {settings.HOME.path / 'backups'}."
        )


def server_major() -> int:
    with connection.cursor() as cursor:
        cursor.execute("SHOW server_version_num")
        return int(cursor.fetchone()[0]) // 10_000


def _holds_other_secrets(archive: ZipFile) -> bool:
    """Any command draws a secret for a new folder, but it is not in use until `up` has run."""
    home = settings.HOME
    if not home.recall("address") or not home.secret_file.exists():
        return False
    ours = home.secret_file.read_bytes()
    return "secret" not in archive.namelist() or archive.read("secret") != ours


def _manifest_of(archive: ZipFile) -> Manifest:
    return msgspec.json.decode(archive.read(MANIFEST), type=Manifest)


def _stamp() -> int | None:
    """Reads one column, since the tables may be an older version's."""
    if Installation._meta.db_table not in connection.introspection.table_names():
        return None
    return Installation.objects.values_list("stamp", flat=True).first()


def _replaceable(path: Path) -> Manifest | None:
    """Refuse to write over anything but this cluster's own backup, whose manifest is returned."""
    if not path.exists() or not path.stat().st_size:  # mktemp leaves an empty file
        return None
    way_out = "Nothing was changed. Name another file, or move that one away."
    try:
        with ZipFile(path) as archive:
            earlier = _manifest_of(archive)
    except UNREADABLE:
        raise BadInput(f"{path} exists, and is not a clustermgr backup. {way_out}") from None
    # After a disk is lost, `up` makes a new, empty cluster, and that night's job backs it up.
    if earlier.stamp not in (None, _stamp()):
        raise BadInput(f"{path} is the backup of another cluster, taken {earlier.when}. {way_out}")
    return earlier


def _fresh_start(manifest: Manifest) -> str:
    """SQL, so that it commits with the data.

    The new epoch makes each agent say what it holds. Until it has, its node gets no work, and a
    new agent may take the node over.
    """
    age_seconds = max(0, round(time.time() - manifest.taken_at))
    jumps = [
        f"SELECT setval('{table}_id_seq', last_value + {margin + rate * age_seconds}) "
        f"FROM {table}_id_seq;"
        for table, (margin, rate) in ID_JUMPS.items()
    ]
    epoch = f"UPDATE nodes_installation SET epoch = '{new_epoch()}';"
    active = ", ".join(f"'{state}'" for state in ACTIVE_NODE_STATES)
    nodes = (
        f"UPDATE nodes_node SET state = 'SHUTDOWN', state_since = now() WHERE state IN ({active});"
    )
    # The scheduler finds changed nodes by transaction ids, which belong to the old PostgreSQL.
    changes = "UPDATE nodes_node SET changed_in = 0;"
    return "\n".join(["", "RESET search_path;", epoch, nodes, changes, *jumps])


def _extract(archive: ZipFile, name: str) -> None:
    target = settings.HOME.path / name
    for folder in reversed(PurePosixPath(name).parents):
        settings.HOME.folder(str(folder))
    with archive.open(name) as member, new_private_file(target) as file:
        shutil.copyfileobj(member, file)


@contextmanager
def _running(program: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
    """One of PostgreSQL's clients on our database, with pipes for its input and output."""
    if uses_private_database():
        folder = Postgres(settings.HOME).programs.folder
    else:
        folder = programs.newest(settings.HOME, at_least=server_major()).folder
    where = {
        name: value
        for name, value in connection.get_connection_params().items()
        if isinstance(value, str | int)
    }
    password = str(where.pop("password", "")) or os.environ.get("PGPASSWORD", "")
    with tempfile.TemporaryFile("w+", errors="replace") as complaints:
        with subprocess.Popen(
            [
                folder / program,
                "--no-password",
                f"--dbname={make_conninfo('', **where)}",
                *arguments,
            ],
            env={**os.environ, "PGPASSWORD": password},  # not for `ps` to show
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=complaints,
        ) as process:
            yield process
        if process.returncode:
            complaints.seek(0)
            raise Refused(f"{program} failed: {complaints.read(2000).strip()}")
